"""The devices and the graphs in use, which serve a call that has no tensor."""

import threading
import weakref
from collections.abc import Iterator
from typing import Any


class _Entered(threading.local):
    """This thread's `with` blocks, innermost last."""

    def __init__(self) -> None:
        self.devices: list[weakref.ref[Any]] = []
        self.recorders: list[Any] = []
        """Graphs, and the plans that operators are filling."""


entered = _Entered()
_opened: list[weakref.ref[Any]] = []


def note_opened(device: Any) -> None:
    _opened[:] = [each for each in _opened if not getattr(each(), "closed", True)]
    _opened.append(weakref.ref(device))


def devices() -> Iterator[Any]:
    """The open devices: those of this thread's `with` blocks, then the others, latest first."""
    found = (reference() for reference in reversed((*_opened, *entered.devices)))
    return (device for device in found if device is not None and not device.closed)


def executor() -> Any:
    return entered.recorders[-1] if entered.recorders else next(devices(), None)
