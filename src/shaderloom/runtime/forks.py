"""Forks. A child has its parent's handles but not the driver's threads, so it leaves them alone."""

import atexit
import ctypes
import os
from typing import Protocol

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import DeviceError

SPAWN = "Start it with multiprocessing's 'spawn' method, and open a device in the child."


class Owner(Protocol):
    @property
    def hardware(self) -> Capabilities: ...

    def retire_finished(self) -> None: ...

    def disown(self, remedy: str) -> bool:
        """Refuse all further use. Return whether the driver was at work."""


owners: dict[object, Owner | None] = {}
"""The device of each Vulkan instance of this process. None while it is being opened."""

_inherited = False
_obstacle = ""


def check_can_open(device: Capabilities | None = None) -> None:
    """Raise where opening an instance, or this device, could hang a forked child."""
    obstacle = _obstacle or (_inherited and device and _driver_obstacle(device))
    if obstacle:
        raise DeviceError(f"This forked process cannot open a device: {obstacle}. {SPAWN}")


def _driver_obstacle(device: Capabilities) -> str:
    if device.traits.survives_fork:
        return ""
    return f"its parent had a device open, and {device.name} is not known to survive that"


def _before_fork() -> None:
    for owner in list(owners.values()):
        if owner:
            owner.retire_finished()


def _in_child() -> None:
    global _inherited, _obstacle
    inherited = list(owners.values())
    owners.clear()
    if inherited:
        atexit.register(_skip_exit_handlers)
    for owner in inherited:
        _inherited = True
        obstacle = _driver_obstacle(owner.hardware) if owner else ""
        if not owner or owner.disown(SPAWN if obstacle else "Open a device in the child."):
            # A thread that is gone may hold one of the driver's own locks.
            obstacle = obstacle or "its parent's device was at work at the fork"
        _obstacle = _obstacle or obstacle


def _skip_exit_handlers() -> None:
    """End the process, once Python has shut down, without C's exit handlers, as `os._exit` does.

    Those of Mesa and of the validation layer wait for the parent's threads, and hang or crash.
    """
    libc = ctypes.CDLL(None)
    # Only glibc has a handler that is given the exit status. The last registered runs first.
    if hasattr(libc, "on_exit"):
        libc.on_exit(libc["_exit"], None)
        libc["__cxa_atexit"](libc.fflush, None, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
