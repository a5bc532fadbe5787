"""The virtual environment and the Python packages in it."""

import shutil
import sys
import tomllib
from functools import partial
from pathlib import Path

from bootstrap.steps import ROOT, STAMPS, VENV, SetupError, add_path, call, once, say

PYTHON = VENV / "bin" / "python"


def ensure(extras: list[str]) -> None:
    """Install the checkout, editable, with these extras."""
    try:
        pyproject = tomllib.loads((ROOT / "pyproject.toml").read_text(encoding="utf-8"))
    except tomllib.TOMLDecodeError as error:
        raise SetupError(f"pyproject.toml: {error}") from error
    project = pyproject["project"]
    known = project["optional-dependencies"]
    for extra in extras:
        if extra not in known:
            raise SetupError(f"there is no extra {extra!r}; choose from {', '.join(known)}")

    # An environment holds absolute paths, so a checkout that has moved needs a new one.
    once("venv", (str(ROOT), sys.version_info[:2]), PYTHON, _create)
    command = VENV / "bin" / "shaderloom"
    once("pip", project, command, partial(_install, None))
    for extra in extras:
        once(f"pip-{extra}", project, command, partial(_install, extra))


def activate(env: dict[str, str]) -> None:
    env["VIRTUAL_ENV"] = str(VENV)
    env.pop("PYTHONHOME", None)
    add_path(env, "PATH", VENV / "bin", first=True)


def _create() -> None:
    say(f"making a virtual environment in {VENV}")
    interpreter = Path(sys.executable).resolve()
    for stamp in STAMPS.glob("pip*"):
        stamp.unlink()
    for folder in ("bin", "lib"):
        shutil.rmtree(VENV / folder, ignore_errors=True)
    call([interpreter, "-I", "-m", "venv", VENV], "On Debian and Ubuntu, install python3-venv.")


def _install(extra: str | None) -> None:
    say(f"installing the {extra} extra with pip" if extra else "installing shaderloom with pip")
    # pip takes a package that it was killed in the middle of for complete. It writes INSTALLER
    # after the package's files.
    for metadata in VENV.glob("lib/python*/site-packages/*.dist-info"):
        if not (metadata / "INSTALLER").exists():
            shutil.rmtree(metadata)
    target = f"{ROOT}[{extra}]" if extra else ROOT
    call(
        [PYTHON, "-I", "-m", "pip", "install", "-qq", "--editable", target],
        "Mend what pip reports above, and run again.",
    )
