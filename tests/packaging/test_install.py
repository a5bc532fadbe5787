"""The package, built and installed outside the checkout as a user would."""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

# These make virtual environments and download the dependencies.
pytestmark = pytest.mark.exhaustive

ROOT = Path(__file__).resolve().parents[2]
PREBUILT = "shaderloom/prebuilt/"


def run(*command, cwd, env=None):
    result = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert result.returncode == 0, f"{command}\n{result.stdout}\n{result.stderr}"
    return result.stdout


def user_environment(folder, *, compiler):
    """Return our environment less the checkout, with an empty cache and perhaps no compiler."""
    env = os.environ | {"SHADERLOOM_CACHE": str(folder / "cache")}
    for name in ("PYTHONPATH", "VIRTUAL_ENV"):
        env.pop(name, None)
    if not compiler:
        env.pop("SHADERLOOM_COMPILER", None)
        env["PATH"] = str(folder / "only-git")
        Path(env["PATH"]).mkdir(exist_ok=True)
        (folder / "only-git" / "git").unlink(missing_ok=True)
        (folder / "only-git" / "git").symlink_to(shutil.which("git"))
    return env


def install(requirement, folder, *, compiler):
    """Install into a new virtual environment and return its `shaderloom` command."""
    env = user_environment(folder, compiler=compiler)
    run(sys.executable, "-m", "venv", "venv", cwd=folder, env=env)
    run(folder / "venv/bin/pip", "install", "--no-compile", requirement, cwd=folder, env=env)
    return folder / "venv/bin/shaderloom"


def check_demo_and_user_project(shaderloom, folder):
    env = user_environment(folder, compiler=True)
    assert "pow" in run(shaderloom, "demo", cwd=folder, env=env)
    run(shaderloom, "new", "mine", cwd=folder, env=env)
    run(shaderloom, "build", "mine", cwd=folder, env=env)
    assert json.loads(run(shaderloom, "list", "mine/build", "--json", cwd=folder, env=env))
    run(shaderloom.with_name("pip"), "install", "--no-compile", "pytest", cwd=folder, env=env)
    report = run(shaderloom, "test", "mine", cwd=folder, env=env)
    assert " passed" in report
    assert "warning" not in report


def check_kernel_package(shaderloom, folder):
    """The isolated build takes shaderloom from where it was installed, and not from an index."""
    env, pip = user_environment(folder, compiler=True), shaderloom.with_name("pip")
    run(shaderloom, "new", "--package", "work/My-Kernels", cwd=folder, env=env)
    assert '"shaderloom @ file:' in (folder / "work/My-Kernels/pyproject.toml").read_text()
    run(pip, "install", "--no-deps", "./work/My-Kernels", cwd=folder, env=env)
    program = (
        "import shaderloom as sl\n"
        "x = sl.Device().tensor([1.0, 2.0])\n"
        "print(sl.load('My-Kernels').axpy(x, x, alpha=2.0).tolist())"
    )
    env = user_environment(folder, compiler=False)
    assert run(shaderloom.with_name("python"), "-c", program, cwd=folder, env=env) == "[3.0, 6.0]\n"


def check_standard_library(shaderloom, folder, *, compiler):
    program = (
        "import numpy as np, shaderloom as sl\n"
        "with sl.Device() as dev:\n"
        "    print(sl.ops.pow(dev.tensor(np.float32([2, -3])), 2).numpy().tolist())"
    )
    env = user_environment(folder, compiler=compiler)
    output = run(shaderloom.with_name("python"), "-c", program, cwd=folder, env=env)
    assert output == "[4.0, 9.0]\n"


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A git repository of the working tree: what git ignores is not in it."""
    folder = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
    for name in listing.split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    run("git", "init", cwd=folder)
    run("git", "add", ".", cwd=folder)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    run("git", *author, "commit", "--no-gpg-sign", "-m", "Snapshot", cwd=folder)
    return folder


def test_a_wheel_made_from_the_sdist_is_complete_and_needs_no_compiler(repository, tmp_path):
    env = user_environment(tmp_path, compiler=True)
    run(sys.executable, "-m", "venv", "builder", cwd=tmp_path, env=env)
    python = tmp_path / "builder/bin/python"
    run(python, "-m", "pip", "install", "build", cwd=tmp_path, env=env)
    run(python, "-m", "build", "--outdir", "dist", repository, cwd=tmp_path, env=env)
    (sdist,) = tmp_path.glob("dist/*.tar.gz")
    (wheel,) = tmp_path.glob("dist/*-py3-none-any.whl")

    with tarfile.open(sdist) as archive:
        assert not [name for name in archive.getnames() if PREBUILT in name]
    with zipfile.ZipFile(wheel) as archive:
        names = set(archive.namelist())
    sources = set(run("git", "ls-files", cwd=repository / "src").splitlines())
    assert "shaderloom/build/__init__.py" in sources
    assert sources <= names
    assert PREBUILT + "manifest.json" in names
    assert run("git", "status", "--porcelain", "--ignored", cwd=repository) == ""

    shaderloom = install(wheel, tmp_path, compiler=False)
    assert not list(tmp_path.glob("venv/lib/*/site-packages/torch"))
    check_standard_library(shaderloom, tmp_path, compiler=False)
    env = user_environment(tmp_path, compiler=False)
    runtime = Path(run(shaderloom, "build", "--runtime-dir", cwd=tmp_path, env=env).strip())
    assert runtime.is_relative_to(tmp_path / "venv")
    assert (runtime / "shaderloom_runtime.h").is_file()
    written = {path.name for path in (repository / "src/shaderloom/c_runtime").glob("*.c")}
    assert written
    assert {path.name for path in runtime.glob("*.c")} == written
    check_kernel_package(shaderloom, tmp_path)
    check_demo_and_user_project(shaderloom, tmp_path)


def test_from_a_git_url_without_a_compiler_the_library_is_built_on_first_use(repository, tmp_path):
    shaderloom = install(f"git+{repository.as_uri()}", tmp_path, compiler=False)
    env = user_environment(tmp_path, compiler=False)
    refusal = subprocess.run([shaderloom, "list"], env=env, capture_output=True, text=True)
    assert refusal.returncode != 0
    assert "glslc" in refusal.stderr
    assert "Traceback" not in refusal.stderr

    check_standard_library(shaderloom, tmp_path, compiler=True)
    assert list(tmp_path.glob("cache/**/manifest.json"))
    assert not list(tmp_path.glob(f"venv/lib/*/site-packages/{PREBUILT}"))
    check_demo_and_user_project(shaderloom, tmp_path)


def test_an_editable_install_carries_no_library_to_go_stale(repository, tmp_path):
    install(f"--editable={repository}", tmp_path, compiler=True)
    assert not list(tmp_path.glob(f"venv/lib/*/site-packages/{PREBUILT}"))
    assert not (repository / "src" / PREBUILT).exists()
