"""Writing a file so that readers see the old content or the new, never a part."""

import errno
import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from shaderloom.core.errors import ArgumentError

# Leaves room for the rest of a partial file's name within 255 bytes.
_MAX_STEM = 200


def write_atomically(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """Write beside the file, then rename. The folder must exist.

    As with a plain `open`, links are followed, permissions are kept, and a pipe or a
    device is written to.
    """
    try:
        mode = path.stat().st_mode
    except FileNotFoundError:
        mode = None
    if mode is not None and not stat.S_ISREG(mode):
        import tempfile

        # Writers may seek. A folder fails to open.
        with path.open("wb") as stream, tempfile.TemporaryFile() as file:
            yield file
            file.seek(0)
            shutil.copyfileobj(file, stream)
        return
    target = path.resolve() if path.is_symlink() else path
    stem = os.fsencode(target.name)[:_MAX_STEM].decode(errors="ignore")
    partial = target.with_name(f".{stem}.{os.urandom(6).hex()}.partial")
    try:
        with partial.open("xb") as file:
            if mode is not None:
                # Some file systems have no permissions.
                with suppress(OSError):
                    partial.chmod(stat.S_IMODE(mode))
            yield file
        partial.replace(target)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


@contextmanager
def saving(name: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Replace a file that a user has named. Whatever prevents that is an `ArgumentError`."""
    path = named_file(name)
    if os.fspath(name).endswith(("/", os.sep)):
        raise ArgumentError(f"{name} cannot be written: it names a folder, and not a file.")
    try:
        # A rename would not ask the file's own permissions.
        if path.is_file() and not os.access(path, os.W_OK):
            raise ArgumentError(f"{name} cannot be written: it is read-only.")
        with replacing(path) as file:
            yield file
    except OSError as error:
        reasons = {errno.ENOENT: "its folder does not exist", errno.EISDIR: "it is a folder"}
        reason = reasons.get(error.errno or 0, error.strerror or error)
        raise ArgumentError(f"{name} cannot be written: {reason}.") from None


def named_file(name: object) -> Path:
    """The path that a user has given for a file."""
    text = os.fspath(name) if isinstance(name, os.PathLike) else name
    if not isinstance(text, str) or not text or "\0" in text:
        raise ArgumentError(f"A file is named by a path, not by {name!r}.")
    # Path's own method raises for an unknown user.
    return Path(os.path.expanduser(text))  # noqa: PTH111
