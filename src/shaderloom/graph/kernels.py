"""Users' own kernels as nodes of a graph."""

from collections.abc import Mapping
from typing import Any

from shaderloom.core.errors import ArgumentError
from shaderloom.registry import Kernel
from shaderloom.registry.bindings import FAULT_BINDING
from shaderloom.registry.interface import Binding


def open_bindings(kernel: Kernel) -> list[Binding]:
    """The bindings that the caller fills."""
    bindings = kernel.interface.bindings
    return [each for each in bindings if FAULT_BINDING not in (each.name, *each.aliases)]


def written_names(kernel: Kernel) -> list[str]:
    return [binding.name for binding in open_bindings(kernel) if binding.writes]


def by_binding_names(kernel: Kernel, arguments: Mapping[str, Any], tensor: type) -> dict[str, Any]:
    """Spell each tensor by its binding's own name, and refuse a dispatch that lacks one."""
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"{kernel!r} is not a kernel. Get one from registry.lookup().")
    named = dict(arguments)
    for binding in open_bindings(kernel):
        names = (binding.name, *binding.aliases)
        if given := next((name for name in names if isinstance(named.get(name), tensor)), None):
            named[binding.name] = named.pop(given)
        elif binding.kind != "uniform_buffer":
            raise ArgumentError(f"'{binding.name}' of {kernel.name} takes a tensor of the graph.")
    return named


def storage_of(binding: Binding) -> str:
    return {2: "texture2d", 3: "texture"}.get(binding.dimensions, "buffer")
