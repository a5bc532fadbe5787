"""Noticing that a project has been saved.

It compares contents a few times a second. That works on every file system, and with editors that
save by renaming.
"""

import contextlib
import functools
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from shaderloom.build.cache import key_of
from shaderloom.build.plain import FileSearch
from shaderloom.build.shipping import WINNERS_FILE
from shaderloom.build.sources import Sources
from shaderloom.core.errors import Error
from shaderloom.variants.model import ShaderFile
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
        for shader_file in _shader_files(root, tuple(sources.variant_files[root].items())):
            # The names that a failed search tried are watched too.
            with contextlib.suppress(Error):
                search = FileSearch(sources.named, shader_file)
                main = search.main()
                if not shader_file.is_spirv:
                    search.texts(main)
        sources.named.read(WINNERS_FILE)
        named = repr(sources.named.digests)
        return key_of(sources.key, named, *(path.read_bytes() for path in others))
    except (Error, OSError) as error:
        return str(error)


@functools.lru_cache(maxsize=1)
def _shader_files(root: Path, files: tuple[tuple[str, bytes], ...]) -> list[ShaderFile]:
    try:
        variants = parse_project(root, dict(files)).variants
    except Error:
        return []
    return list(dict.fromkeys(each.shader_file for each in variants if each.shader_file))
