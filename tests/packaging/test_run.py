"""`./run`, with stand-ins for the installers."""

import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

# Stands in for `python -m venv`, `python -m pip` and micromamba, and logs the calls.
FAKE_INSTALLER = """
import json, os, signal, sys, time
from pathlib import Path

words = sys.argv[1:]
with open(os.environ["INSTALL_LOG"], "a") as log:
    print(*words, file=log)
print("chatter")
time.sleep(float(os.environ.get("INSTALL_SECONDS", 0)))
if "venv" in words:
    folder = Path(words[-1], "bin")
    folder.mkdir()
    (folder / "python").symlink_to(Path(sys.executable).resolve())
elif "pip" in words:
    for tool in ("shaderloom", "pytest", "ruff"):
        script = Path(words[0]).with_name(tool)
        script.write_text('#!/bin/sh\\nprintf "%s\\n" "$*"\\nenv\\n')
        script.chmod(0o755)
else:
    prefix = Path(words[words.index("--prefix") + 1])
    layer = json.dumps({"layer": {"library_path": "layer.so"}})
    for name in ("lib/libvulkan.so.1", "share/vulkan/icd.d/lvp_icd.json",
                 "share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json"):
        (prefix / name).parent.mkdir(parents=True)
        (prefix / name).write_text(layer)
    if "libvulkan-headers" in words:
        (prefix / "include/vulkan").mkdir(parents=True)
        (prefix / "include/vulkan/vulkan.h").touch()
    if os.environ.get("INSTALL_ENDS") == "killed":
        os.kill(os.getppid(), signal.SIGKILL)
    sys.exit(os.environ.get("INSTALL_ENDS") == "failed")
"""
REDIRECT_INSTALLERS = """
import subprocess
_call = subprocess.call
subprocess.call = lambda words, **options: _call(
    [{python!r}, "-S", "-c", {installer!r}, *words], **options
)
"""


class Checkout:
    def __init__(self, folder):
        self.root = folder / "a checkout"
        self.log = folder / "installs.log"
        shutil.copytree(ROOT / "scripts", self.root / "scripts")
        shutil.copy(ROOT / "run", self.root)
        (self.root / "src").symlink_to(ROOT / "src")
        shutil.copy(ROOT / "pyproject.toml", self.root)
        redirect = REDIRECT_INSTALLERS.format(python=sys.executable, installer=FAKE_INSTALLER)
        (self.root / "scripts" / "bootstrap" / "__init__.py").write_text(redirect)
        tools = folder / "bin"
        tools.mkdir()
        (tools / "python3").symlink_to(Path(sys.executable).resolve())
        (tools / "micromamba").touch(mode=0o755)
        self.env = {"PATH": f"{tools}:{os.defpath}", "INSTALL_LOG": str(self.log)}
        self.env["LD_LIBRARY_PATH"] = sysconfig.get_config_var("LIBDIR")

    def start(self, *command, **env):
        return subprocess.Popen(
            [self.root / "run", *command],
            cwd=self.root.parent,
            env=self.env | env,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
        )

    def run(self, *command, status=0, **env):
        process = self.start(*command, **env)
        self.out, self.err = process.communicate()
        assert process.returncode == status, self.err
        return dict(line.split("=", 1) for line in self.out.splitlines() if "=" in line)

    def installs(self):
        """Return the installer calls since the last look."""
        calls = self.log.read_text() if self.log.exists() else ""
        self.log.unlink(missing_ok=True)
        return calls


@pytest.fixture
def checkout(tmp_path):
    return Checkout(tmp_path)


def test_the_demo_gets_the_toolchain_and_no_extra(checkout):
    env = checkout.run("shaderloom", "demo")
    installs = checkout.installs()
    assert "--override-channels --channel conda-forge" in installs
    assert "mesa-lavapipe" in installs
    assert f"--editable {checkout.root}\n" in installs
    assert f"{checkout.root}[" not in installs
    assert "validation" not in installs
    assert "SHADERLOOM_VALIDATE" not in env
    assert "from conda-forge with micromamba" in checkout.err
    assert checkout.out.startswith("demo\n")


@pytest.mark.parametrize("command", ["pytest", "shaderloom test", "--with test env"])
def test_tests_get_their_tools_and_validation(checkout, command):
    env = checkout.run(*command.split())
    assert "[test]" in checkout.installs()
    assert env["SHADERLOOM_VALIDATE"] == "1"
    (manifest,) = Path(env["VK_LAYER_PATH"]).iterdir()
    assert Path(json.loads(manifest.read_text())["layer"]["library_path"]).is_absolute()
    assert (checkout.root / ".venv/toolchain/include/vulkan/vulkan.h").exists()


