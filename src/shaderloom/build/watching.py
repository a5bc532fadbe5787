"""Noticing that a project has been saved.

It compares contents a few times a second. That works on every file system, and with editors that
save by renaming.
"""

import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from shaderloom.build.cache import key_of
from shaderloom.build.sources import Sources
from shaderloom.core.errors import Error

_INTERVAL_SECONDS = 0.2


def changes(root: Path, others: Sequence[Path] = ()) -> Iterator[None]:
    """Yield at once, and then whenever the project or the other files have changed and settled."""
    built = previous = _state(root, others)
    yield
    while True:
        time.sleep(_INTERVAL_SECONDS)
        state = _state(root, others)
        if state != previous:
            # The build may have read this state, even if the next one undoes it.
            built, previous = "", state
        elif state != built:
            built = state
            yield


def _state(root: Path, others: Sequence[Path]) -> str:
    try:
        return key_of(Sources(root).key, *(path.read_bytes() for path in others))
    except (Error, OSError) as error:
        return str(error)
