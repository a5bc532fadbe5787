"""Noticing that a project has been saved.

It compares contents a few times a second. That works on every file system, and with editors that
save by renaming.
"""

import functools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from shaderloom.build.cache import key_of
from shaderloom.build.plain import read_shader_files
from shaderloom.build.shipping import WINNERS_FILE
from shaderloom.build.sources import Sources
from shaderloom.core.errors import Error
from shaderloom.variants import Variant
from shaderloom.variants.project import parse_project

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
        sources = Sources(root)
        read_shader_files(
            sources.named, _variants(root, tuple(sources.variant_files[root].items()))
        )
        sources.named.read(WINNERS_FILE)
        named = repr(sources.named.digests)
        return key_of(sources.key, named, *(path.read_bytes() for path in others))
    except (Error, OSError) as error:
        return str(error)


@functools.lru_cache(maxsize=1)
def _variants(root: Path, files: tuple[tuple[str, bytes], ...]) -> list[Variant]:
    """One for each shader file."""
    try:
        variants = parse_project(root, dict(files)).variants
    except Error:
        return []
    return list({each.shader_file: each for each in variants}.values())
