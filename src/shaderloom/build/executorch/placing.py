"""Putting the flat files in the output folder, beside the library.

All that changed is first written to a staging folder, so a full disk changes nothing. Then the
manifest, the other files and lastly `spv.cpp` are renamed into place. A ledger lists what builds
wrote, by content, so that nobody else's file is ever removed or overwritten.
"""

import contextlib
import json
import os
import shutil
import signal
from collections.abc import Iterator, Mapping
from pathlib import Path

from shaderloom.build.cache import Cache, digest_of, key_of
from shaderloom.core.errors import BuildError
from shaderloom.core.files import write_atomically
from shaderloom.registry.manifest import MODULE_FOLDER

_LEDGER, _LEDGER_VERSION = ".shaderloom-files.json", 1
_STAGING = ".shaderloom-staging"


@contextlib.contextmanager
def holding(out: Path) -> Iterator[None]:
    """Make the folder, and keep other builds out of it."""
    import filelock

    try:
        out.mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(out / ".shaderloom-files.lock"):
            yield
    except OSError as error:
        raise BuildError(f"The output cannot be written to {out} ({error.strerror}).") from None


def place(out: Path, files: Mapping[str, bytes], manifest: bytes, cache: Cache) -> None:
    """The caller must be `holding` the folder. Files are renamed in the order given."""
    from shaderloom.build.publishing import foreign, publish, refuse_foreign_manifest

    staging = out / _STAGING
    written = {(name, digest_of(content)) for name, content in files.items()}
    previous = _read_ledger(out)
    changed = [name for name, content in files.items() if _content(out / name) != content]
    refuse_foreign_manifest(out)
    if stranger := _stranger(out, changed, previous):
        raise foreign(stranger)
    shutil.rmtree(staging, ignore_errors=True)
    try:
        staging.mkdir()
        for name in changed:
            if (out / name).is_dir():
                raise BuildError(f"{out / name} is a folder, and stands in an output's way.")
            (staging / name).write_bytes(files[name])
        (staging / _LEDGER).write_bytes(_ledger(written))
        # If this build is killed, the next must know the files of both.
        write_atomically(out / _LEDGER, _ledger(previous | written))
        with _uninterrupted():
            publish(out, manifest, cache)
            for name in changed:
                if (out / name).is_symlink():
                    write_atomically(out / name, files[name])
                else:
                    (staging / name).replace(out / name)
            for name, digest in previous:
                if name not in files and digest_of(_content(out / name) or b"") == digest:
                    (out / name).unlink(missing_ok=True)
            (staging / _LEDGER).replace(out / _LEDGER)
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _stranger(out: Path, names: list[str], ledger: set[tuple[str, str]]) -> Path | None:
    """The first of these files that neither a build nor ExecuTorch's own generator wrote."""
    cpp = _content(out / "spv.cpp") or b""
    # That generator keeps no ledger, so its spv.cpp vouches for the folder.
    if b"ShaderRegisterInit" in cpp and ("spv.cpp", digest_of(cpp)) not in ledger:
        return None
    ours = {name for name, _ in ledger}
    taken = (name for name in names if name not in ours and (out / name).is_file())
    return next((out / name for name in taken), None)


def fingerprint(out: Path) -> str | None:
    """Changes when any file that a build wrote does, and takes no reading of them."""
    try:
        names = {name for name, _ in _read_ledger(out)}
        with os.scandir(out) as top, os.scandir(out / MODULE_FOLDER) as modules:
            ours = [e for e in top if e.name in names or e.name in ("manifest.json", _STAGING)]
            found = [(entry.name, entry.stat()) for entry in (*ours, *modules)]
    except OSError:
        return None
    return key_of(repr(sorted((n, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for n, s in found)))


def _content(path: Path) -> bytes | None:
    with contextlib.suppress(OSError):
        return path.read_bytes()
    return None


def _ledger(entries: set[tuple[str, str]]) -> bytes:
    return json.dumps({"version": _LEDGER_VERSION, "files": sorted(entries)}).encode()


def _read_ledger(out: Path) -> set[tuple[str, str]]:
    """A ledger that cannot be understood vouches for no file."""
    with contextlib.suppress(ValueError, TypeError, LookupError, RecursionError):
        data = json.loads(_content(out / _LEDGER) or b"")
        if data["version"] == _LEDGER_VERSION:
            entries = {(str(name), str(digest)) for name, digest in data["files"]}
            return {entry for entry in entries if {"/", "\\", "\0"}.isdisjoint(entry[0])}
    return set()


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and a polite kill for the moment that the files disagree."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    before = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, signal.SIGTERM))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
