"""Removing what has not been used lately from the build cache."""

import contextlib
import shutil
import time

from shaderloom.build.cache import DAY, KINDS, Cache


def prune_cache(days: float) -> int:
    """Remove the entries that no build has used for `days`, and return the bytes freed."""
    root, cutoff = Cache().root, time.time() - days * DAY
    freed = 0
    for kind in KINDS:
        for path in root.glob(f"{kind}/??/*"):
            with contextlib.suppress(OSError):
                status = path.stat()
                if status.st_mtime <= cutoff:
                    path.unlink()
                    freed += status.st_size
    # A library is in use for as long as the entry that says it is up to date.
    for library in root.glob("libraries/*"):
        name = library.name
        with contextlib.suppress(OSError):
            if library.stat().st_mtime <= cutoff and not any(root.glob(f"built/??/{name}*")):
                shutil.rmtree(library)
    return freed
