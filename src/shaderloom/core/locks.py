"""Locks that a forked child can take, though a thread of its parent held them at the fork."""

import os
import threading
import weakref
from _thread import RLock

_locks: set[weakref.ref[RLock]] = set()


def fork_safe_lock() -> RLock:
    lock = threading.RLock()
    _locks.add(weakref.ref(lock, _locks.discard))
    return lock


def take_over(lock: RLock) -> bool:
    """In a forked child, free a lock from a thread that is gone. Return whether one held it."""
    if lock.acquire(blocking=False):
        lock.release()
        return False
    lock._at_fork_reinit()  # type: ignore[attr-defined]
    return True


def _take_all_over() -> None:
    for reference in list(_locks):
        if lock := reference():
            take_over(lock)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_take_all_over)
