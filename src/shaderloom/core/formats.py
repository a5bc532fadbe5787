"""The formats that GLSL can declare for a storage image."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any

from shaderloom.core.dtypes import DTYPES, DType
from shaderloom.core.errors import ArgumentError, did_you_mean

if TYPE_CHECKING:
    import numpy as np

SPIRV_FORMATS = (
    *(None, "rgba32f", "rgba16f", "r32f", "rgba8", "rgba8_snorm", "rg32f", "rg16f"),
    *("r11f_g11f_b10f", "r16f", "rgba16", "rgb10_a2", "rg16", "rg8", "r16", "r8", "rgba16_snorm"),
    *("rg16_snorm", "rg8_snorm", "r16_snorm", "r8_snorm", "rgba32i", "rgba16i", "rgba8i", "r32i"),
    *("rg32i", "rg16i", "rg8i", "r16i", "r8i", "rgba32ui", "rgba16ui", "rgba8ui", "r32ui"),
    *("rgb10_a2ui", "rg32ui", "rg16ui", "rg8ui", "r16ui", "r8ui", "r64ui", "r64i"),
)
"""By their numbers in SPIR-V."""

# By the suffix in GLSL: Vulkan's suffix, the kind of a channel in memory, and what a shader sees.
_NUMERIC = {
    "": ("UNORM", "uint", "float32"),
    "_snorm": ("SNORM", "int", "float32"),
    "f": ("SFLOAT", "float", "float32"),
    "i": ("SINT", "int", "int32"),
    "ui": ("UINT", "uint", "uint32"),
}
_PACKED = {
    "r11f_g11f_b10f": ("B10G11R11_UFLOAT_PACK32", "float32"),
    "rgb10_a2": ("A2B10G10R10_UNORM_PACK32", "float32"),
    "rgb10_a2ui": ("A2B10G10R10_UINT_PACK32", "uint32"),
}
_ALWAYS_THERE = re.compile(r"rgba8.*|rgba16(f|i|ui)|(r|rgba)32.*")


class ImageFormat(DType):
    """The physical dtype of an image whose extent and format are the user's."""

    element: DType
    """The dtype of a channel on the host. A packed texel is one uint32."""
    channels: int
    sampled: str
    """The scalar type that a shader reads and writes."""
    vulkan: str
    """Its `VkFormat`."""

    @property
    def texel_bytes(self) -> int:
        return self.channels * self.itemsize

    @property
    def is_normalized(self) -> bool:
        return self.vulkan.endswith("NORM")

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        return self.element.numpy

    def __reduce__(self) -> tuple[Any, ...]:
        return as_format, (self.name,)


def _define(name: str) -> ImageFormat | None:
    if name in _PACKED:
        (vulkan, sampled), channels, element = _PACKED[name], 1, DTYPES["uint32"]
    elif parts := re.fullmatch(r"(r|rg|rgba)(8|16|32)(.*)", name):
        letters, bits, suffix = parts.groups()
        numeric, kind, sampled = _NUMERIC[suffix]
        vulkan = "".join(letter + bits for letter in letters.upper()) + f"_{numeric}"
        channels, element = len(letters), DTYPES[kind + bits]
    else:
        return None
    made = ImageFormat(name)
    made.element, made.channels, made.sampled = element, channels, sampled
    made.kind, made.itemsize, made.scalar = element.kind, element.itemsize, element.scalar
    made.image_format, made.vulkan = name, f"VK_FORMAT_{vulkan}"
    made.features = () if _ALWAYS_THERE.fullmatch(name) else ("shaderStorageImageExtendedFormats",)
    return made


FORMATS = {name: made for name in SPIRV_FORMATS if name and (made := _define(name))}


def as_format(name: object) -> ImageFormat:
    if found := FORMATS.get(str(name).lower()):
        return found
    raise ArgumentError(
        f"'{name}' is not a supported image format.{did_you_mean(name, FORMATS)} "
        f"The formats are GLSL's: {', '.join(FORMATS)}."
    )
