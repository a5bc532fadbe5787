"""Fetching drivers, with scripts in place of apt and dpkg."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import shaderloom as sl
from shaderloom.simulation import GPUS, apt, bundles, host, python_command, store

pytestmark = pytest.mark.skipif(not host.glibc_version(), reason="needs Linux with glibc")

APT = r"""#!/bin/sh
for word; do
    case $word in
        Dir::Cache=*) work=${word#*=} ;;
        indextargets | update | install | download) action=$word ;;
    esac
done
if [ "$action" = indextargets ]; then
    case $* in *Origin*) echo "$MOCK_ORIGINS" ;; *) echo "$MOCK_SOURCES" ;; esac
    exit
fi
[ -e "$work/sources.list" ] && read -r _ mirror _ <"$work/sources.list"
echo "$action $mirror" >>"$MOCK_LOG"
eval "$MOCK_HOOK"
[ "$action" = update ] && exit
[ "$action" = install ] && cd "$work/archives"
: >one.deb
"""
DPKG = r"""#!/bin/sh
mkdir -p "$3/usr/bin" "$3/usr/share/keyrings" "$3/usr/lib"
cd "$3/usr"
touch bin/tcc bin/qemu-aarch64 share/keyrings/debian-archive-keyring.gpg
for linker in x86_64-linux-gnu/ld-linux-x86-64.so.2 aarch64-linux-gnu/ld-linux-aarch64.so.1; do
    mkdir -p "lib/${linker%/*}"
    cp "$MOCK_TRUE" "lib/$linker"
