"""Keeps Python's cycle collector from walking objects that are all still in use."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def collector_paused() -> Iterator[None]:
    was_collecting = gc.isenabled()
    try:
        if was_collecting:
            gc.disable()
        yield
    finally:
        if was_collecting:
            gc.enable()
