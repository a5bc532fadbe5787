"""Vulkan compute kernels: written once, built for every dtype and storage, and tested."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from shaderloom.core.errors import (
    ArgumentError,
    BuildError,
    DeviceError,
    DeviceLostError,
    DivisionByZeroError,
    Error,
    IndexOutOfRangeError,
    KernelLookupError,
    LibraryError,
    OutOfMemoryError,
    SourceError,
    UnsupportedError,
)
from shaderloom.registry import Kernel, Registry, set_standard_locator
from shaderloom.registry.rebuilding import rebuilders

if TYPE_CHECKING:
    from shaderloom import ops
    from shaderloom.eager import Device, Tensor
    from shaderloom.graph.program import Program
    from shaderloom.graph.recorder import Graph

__all__ = [
    "ArgumentError",
    "BuildError",
    "Device",
    "DeviceError",
    "DeviceLostError",
    "DivisionByZeroError",
    "Error",
    "Graph",
    "IndexOutOfRangeError",
    "Kernel",
    "KernelLookupError",
    "LibraryError",
    "OutOfMemoryError",
    "Program",
    "Registry",
    "SourceError",
    "Tensor",
    "UnsupportedError",
    "ops",
]

# Building and lookup need neither NumPy nor Vulkan, so these are imported when first used.
_HOMES = {
    "Device": "eager",
    "Graph": "graph.recorder",
    "Program": "graph.program",
    "Tensor": "eager",
}


def __getattr__(name: str) -> Any:
    if name == "ops":
        return import_module("shaderloom.ops")
    if name not in _HOMES:
        raise AttributeError(f"module 'shaderloom' has no attribute {name!r}")
    globals()[name] = getattr(import_module(f"shaderloom.{_HOMES[name]}"), name)
    return globals()[name]


def __dir__() -> list[str]:
    return __all__


def _locate_standard() -> Path:
    from shaderloom.standard import locate

    return locate()


def _rebuild_standard(name: str, variables: Mapping[str, str]) -> Kernel:
    from shaderloom.build.rebuilding import rebuild_standard_variant

    return rebuild_standard_variant(name, variables)


set_standard_locator(_locate_standard)
rebuilders.append(_rebuild_standard)
