"""Putting a library in its folder, so that readers see the old one or the new.

Modules are named by their content, so new ones go in beside the old. Renaming the manifest into
place is the one step that changes the library. Only then are the old modules removed.
"""

import contextlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from shaderloom.build.cache import Cache, digest_of
from shaderloom.core.errors import BuildError, LibraryError
from shaderloom.core.files import replacing, write_atomically
from shaderloom.registry.manifest import (
    DIGEST,
    FORMAT,
    MANIFEST_NAME,
    MODULE_FOLDER,
    Manifest,
    module_path,
)

EMITTED_MARK = b"/* Written by shaderloom. Do not edit. */\n"
_PARTIAL = re.compile(
    rf"\.({DIGEST.pattern}\.spv|{MANIFEST_NAME}|\w+\.[ch])\.[0-9a-f]{{12}}\.partial"
)
_STRUCTURED = re.compile(rb'\A\s*[{\[]|"\w+":|\w\w:\s')


def publish(
    out: Path, manifest: bytes, cache: Cache, emitted: Mapping[str, bytes] | None = None
) -> None:
    """Make `out` the library that `manifest` describes. Its modules must be in `cache`.

    `emitted` holds C files to go beside it, by name.
    """
    import filelock

    digests = Manifest(out, manifest).digests
    try:
        if not out.is_relative_to(cache.root):
            refuse_foreign_manifest(out)
        for path in (out / name for name in emitted or ()):
            if (content := _existing(path)) and not content.startswith(EMITTED_MARK.strip()):
                raise foreign(path)
        (out / MODULE_FOLDER).mkdir(parents=True, exist_ok=True)
        with filelock.FileLock(out / ".shaderloom.lock"):
            previous = _published_digests(out)
            try:
                for digest in digests:
                    if not _is_whole(out, digest):
                        _place_module(out, digest, cache)
                with _staged(out, emitted or {}):
                    if _content(out / MANIFEST_NAME) != manifest:
                        write_atomically(out / MANIFEST_NAME, manifest)
            finally:
                _sweep(out, previous)
    except OSError as error:
        raise BuildError(
            f"The library cannot be written to {out} ({error.strerror or error}). "
            "Any library that was there is unchanged."
        ) from None


def intact_library(out: Path, manifest_digest: str) -> Manifest | None:
    """Return the library in `out` if it is the expected one, whole and with nothing left over."""
    content = _content(out / MANIFEST_NAME)
    if digest_of(content) != manifest_digest:
        return None
    manifest = Manifest(out, content)
    if all(_is_whole(out, digest) for digest in manifest.digests):
        return None if _leftovers(out, manifest.digests, set()) else manifest
    return None


def holds(out: Path, digests: Mapping[str, str]) -> bool:
    """Whether the files of these names have these digests."""
    return all(digest_of(_content(out / name)) == digest for name, digest in digests.items())


@contextlib.contextmanager
def _staged(out: Path, files: Mapping[str, bytes]) -> Iterator[None]:
    """Write the files first and rename them last, so that a full disk changes none of them."""
    with contextlib.ExitStack() as stack:
        for name, content in files.items():
            if _content(out / name) != content:
                file = stack.enter_context(replacing(out / name))
                file.write(content)
                file.flush()
        yield


def _existing(path: Path) -> bytes:
    """A file that cannot be read may be anyone's, so only a missing one counts as empty."""
    return path.read_bytes() if path.exists() else b""


def _content(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError:
        return b""


def _is_whole(out: Path, digest: str) -> bool:
    return digest_of(_content(module_path(out, digest))) == digest


def _place_module(out: Path, digest: str, cache: Cache) -> None:
    path = module_path(out, digest)
    code = cache.require_module(digest)
    # Whatever has its name is damaged. If that is a link, its target is not ours to change.
    path.unlink(missing_ok=True)
    if out.is_relative_to(cache.root):
        # The cache's own libraries share its files. A user's must not: they may be edited.
        with contextlib.suppress(OSError):
            os.link(cache.module_path(digest), path)
            return
    write_atomically(path, code)


def refuse_foreign_manifest(out: Path) -> None:
    path = out / MANIFEST_NAME
    if not _is_ours(_existing(path), out):
        raise foreign(path)
    home = path.resolve().parent
    if _has_modules(home) and (home / MODULE_FOLDER).resolve() != (out / MODULE_FOLDER).resolve():
        raise BuildError(
            f"{path} is a link to the manifest of the library in {home}, which would lose its "
            "modules. Remove the link, or build into that folder."
        )


def _is_ours(content: bytes, out: Path) -> bool:
    """Whether this is a manifest of ours, or what damage has left of one."""
    try:
        data = json.loads(content)
        return isinstance(data, dict) and data.get("format") == FORMAT
    except (ValueError, RecursionError):
        start = b'{"format":"%s"' % FORMAT.encode()
        if re.sub(rb"\s", b"", content[:256]).startswith(start) or start.startswith(content):
            return True
    # Another tool's may be in a dialect of JSON, or cut short. Noise beside our modules is damage.
    return _has_modules(out) and not _STRUCTURED.search(content[:4096])


def _has_modules(folder: Path) -> bool:
    return any(DIGEST.fullmatch(path.stem) for path in (folder / MODULE_FOLDER).glob("*.spv"))


def foreign(path: Path) -> BuildError:
    return BuildError(
        f"{path} was not written by shaderloom, and would be overwritten. "
        "Move it away, or choose another output folder."
    )


def _published_digests(out: Path) -> set[str] | None:
    try:
        return set(Manifest.read(out).digests)
    except LibraryError:
        return None


def _leftovers(out: Path, current: Iterable[str], previous: set[str]) -> list[Path]:
    """The files that a build wrote and the library does not use.

    A killed build leaves modules that no manifest lists. Their names, the digests of their
    content, tell them from anyone else's files.
    """
    kept = {f"{digest}.spv" for digest in current}
    folder = out / MODULE_FOLDER
    try:
        others = [folder / entry.name for entry in os.scandir(folder) if entry.name not in kept]
    except OSError:
        others = []
    return [
        path
        for path in (*others, *out.glob(".*.partial"))
        if _PARTIAL.fullmatch(path.name)
        or (path.suffix == ".spv" and (path.stem in previous or _is_whole(out, path.stem)))
    ]


def _sweep(out: Path, previous: set[str] | None) -> None:
    current = _published_digests(out)
    if current is None:
        return
    for path in _leftovers(out, current, previous or set()):
        with contextlib.suppress(OSError):
            path.unlink()
