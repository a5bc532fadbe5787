"""The devices and the graphs in use, which serve a call that has no tensor."""

import threading
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from shaderloom.core.locks import fork_safe_lock


class _Entered(threading.local):
    """This thread's `with` blocks, innermost last."""

    def __init__(self) -> None:
        self.devices: list[weakref.ref[Any]] = []
        self.recorders: list[Any] = []
        """Graphs, and the plans that operators are filling."""


entered = _Entered()
_opened: list[weakref.ref[Any]] = []
_opening = fork_safe_lock()


def note_opened(device: Any) -> None:
    with _opening:
        _opened[:] = [each for each in _opened if not getattr(each(), "closed", True)]
        _opened.append(weakref.ref(device))


def devices() -> Iterator[Any]:
    """The open devices: those of this thread's `with` blocks, then the others, latest first."""
    found = (reference() for reference in reversed((*_opened, *entered.devices)))
    return (device for device in found if device is not None and not device.closed)


def recording_into(recorder: Any, call: Callable[[], Any]) -> Any:
    """Make a call during which `recorder` serves the operators that have no tensor."""
    recorders = entered.recorders
    depth = len(recorders)
    # Twice, since Ctrl-C may come just before either.
    try:
        recorders.append(recorder)
        result = call()
        del recorders[depth:]
    finally:
        del recorders[depth:]
    return result


def executor() -> Any:
    return entered.recorders[-1] if entered.recorders else next(devices(), None)
