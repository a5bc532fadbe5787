"""Reading a kernel project's files, however an editor saved them."""

import codecs
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from shaderloom.core.errors import SourceError

STANDARD_ROOT = Path(__file__).resolve().parents[1]
"""The standard library's kernel project."""
MAX_FILE_BYTES = 4 << 20
JSON_SCHEMA = Path(__file__).with_name("variants.schema.json")
"""What editors complete and check variant files with."""


def read_folder(folder: Path, suffixes: tuple[str, ...] = ("",)) -> dict[str, bytes]:
    return read_files(folder, lambda name: name.lower().endswith(suffixes))


def read_files(
    folder: Path, is_wanted: Callable[[str], bool], skipped: Sequence[Path] = ()
) -> dict[str, bytes]:
    """Read the visible files under `folder`, by relative name, in the order of their names.

    `skipped` are the real paths of folders to stay out of.
    A file is cut just past the size limit, so that `decode` refuses it if it is ever used.
    """
    files = {}
    try:
        for name in sorted(_names_under(folder, "", tuple(skipped))):
            if is_wanted(name):
                with (folder / name).open("rb") as file:
                    files[name] = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise SourceError(f"cannot be read ({error.strerror}).", error.filename) from None
    return files


def _names_under(folder: Path, prefix: str, parents: tuple[Path, ...]) -> Iterator[str]:
    if not folder.is_dir() or (real := folder.resolve()) in parents:
        return
    for entry in list(os.scandir(folder)):
        if entry.name.startswith(".") or entry.name == "__pycache__":
            continue
        if entry.is_dir():
            yield from _names_under(Path(entry), f"{prefix}{entry.name}/", (*parents, real))
        elif entry.is_file():
            yield prefix + entry.name


def read_variant_files(root: Path) -> dict[str, bytes]:
    return read_folder(root / "variants", (".yaml", ".yml"))


def decode(content: bytes, path: Path) -> str:
    """Return a file's text, with no byte-order mark and with plain line ends."""
    if len(content) > MAX_FILE_BYTES:
        raise SourceError(f"is over the limit of {MAX_FILE_BYTES >> 20} MiB for one file.", path)
    if content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = content.decode("utf-16", errors="replace")
    else:
        try:
            text = content.decode("utf-8-sig")
        except UnicodeDecodeError:
            text = content.removeprefix(codecs.BOM_UTF8).decode("cp1252", errors="replace")
    return text.replace("\r\n", "\n").replace("\r", "\n")