done
cp "$MOCK_TRUE" bin/true && mv bin/true bin/qemu-aarch64
"""
MIRROR = "http://mirror.invalid/debian"
MESA = bundles.mesa(bundles.STABLE, "amd64")


@pytest.fixture(autouse=True)
def log(tmp_path, monkeypatch):
    """Returns what apt has been asked to do."""
    programs, path = tmp_path / "bin", tmp_path / "log"
    programs.mkdir()
    for name, text in (("apt-get", APT), ("dpkg-deb", DPKG), ("nothing", "#!/bin/sh\n")):
        (programs / name).write_text(text)
        (programs / name).chmod(0o755)
    keyring = tmp_path / apt.KEYRING.name
    keyring.touch()
    path.touch()
    monkeypatch.setattr(apt, "KEYRING", keyring)
    monkeypatch.setattr(host, "architecture", lambda: "amd64")
    monkeypatch.setattr(host, "glibc_version", lambda: (2, 36))
    monkeypatch.setenv("PATH", str(programs), prepend=os.pathsep)
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "a cache"))
    monkeypatch.setenv("MOCK_LOG", str(path))
    monkeypatch.setenv("MOCK_ORIGINS", f"{MIRROR}/")
    monkeypatch.setenv("MOCK_TRUE", str(programs / "nothing"))
    return lambda: path.read_text().splitlines()


def installed():
    return sorted(path.name for path in store.root().glob(f"*-{bundles.STABLE}-*"))


def test_an_unknown_name_gets_the_nearest_and_the_list(log):
    with pytest.raises(sl.ArgumentError, match=r"Did you mean 'adreno-740'.*mali-g610"):
        python_command("adreno740", [])
    assert not log()


def test_first_use_says_so_and_the_second_is_silent(log, capsys):
    first = python_command("iris-xe", ["script.py"])
    assert first[0][-2:] == [sys.executable, "script.py"]
    assert (
        f"Fetching mesa (amd64) from Debian trixie into {store.root()}" in capsys.readouterr().err
    )
    asked = log()
    assert python_command("iris-xe", ["script.py"]) == first
    assert (log(), capsys.readouterr()) == (asked, ("", ""))


def test_only_what_a_gpu_needs_is_fetched():
    python_command("arc-a770", [])
    assert installed() == ["icd-intel-trixie-amd64", "mesa-trixie-amd64", "tcc-trixie-amd64"]


def test_the_callers_choices_of_device_are_dropped(monkeypatch):
    choices = ["SHADERLOOM_DEVICE", "SHADERLOOM_VALIDATE", "VK_ADD_DRIVER_FILES", "TU_DEBUG"]
    replaced = ["FD_GPU_ID", "SHADERLOOM_VULKAN_LOADER", "VK_DRIVER_FILES"]
    for name in [*choices, *replaced, "UNRELATED"]:
        monkeypatch.setenv(name, "mine")
    _, environment = python_command("adreno-630", [])
    assert [name for name, value in environment.items() if value == "mine"] == ["UNRELATED"]


def test_an_arm_driver_gets_qemu_and_debians_python():
    assert [name for name, gpu in GPUS.items() if gpu.emulated] == [
        *("mali-g610", "raspberry-pi-4", "raspberry-pi-5")
    ]
    command, environment = python_command("mali-g610", [])
    assert [Path(command[at]).name for at in (0, -1)] == ["qemu-aarch64", "python3"]
    debians, *others = environment["PYTHONPATH"].split(":")
    assert Path(debians).is_relative_to(store.root())
    assert str(Path(sl.__file__).parents[1]) in others


def test_a_newer_host_keeps_its_own_c_library(monkeypatch):
    assert Path(python_command("iris-xe", [])[0][0]).is_relative_to(store.root())
    monkeypatch.setattr(host, "glibc_version", lambda: (2, 99))
    assert Path(python_command("iris-xe", [])[0][0]).parent == host.glibc_folder()


@pytest.mark.parametrize(("release", "is_replaced"), [(29, True), (34, False)])
def test_an_old_cpp_library_beside_python_is_replaced(monkeypatch, tmp_path, release, is_replaced):
    debians = store.install(MESA) / "usr/lib/x86_64-linux-gnu"
    for folder, number in ((tmp_path / "lib", release), (debians, 33)):
        folder.mkdir(exist_ok=True)
        (folder / f"libstdc++.so.6.0.{number}").touch()
        (folder / "libstdc++.so.6").symlink_to(f"libstdc++.so.6.0.{number}")
    monkeypatch.setattr(sys, "base_prefix", str(tmp_path))
    command, _ = python_command("iris-xe", [])
    assert ("libstdc++.so.6.0.33" in command[command.index("--preload") + 1]) == is_replaced


@pytest.mark.parametrize(
    ("sources", "expected"),
    [
        (f"{MIRROR}-security/ {MIRROR}/ {MIRROR}/", [MIRROR]),
        ("mirror+file:/etc/apt/mirrors/debian.list/", ["mirror+file:/etc/apt/mirrors/debian.list"]),
        ("http://mirror.invalid/ubuntu/", []),
    ],
)
def test_before_an_update_a_mirror_is_known_by_its_address(monkeypatch, sources, expected):
    monkeypatch.setenv("MOCK_ORIGINS", "")
    monkeypatch.setenv("MOCK_SOURCES", sources)
    assert apt.mirrors() == [*expected, apt.DEFAULT_MIRROR]


def test_debians_mirror_follows_one_that_fails(monkeypatch, log):
    monkeypatch.setenv("MOCK_HOOK", f'[ "$mirror" = {MIRROR} ] && exit 100')
    assert store.install(MESA).is_dir()
    assert log()[::2] == [f"update {MIRROR}", f"install {apt.DEFAULT_MIRROR}"]


@pytest.mark.parametrize(
    ("action", "complaint", "expected"),
    [
        ("install", "E: Hash Sum mismatch", r"(?s)Could not fetch mesa.*Hash Sum mismatch$"),
        ("update", "NO_PUBKEY 1234", r"Install debian-archive-keyring 2023\.3 or newer"),
    ],
)
def test_a_failure_gives_its_cause_and_leaves_nothing(monkeypatch, action, complaint, expected):
    monkeypatch.setenv("MOCK_HOOK", f"[ $action = {action} ] && echo {complaint} >&2 && exit 100")
    with pytest.raises(sl.DeviceError, match=expected):
        store.install(MESA)
    assert {path.name for path in store.root().iterdir()} <= {"lists", "lock"}
    monkeypatch.delenv("MOCK_HOOK")
    assert store.install(MESA).is_dir()


def test_missing_keys_come_from_the_hosts_own_archive(monkeypatch, log):
    apt.KEYRING.unlink()
    monkeypatch.setenv("MOCK_HOOK", "[ $action = download ] && exit 100")
    with pytest.raises(sl.DeviceError, match="Install the package debian-archive-keyring"):
        store.install(MESA)
    assert not any(MIRROR in line for line in log())
    monkeypatch.delenv("MOCK_HOOK")
    assert store.install(MESA).is_dir()


def test_without_apt_a_copied_cache_works(monkeypatch, tmp_path):
    python_command("apple-m1", [])
    filled = store.root()
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "other"))
    with pytest.raises(sl.UnsupportedError, match=r"no apt-get.*container.*copy the folder"):
        python_command("apple-m1", [])
    shutil.copytree(filled, store.root(), dirs_exist_ok=True)
    _, environment = python_command("apple-m1", [])
    assert str(filled) not in Path(environment["VK_DRIVER_FILES"]).read_text()


def test_other_systems_are_told_of_a_container(monkeypatch):
    monkeypatch.setattr(host, "glibc_version", tuple)
    with pytest.raises(sl.UnsupportedError, match=r"need Linux with glibc.*container"):
        python_command("apple-m1", [])


@pytest.mark.parametrize("folder", ["a:b", "log/below a file"])
def test_an_unusable_cache_is_an_error(monkeypatch, tmp_path, folder):
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / folder))
    with pytest.raises(sl.Error, match="SHADERLOOM_CACHE"):
        python_command("apple-m1", [])


def test_callers_at_once_fetch_once(monkeypatch, log):
    monkeypatch.setenv("MOCK_HOOK", "sleep 0.05")
    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(store.install, [MESA] * 3))) == 1
    assert log() == [f"update {MIRROR}", f"install {MIRROR}"]


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_fetch_is_done_again(log, ending):
    script = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        "from shaderloom.simulation import bundles, store\n"
        "store.install(bundles.mesa(bundles.STABLE, 'amd64'))"
    )
    environment = os.environ | {
        "MOCK_HOOK": "[ $action = install ] && exec sleep 60",
        "PYTHONPATH": str(Path(sl.__file__).parents[1]),
    }
    with subprocess.Popen(
        [sys.executable, "-c", script], env=environment, stderr=subprocess.DEVNULL, process_group=0
    ) as child:
        while f"install {MIRROR}" not in log():
            assert child.poll() is None
            time.sleep(0.01)
        os.killpg(child.pid, ending)
    assert not installed()
    assert (store.install(MESA) / "usr/lib").is_dir()
    assert not (store.root() / "partial").exists()
