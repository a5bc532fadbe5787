"""What a kernel's reflected interface says about the tensors and the values that it takes."""

from collections.abc import Mapping
from typing import Any

from shaderloom.core.dtypes import DTYPES, DType, find_dtype
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.formats import FORMATS
from shaderloom.registry.interface import Binding, Member, Reach
from shaderloom.registry.kernel import Kernel

FAULT_BINDING = "sl_fault"
FIRST_GROUP = "first_group"
"""The runtime fills these two."""
NO_ADDRESSES = (
    "uses buffer device addresses, which launch blocks and graphs do not pass. "
    "Run it with Device.dispatch, or with Device.prepare and a recording."
)

_PLAIN_DTYPES = (
    *("float32", "int32", "uint32", "float16", "int64"),
    *("int16", "uint16", "int8", "uint8"),
)


def tensor_bindings(kernel: Kernel) -> list[Binding]:
    return [
        binding
        for binding in kernel.interface.bindings
        if binding.kind != "uniform_buffer"
        and FAULT_BINDING not in (binding.name, *binding.aliases)
    ]


def scalar_members(kernel: Kernel) -> list[Member]:
    """The push constants, and the members of uniform blocks."""
    interface = kernel.interface
    members = [*interface.push_constants, *(m for b in interface.bindings for m in b.members)]
    return [member for member in members if member.name != FIRST_GROUP]


def reach_of(kernel: Kernel) -> Reach | None:
    """What it reaches by address. A library of manifest version 1 does not say, so it is all."""
    is_unknown = "bufferDeviceAddress" in kernel.needs.features and not has_layouts(kernel)
    return "writes_any" if is_unknown else kernel.interface.reach


def has_layouts(kernel: Kernel) -> bool:
    return getattr(kernel.library, "version", None) != 1


def written_names(kernel: Kernel) -> list[str]:
    return [binding.name for binding in tensor_bindings(kernel) if binding.writes]


def by_own_names(kernel: Kernel, arguments: Mapping[str, Any], tensor: type) -> dict[str, Any]:
    """Spell each tensor by its binding's own name, and refuse a dispatch that lacks one."""
    if not isinstance(kernel, Kernel):
        raise ArgumentError(f"{kernel!r} is not a kernel. Get one from registry.lookup().")
    if reach_of(kernel):
        raise UnsupportedError(f"{kernel.name} {NO_ADDRESSES}")
    named, needed = dict(arguments), tensor_bindings(kernel)
    for binding in kernel.interface.bindings:
        names = (binding.name, *binding.aliases)
        if given := next((name for name in names if isinstance(named.get(name), tensor)), None):
            named[binding.name] = named.pop(given)
        elif binding in needed:
            raise ArgumentError(f"'{binding.name}' of {kernel.name} takes a tensor of the graph.")
    return named


def storage_of(binding: Binding) -> str:
    return {0: "buffer", 2: "texture2d"}.get(binding.dimensions, "texture")


def declared_dtype(kernel: Kernel, binding: Binding) -> DType:
    """The physical dtype of a binding. Where GLSL is ambiguous, the variant's axes decide."""
    own = (kernel.axes.get(f"{binding.name}_dtype"), kernel.axes.get("dtype"))
    values = (*own, *kernel.axes.values(), *kernel.parameters.values())
    named = [dtype for value in values if isinstance(value, str) and (dtype := find_dtype(value))]
    for dtype in (*named, *map(DTYPES.__getitem__, _PLAIN_DTYPES)):
        if holds(binding, dtype):
            return dtype
    declared = binding.image_format or " and ".join(binding.scalars)
    if declared in FORMATS and kernel.launch:
        return FORMATS[declared].element
    hint = " Give its family a `launch` block, which takes images." * (declared in FORMATS)
    raise ArgumentError(
        f"No dtype fits '{binding.name}', which the shader declares as {declared}.{hint}"
    )


def holds(binding: Binding, dtype: DType) -> bool:
    """Whether memory of a physical dtype can be bound."""
    if binding.image_format:
        return dtype.image_format == binding.image_format
    scalars = {*binding.scalars} or {member.scalar for member in binding.members}
    if binding.dimensions:
        return FORMATS[dtype.image_format].sampled in scalars
    # The macros reach bytes through the words that hold them.
    in_words = dtype.itemsize == 1 and scalars == {"uint32"}
    # A list of addresses becomes int64.
    as_addresses = dtype.name == "int64" and "uint64" in scalars
    is_declared = dtype.scalar in scalars or dtype.name in scalars
    return not scalars or is_declared or in_words or as_addresses
