"""The build cache. Keys cover all that a value depends on, and hold no path or time.

Every entry is checked when it is read, and a damaged one is a miss.
"""

import contextlib
import functools
import hashlib
import importlib.util
import io
import json
import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shaderloom.core.cache import cache_root
from shaderloom.core.errors import BuildError
from shaderloom.core.files import write_atomically

DAY = 24 * 60 * 60
KINDS = ("built", "rendered", "reflected", "compiled", "validated", "modules")


def digest_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def key_of(*parts: str | bytes) -> str:
    """Hash several parts, so that moving bytes from one to the next changes the key."""
    hasher = hashlib.sha256()
    for part in parts:
        content = part.encode(errors="surrogatepass") if isinstance(part, str) else part
        hasher.update(b"%d:" % len(content))
        hasher.update(content)
    return hasher.hexdigest()


@functools.cache
def code_key() -> str:
    """Stand for the code that makes a library, since a version number misses edits to it."""
    package = Path(__file__).parent.parent
    core = (
        "dtypes",
        "capabilities",
        "constant_operations",
        "descriptions",
        "expressions",
        "facts",
        "features",
        "float_controls",
        "formats",
        "instructions",
    )
    files = [package / f"core/{name}.py" for name in core]
    for room in ("variants", "build", "registry"):
        files += sorted(p for p in (package / room).rglob("*") if p.suffix in (".py", ".c", ".h"))
    jinja = importlib.util.find_spec("jinja2")
    if jinja and jinja.origin:
        files.append(Path(jinja.origin))
    return key_of(*(file.read_bytes() for file in files if file.is_file()))


class Cache:
    def __init__(self, folder: Path | None = None) -> None:
        self.root = (folder or cache_root()) / "build-1"

    def _path(self, kind: str, key: str) -> str:
        # Making a Path costs as much as reading the entry.
        return f"{self.root}/{kind}/{key[:2]}/{key}"

    def get(self, kind: str, key: str) -> Any:
        """Return the JSON data stored under `key`, or None."""
        checksum, _, body = _read(self._path(kind, key)).partition(b"\n")
        return json.loads(body) if checksum == key_of(key, body).encode() else None

    def put(self, kind: str, key: str, data: Any) -> None:
        body = json.dumps(data, separators=(",", ":")).encode()
        self._write(self._path(kind, key), b"%s\n%s" % (key_of(key, body).encode(), body))

    def module_path(self, digest: str) -> Path:
        return Path(self._path("modules", digest))

    def get_module(self, digest: str) -> bytes | None:
        code = _read(self._path("modules", digest))
        return code if digest_of(code) == digest else None

    def require_module(self, digest: str) -> bytes:
        if (code := self.get_module(digest)) is None:
            raise BuildError(f"The cache in {self.root} was emptied during the build. Build again.")
        return code

    def put_module(self, code: bytes) -> str:
        digest = digest_of(code)
        if self.get_module(digest) is None:
            self._write(self._path("modules", digest), code)
        return digest

    @contextlib.contextmanager
    def lock(self, key: str) -> Iterator[None]:
        """Let one of several equal builds do the work, while the others wait for its results."""
        import filelock

        path = self.root / "locks" / key[:2]
        with contextlib.ExitStack() as stack:
            with self._writing():
                path.parent.mkdir(parents=True, exist_ok=True)
                stack.enter_context(filelock.FileLock(path))
            yield

    def _write(self, path: str, content: bytes) -> None:
        with self._writing():
            try:
                _store(path, content)
            except FileNotFoundError:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                _store(path, content)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise BuildError(
                f"The cache in {self.root} cannot be written ({error.strerror}). "
                "Set SHADERLOOM_CACHE to use another folder."
            ) from None


def _store(path: str, content: bytes) -> None:
    """A new entry needs no rename, since a part of one is a miss. An old one may be in use."""
    try:
        with io.BufferedWriter(io.FileIO(path, "x")) as file:
            file.write(content)
    except FileExistsError:
        write_atomically(Path(path), content)


def _read(path: str) -> bytes:
    """Read an entry, and mark it as in use for pruning."""
    try:
        with io.FileIO(path) as file:
            content, changed = file.readall(), os.fstat(file.fileno()).st_mtime
    except OSError:
        return b""
    if changed < time.time() - DAY:
        with contextlib.suppress(OSError):
            os.utime(path)
    return content
