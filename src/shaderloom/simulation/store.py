"""The cache of unpacked bundles. A folder appears by a rename, so one that exists is whole."""

import os
import shutil
import sys
from collections.abc import Callable
from pathlib import Path

from shaderloom.core.cache import cache_root
from shaderloom.core.errors import DeviceError, UnsupportedError
from shaderloom.simulation import apt, host
from shaderloom.simulation.bundles import Bundle


def root() -> Path:
    folder = cache_root() / "gpus"
    if set(":;") & set(str(folder)):
        raise UnsupportedError(
            f"Drivers cannot be loaded from {folder}, since a library path cannot hold ':' or ';'. "
            "Set SHADERLOOM_CACHE to another folder."
        )
    return folder


def made(name: str, make: Callable[[Path, Path], None]) -> Path:
    """Return a folder of the cache. If it is missing, `make` fills it, with a folder to work in."""
    folder = root() / name
    if folder.is_dir():
        return folder
    from filelock import FileLock

    # A killed process leaves its folder, and its apt may still be writing there.
    work = root() / "partial" / os.urandom(4).hex()
    try:
        root().mkdir(parents=True, exist_ok=True)
        with FileLock(root() / "lock"):
            if folder.is_dir():
                return folder
            try:
                (work / name).mkdir(parents=True)
                make(work / name, work)
                (work / name).rename(folder)
            finally:
                shutil.rmtree(work.parent, ignore_errors=True)
    except OSError as error:
        raise DeviceError(
            f"{folder} cannot be made: {error}. SHADERLOOM_CACHE names another cache."
        ) from None
    return folder


def install(bundle: Bundle) -> Path:
    """Return the folder that holds a bundle, which is fetched if need be."""

    def fetch(folder: Path, work: Path) -> None:
        what = f"{bundle.name} ({bundle.architecture}) from Debian {bundle.suite}"
        if missing := [program for program in apt.PROGRAMS if not shutil.which(program)]:
            raise UnsupportedError(
                f"This simulated GPU needs {what}, and there is no {missing[0]} to fetch it. "
                f"{host.CONTAINER} Or run it once on Debian or Ubuntu, and copy the folder `gpus` "
                f"of that machine's shaderloom cache to {root()}."
            )
        print(f"Fetching {what} into {root()}", file=sys.stderr, flush=True)
        try:
            for package in apt.download(bundle, root() / "lists", work):
                apt.run(["dpkg-deb", "--extract", str(package), str(work / "unpacked")])
        except DeviceError as error:
            raise DeviceError(f"Could not fetch {what}.\n{error}") from None
        for member in bundle.members:
            (folder / member).parent.mkdir(parents=True, exist_ok=True)
            (work / "unpacked" / member).rename(folder / member)

    return made(bundle.folder_name, fetch)