def test_linters_and_benchmarks_get_their_extras(checkout):
    checkout.run("ruff", "check")
    installs = checkout.installs()
    assert "[dev]" in installs
    assert "micromamba" not in installs
    checkout.run("shaderloom", "bench")
    assert "[bench]" in checkout.installs()


@pytest.mark.parametrize("command", ["bench --help", "bench core -h", "tune --help", "new -h", ""])
def test_help_installs_nothing(checkout, command):
    checkout.run("shaderloom", *command.split())
    assert checkout.out.startswith(" ".join(["usage: shaderloom", *command.split()[:1]]))
    assert (checkout.installs(), checkout.err) == ("", "")
    assert not (checkout.root / ".venv").exists()


def test_help_that_needs_python_packages_gets_no_toolchain(checkout):
    checkout.run("pytest", "--help")
    assert "micromamba" not in checkout.installs()


@pytest.mark.parametrize(
    ("arguments", "extras"),
    [
        ("", ["bench"]),
        ("--json kernels", ["bench"]),
        ("--small */softmax", ["bench"]),
        ("core/add --json=out", ["bench"]),
        ("kernels --against torch.add --chart ratios.svg", ["bench"]),
        ("kernels --against=torch.add", ["torch"]),
        ("kernels --only * --json core", []),
        ("./core", []),
        ("--no-reference kernels", []),
        ("--list", []),
        ("--from results.json", []),
    ],
)
def test_only_the_suites_and_charts_get_the_bench_extra(monkeypatch, arguments, extras):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from bootstrap.plan import plan_for

    assert plan_for(["shaderloom", "bench", *arguments.split()]).extras == extras


def test_pytest_is_parallel_unless_it_must_print(checkout):
    assert checkout.run("pytest", "-n", "0")["OMP_NUM_THREADS"] == "1"
    assert checkout.out.startswith("-n auto --dist worksteal -n 0\n")
    assert "OMP_NUM_THREADS" not in checkout.run("pytest", "-s")
    assert checkout.out.startswith("-s\n")


def test_drivers_are_added_and_the_users_choices_stand(checkout):
    env = checkout.run("pytest")
    assert "VK_DRIVER_FILES" not in env
    assert env["VK_ADD_DRIVER_FILES"].endswith("lvp_icd.json")
    chosen = {"VK_DRIVER_FILES": "mine.json", "SHADERLOOM_VALIDATE": "0"}
    assert chosen.items() <= checkout.run("pytest", **chosen).items()


def test_set_up_repeats_only_when_its_inputs_change(checkout):
    checkout.run("pytest")
    checkout.installs()
    pyproject = checkout.root / "pyproject.toml"
    pyproject.write_text(pyproject.read_text() + "# a comment\n")
    checkout.run("pytest")
    assert (checkout.installs(), checkout.err) == ("", "")

    pyproject.write_text(pyproject.read_text().replace('"filelock",', '"filelock>=3",'))
    checkout.run("pytest")
    installs = checkout.installs()
    assert "[test]" in installs
    assert "micromamba" not in installs

    checkout.root = checkout.root.rename(checkout.root.with_name("moved"))
    checkout.run("pytest")
    assert len(checkout.installs().splitlines()) == 6


@pytest.mark.parametrize(("ending", "status"), [("failed", 1), ("killed", -signal.SIGKILL)])
def test_an_unfinished_step_is_done_again(checkout, ending, status):
    checkout.run("env", status=status, INSTALL_ENDS=ending)
    checkout.installs()
    checkout.run("env")
    (install,) = checkout.installs().splitlines()
    assert "mesa-lavapipe" in install


def test_two_runs_at_once_install_once(checkout):
    processes = [checkout.start("env", INSTALL_SECONDS="0.2") for _ in range(2)]
    for process in processes:
        _, errors = process.communicate()
        assert process.returncode == 0, errors
    assert len(checkout.installs().splitlines()) == 3


def test_the_command_keeps_its_directory_arguments_and_status(checkout):
    checkout.run("sh", "-c", 'pwd; echo "$0"; exit 7', "two  words", status=7)
    assert checkout.out == f"{checkout.root.parent}\ntwo  words\n"


@pytest.mark.parametrize(
    ("command", "env", "status", "message"),
    [
        ([], {}, 2, "usage: ./run"),
        (["--with"], {}, 1, "expected [--with EXTRA]"),
        (["--with", "tset", "env"], {}, 1, "no extra 'tset'"),
        (["env"], {"SHADERLOOM_SETUP": "brew"}, 1, "must be conda, system or none"),
        (["no-such-command"], {}, 127, "no-such-command: command not found"),
    ],
)
def test_mistakes_are_explained(checkout, command, env, status, message):
    checkout.run(*command, status=status, **env)
    assert message in checkout.err
