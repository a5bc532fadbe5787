"""Threads for work that is only faster with them."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


class Workers(ThreadPoolExecutor):
    """Where Python refuses a pool, as once the main thread has ended, the caller does the work."""

    def submit(self, fn: Callable[..., Result], /, *args: Any, **kwargs: Any) -> Future[Result]:
        try:
            return super().submit(fn, *args, **kwargs)
        except RuntimeError:
            done: Future[Result] = Future()
        done.set_result(fn(*args, **kwargs))
        return done
