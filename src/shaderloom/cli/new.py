"""`shaderloom new`."""

import argparse
import shlex
from pathlib import Path

from shaderloom.core.errors import ArgumentError
from shaderloom.variants.files import JSON_SCHEMA

_STARTER = Path(__file__).parent.parent / "starter" / "axpy"
_FILES = (
    "README.md",
    "variants/axpy.yaml",
    "shader_templates/axpy.glsl",
    "reference.py",
    "main.py",
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME", help="the project's folder")


def run(args: argparse.Namespace) -> int:
    if not args.name.strip():
        raise ArgumentError("The project needs a name.")
    folder = Path(args.name).expanduser()
    _write_starter(folder)
    print(f"Wrote a kernel project in {folder}:")
    print(*(f"  {name}" for name in (*_FILES, JSON_SCHEMA.name)), sep="\n")
    print(f"\nNext:\n  cd {shlex.quote(str(folder))}")
    print("  shaderloom build .\n  shaderloom test .\n  python main.py")
    return 0


def _write_starter(folder: Path) -> None:
    """Write the starter project into a folder that is new or holds only hidden files."""
    try:
        if folder.exists() and not folder.is_dir():
            raise ArgumentError(f"{folder} already exists, and is a file. Choose another name.")
        if any(not path.name.startswith(".") for path in folder.glob("*")):
            raise ArgumentError(f"{folder} already exists, and is not empty. Choose another name.")
        contents = {name: (_STARTER / name).read_bytes() for name in _FILES}
        contents[JSON_SCHEMA.name] = JSON_SCHEMA.read_bytes()
        contents[".gitignore"] = b"build/\n__pycache__/\n"
        for name, content in contents.items():
            path = folder / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    file.write(content)
    except OSError as error:
        raise ArgumentError(f"{folder} cannot be written ({error.strerror}).") from None
