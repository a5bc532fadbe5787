"""Vulkan compute kernels: written once, built for every dtype and storage, and tested."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shaderloom.core.errors import (
    ArgumentError,
    BuildError,
    CheckError,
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
from shaderloom.registry import Kernel, Registry

if TYPE_CHECKING:
    from shaderloom import ops
    from shaderloom.bench.calls import benchmark
    from shaderloom.eager import Device, Tensor
    from shaderloom.graph.program import Program
    from shaderloom.graph.recorder import Graph
    from shaderloom.library import load
    from shaderloom.ops.planning.operator import operator

__all__ = [
    "ArgumentError",
    "BuildError",
    "CheckError",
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
    "benchmark",
    "load",
    "operator",
    "ops",
]

# Building and lookup need neither NumPy nor Vulkan, so these are imported when first used.
_HOMES = {
    "Device": "eager",
    "Graph": "graph.recorder",
    "Program": "graph.program",
    "Tensor": "eager",
    "benchmark": "bench.calls",
    "load": "library",
    "operator": "ops.planning.operator",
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
