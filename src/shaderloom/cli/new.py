"""`shaderloom new`."""

import argparse
import shlex
from pathlib import Path

from shaderloom.cli._package import package_files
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
    parser.add_argument(
        "--package",
        action="store_true",
        help="make it a Python package, whose wheel has its SPIR-V",
    )


def run(args: argparse.Namespace) -> int:
    if not args.name.strip():
        raise ArgumentError("The project needs a name.")
    folder = Path(args.name).expanduser()
    contents = {name: (_STARTER / name).read_bytes() for name in _FILES}
    contents[JSON_SCHEMA.name] = JSON_SCHEMA.read_bytes()
    ignored = b"build/\n__pycache__/\n"
    if args.package:
        name = folder.resolve().name if folder.name in ("", "..") else folder.name
        contents |= package_files(name, contents["README.md"])
        ignored = b"/build/\n/dist/\n__pycache__/\n"
    _write_starter(folder, contents | {".gitignore": ignored})
    print(f"Wrote a kernel project in {folder}:")
    print(*(f"  {name}" for name in contents), sep="\n")
    print(f"\nNext:\n  cd {shlex.quote(str(folder))}")
    print("  shaderloom build .\n  shaderloom test .\n  python main.py")
    if args.package:
        print("  pip wheel --no-deps --wheel-dir dist .   # README.md says how it finds shaderloom")
    return 0


def _write_starter(folder: Path, contents: dict[str, bytes]) -> None:
    """Write the starter project into a folder that is new or holds only hidden files."""
    try:
        if folder.exists() and not folder.is_dir():
            raise ArgumentError(f"{folder} already exists, and is a file. Choose another name.")
        if any(not path.name.startswith(".") for path in folder.glob("*")):
            raise ArgumentError(f"{folder} already exists, and is not empty. Choose another name.")
        for name, content in contents.items():
            path = folder / name
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                with path.open("xb") as file:
                    file.write(content)
    except OSError as error:
        raise ArgumentError(f"{folder} cannot be written ({error.strerror}).") from None
