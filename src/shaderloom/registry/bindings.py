"""What a kernel's reflected interface says about the tensors and the values that it takes."""

from shaderloom.core.dtypes import DTYPES, DType, find_dtype
from shaderloom.core.errors import ArgumentError
from shaderloom.registry.interface import Binding, Member
from shaderloom.registry.kernel import Kernel

FAULT_BINDING = "sl_fault"
FIRST_GROUP = "first_group"
"""The runtime fills these two."""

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
    raise ArgumentError(f"No dtype fits '{binding.name}', which the shader declares as {declared}.")


def holds(binding: Binding, dtype: DType) -> bool:
    """Whether memory of a physical dtype can be bound."""
    if binding.image_format:
        return dtype.image_format == binding.image_format
    scalars = {*binding.scalars} or {member.scalar for member in binding.members}
    if binding.dimensions:
        suffix = dtype.image_format.lstrip("rgba0123456789")
        return {"f": "float32", "i": "int32", "ui": "uint32"}[suffix] in scalars
    # The macros reach bytes through the words that hold them.
    in_words = dtype.itemsize == 1 and scalars == {"uint32"}
    return not scalars or dtype.scalar in scalars or dtype.name in scalars or in_words
