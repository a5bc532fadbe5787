"""What this machine is."""

import os
import platform
from pathlib import Path

from shaderloom.core.errors import UnsupportedError

CONTAINER = (
    "Run the command in a Debian container, such as `docker run -it python:3-trixie bash`, "
    "with shaderloom installed there."
)


def architecture() -> str:
    """Debian's name for this machine's architecture."""
    machine = platform.machine().lower()
    return {"x86_64": "amd64", "aarch64": "arm64"}.get(machine, machine)


def glibc_version() -> tuple[int, ...]:
    """Empty where the C library is another."""
    name, version = platform.libc_ver()
    return tuple(map(int, version.split(".")[:2])) if name == "glibc" else ()


def glibc_folder() -> Path:
    """Where this process found its C library."""
    lines = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
    # An upgrade leaves " (deleted)" after the name.
    return next(Path(line.split(maxsplit=5)[5]).parent for line in lines if "/libc.so.6" in line)


def check() -> None:
    if not glibc_version() or architecture() not in ("amd64", "arm64"):
        raise UnsupportedError(
            f"Simulated GPUs need Linux with glibc, on x86-64 or arm64. {CONTAINER}"
        )
