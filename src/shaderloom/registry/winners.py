"""What `shaderloom tune` found: one file in the cache for each device and driver."""

import hashlib
import json
import warnings
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from shaderloom.core.cache import cache_root
from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import Error
from shaderloom.core.files import write_atomically

FORMAT = "shaderloom-tuning"
VERSION = 1
# Each edit of a kernel leaves its rankings behind, so the oldest are dropped.
_MAX_RANKINGS = 4096

Key = tuple[str, str]
"""A module's digest, and the name of one of its variants."""


class Ranking(NamedTuple):
    """The outcome among variants of one module that differ only in tunable constants."""

    module: str
    best_first: tuple[str, ...]
    rejected: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return *self.best_first, *self.rejected

    @property
    def keys(self) -> list[Key]:
        return [(self.module, name) for name in self.names]


Winners = Mapping[str, Sequence[Ranking]]
"""Those that a library ships, by the name of the device."""


def path_for(device: Capabilities) -> Path:
    identity = json.dumps(
        [device.name, device.driver, *(each.name for each in device.like)]
    ).encode()
    return cache_root() / "tuning" / f"{hashlib.sha256(identity).hexdigest()[:16]}.json"


def preferences(device: Capabilities) -> Mapping[Key, Sequence[str]]:
    """For each variant that was tuned, the right ones among it and its candidates, best first."""
    return by_variant(_read(device))


def by_variant(rankings: Iterable[Ranking]) -> Mapping[Key, Sequence[str]]:
    return {key: ranking.best_first for ranking in rankings for key in ranking.keys}


def replace(device: Capabilities, stale: Iterable[Key], fresh: Sequence[Ranking] = ()) -> None:
    """Drop the rankings that name a `stale` variant, and add the `fresh` ones."""
    from filelock import FileLock

    path, dropped = path_for(device), set(stale)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            kept = [ranking for ranking in _read(device) if dropped.isdisjoint(ranking.keys)]
            document = {
                "format": FORMAT,
                "version": VERSION,
                "device": device.name,
                "driver": device.driver,
                "rankings": [each._asdict() for each in [*kept, *fresh][-_MAX_RANKINGS:]],
            }
            write_atomically(path, json.dumps(document, indent=2).encode() + b"\n")
    except OSError as error:
        raise Error(
            f"{path} cannot be written: {error.strerror}. Set SHADERLOOM_CACHE to another folder."
        ) from error


def _read(device: Capabilities) -> list[Ranking]:
    path = path_for(device)
    try:
        document = json.loads(path.read_bytes())
        if document["format"] != FORMAT:
            problem = "is not a file of tuning results"
        elif document["version"] != VERSION:
            problem = f"has version {document['version']!r}, and this release reads {VERSION}"
        elif (document["device"], document["driver"]) != (device.name, device.driver):
            problem = "is for another device or driver"
        else:
            return [checked_ranking(**each) for each in document["rankings"]]
    except (FileNotFoundError, NotADirectoryError):
        return []
    except OSError as error:
        problem = f"cannot be read ({error.strerror})"
    except (ValueError, TypeError, LookupError, RecursionError):
        problem = "is damaged"
    warnings.warn(
        f"{path} {problem}, so it is ignored. `shaderloom tune` replaces it.",
        RuntimeWarning,
        stacklevel=1,
    )
    return []


def checked_ranking(module: Any, best_first: Any, rejected: Any) -> Ranking:
    if any(type(text) is not str for text in [module] + best_first + rejected):  # noqa: RUF005
        raise TypeError
    return Ranking(module, tuple(best_first), tuple(rejected))
