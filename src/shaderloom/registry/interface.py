"""A module's interface, as reflected from its SPIR-V.

Scalar types are named like dtypes: `float16`, `float32`, `float64`, `int8` to `int64`,
`uint8` to `uint64`, and `bool` (specialization constants only: in a block it is `uint32`).
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any, Literal

BindingKind = Literal["storage_buffer", "uniform_buffer", "storage_image", "sampler"]
DESCRIPTOR_TYPES = {"sampler": 1, "storage_image": 3, "uniform_buffer": 6, "storage_buffer": 7}
"""The VkDescriptorType of each kind."""
Reach = Literal["arguments", "reads_any", "writes_any"]


@dataclass(frozen=True)
class Member:
    """A value in a block. Structs are flattened, as `box.size`, except in `Binding.layouts`."""

    name: str
    scalar: str
    offset: int
    shape: tuple[int, ...] = ()
    """Array lengths, then a matrix's columns, then a vector's components. Unsized is 0."""
    strides: tuple[int, ...] = ()
    """In bytes, one for each entry of `shape`."""
    fields: tuple[Member, ...] = ()
    """Those of a struct, whose `scalar` is empty. Their offsets count from the struct's."""
    referent: Binding | None = None
    """The block that a `buffer_reference` among the push constants or uniforms refers to."""

    @property
    def end(self) -> int:
        """One past its last byte, where it is not unsized."""
        last = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        if not self.scalar:
            return self.offset + last + max((field.end for field in self.fields), default=0)
        return self.offset + last + int(self.scalar.lstrip(ascii_lowercase)) // 8


@dataclass(frozen=True)
class Binding:
    """One descriptor. Several declarations may view the same buffer; they make one binding."""

    name: str
    """The instance name; else the only member's name; else the block's. `out_` is `out`."""
    set: int
    binding: int
    kind: BindingKind
    reads: bool
    writes: bool
    aliases: tuple[str, ...] = ()
    """Its other names in the GLSL, which a dispatch also accepts."""
    scalars: tuple[str, ...] = ()
    """The scalar types in a storage buffer, or an image's sampled type."""
    stride: int = 0
    """The widest element of a storage buffer's unsized array, in bytes."""
    size: int = 0
    """The bytes of a block, not counting an unsized array."""
    members: tuple[Member, ...] = ()
    """The values of a uniform block."""
    measured: bool = False
    """Whether the shader calls `length()` on the buffer's unsized array."""
    dimensions: int = 0
    """2 or 3 for an image."""
    image_format: str | None = None
    """A storage image's GLSL format, such as `rgba16f`, where it declares one."""
    layouts: tuple[tuple[Member, ...], ...] = ()
    """The members of each declaration that has a struct or several members, and of uniforms."""


@dataclass(frozen=True)
class SpecializationConstant:
    name: str
    id: int
    scalar: str
    default: bool | int | float


@dataclass(frozen=True)
class Interface:
    bindings: tuple[Binding, ...] = ()
    push_constants: tuple[Member, ...] = ()
    push_bytes: int = 0
    constants: tuple[SpecializationConstant, ...] = ()
    workgroup_size: tuple[int, int, int] = (1, 1, 1)
    """With every specialization constant at its default."""
    workgroup_size_ids: tuple[int | None, int | None, int | None] = (None, None, None)
    """The specialization constant that sets each dimension, where one does."""
    reach: Reach | None = None
    """What it reaches by address: only the references among its push constants; or any memory,
    since it loads or computes addresses."""


def descriptor_counts(bindings: Sequence[Binding]) -> dict[str, Any]:
    """The members of `Needs` that follow from bindings."""
    kinds = [binding.kind for binding in bindings]
    return {
        "storage_buffers": kinds.count("storage_buffer"),
        "uniform_buffers": kinds.count("uniform_buffer"),
        "storage_images": kinds.count("storage_image"),
        "sampled_images": kinds.count("sampler"),
        "descriptor_sets": max((binding.set + 1 for binding in bindings), default=0),
    }
