"""Progress bars on stderr, drawn only if it is a terminal."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from shaderloom.core.locks import fork_safe_lock

Report = Callable[[int, int], None]
"""Takes how much is done, and the total."""

_lock = fork_safe_lock()
_display: Any = None
"""Bars that are open at once share it, since a terminal can have only one."""


@contextlib.contextmanager
def progress_bar(title: str) -> Iterator[Report]:
    """The bar pulses until the first report, and is erased at the end."""
    global _display
    if sys.stderr is None or not sys.stderr.isatty():
        yield lambda done, total: None
        return
    with _lock:
        display = _display = _display or _new_display()
        task = display.add_task(title, total=None, count="")
        display.start()
    try:
        yield lambda done, total: display.update(
            task, completed=done, total=total, count=f"{done}/{total}"
        )
    finally:
        with _lock:
            display.remove_task(task)
            if not display.tasks:
                _display = None
                display.stop()


def _new_display() -> Any:
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), "{task.fields[count]}", TimeElapsedColumn())
    # rich would send what is printed meanwhile to stderr, and so take it out of a pipe.
    redirects = sys.stdout is not None and sys.stdout.isatty()
    return Progress(
        *columns, console=Console(stderr=True), transient=True, redirect_stdout=redirects
    )
