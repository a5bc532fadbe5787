"""Tensor specs: all that an operator may know of a tensor, without its memory."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import DType
from shaderloom.core.errors import ArgumentError, UnsupportedError, did_you_mean
from shaderloom.core.formats import ImageFormat

Shape = tuple[int, ...]
Extent = tuple[int, int, int]

STORAGES = ("buffer", "texture", "texture2d")
MAX_RANK = 8
MAX_ELEMENTS = 2**31 - 1
"""Shaders index with 32 bits."""


class TensorSpec(NamedTuple):
    """A strided view of flat memory. A texture holds that memory four elements to a texel."""

    shape: Shape
    dtype: DType
    physical: DType
    storage: str
    strides: Shape
    """In elements, like `offset`."""
    offset: int = 0

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def nbytes(self) -> int:
        """What its elements take on the device."""
        return self.size * self.physical.itemsize

    def at(self, sizes: Callable[[Any], Any]) -> "TensorSpec":
        """The spec with a value for each of its symbolic sizes."""
        shape, dtype, physical, storage, strides, offset = self
        return TensorSpec(sizes(shape), dtype, physical, storage, sizes(strides), sizes(offset))

    @property
    def is_contiguous(self) -> bool:
        """Whether the elements follow each other in row-major order, from `offset` on."""
        expected = 1
        for length, stride in zip(reversed(self.shape), reversed(self.strides), strict=True):
            if stride != expected and length != 1:
                return 0 in self.shape
            expected *= length
        return True

    @property
    def is_dense(self) -> bool:
        """Whether element `i` in row-major order is element `i` of the memory."""
        return self.offset == 0 and self.is_contiguous


class Described:
    """What a tensor, real or planned, tells from its spec."""

    __slots__ = ()
    spec: TensorSpec

    @property
    def shape(self) -> Shape:
        return self.spec.shape

    @property
    def dtype(self) -> DType:
        return self.spec.dtype

    @property
    def storage(self) -> str:
        return self.spec.storage

    @property
    def ndim(self) -> int:
        return self.spec.ndim

    @property
    def size(self) -> int:
        return self.spec.size


def contiguous_strides(shape: Sequence[int]) -> Shape:
    strides = [1] * len(shape)
    for dim in range(len(shape) - 2, -1, -1):
        strides[dim] = strides[dim + 1] * max(shape[dim + 1], 1)
    return tuple(strides)


def dense_spec(shape: Shape, dtype: DType, storage: str, device: Capabilities) -> TensorSpec:
    """Describe a new tensor. One that is beyond the texture limits goes to a buffer."""
    if storage not in STORAGES:
        raise ArgumentError(
            f"'{storage}' is not a storage.{did_you_mean(storage, STORAGES)} "
            f"The storages are {', '.join(STORAGES)}."
        )
    if any(length < 0 for length in shape):
        raise ArgumentError(f"The shape {shape} has a negative size.")
    if len(shape) > MAX_RANK:
        raise UnsupportedError(f"The shape {shape} has more than {MAX_RANK} dimensions.")
    if math.prod(shape) > MAX_ELEMENTS:
        raise UnsupportedError(f"The shape {shape} has more than {MAX_ELEMENTS} elements.")
    physical = device.physical_dtype(dtype)
    if storage != "buffer" and texture_extent(shape, physical, storage, device) is None:
        storage = "buffer"
    return TensorSpec(shape, dtype, physical, storage, contiguous_strides(shape))


def image_spec(
    shape: Shape, image_format: ImageFormat, storage: str, device: Capabilities
) -> TensorSpec:
    """Describe an image whose extent is its shape, from the depth or the height on."""
    if storage not in STORAGES[1:]:
        raise ArgumentError(f"An image's storage is texture2d or texture, not '{storage}'.")
    names = ["depth", "height", "width"][storage == "texture2d" :]
    sizes, channels = shape[: len(names)], image_format.channels
    if len(sizes) < len(names) or (shape[len(names) :] or (1,)) != (channels,):
        wanted = ", ".join(names + [str(channels)] * (channels > 1))
        raise ArgumentError(
            f"A {len(names)}D image of {image_format} has the shape ({wanted}), not {shape}."
        )
    if min(sizes) < 1:
        raise ArgumentError(f"An image has at least one texel, and the shape is {shape}.")
    limit = f"maxImageDimension{len(names)}D"
    if max(sizes) > device.limits[limit]:
        raise UnsupportedError(
            f"The extent {sizes[::-1]} is beyond the device's {limit}, {device.limits[limit]}."
        )
    return TensorSpec(shape, image_format.element, image_format, storage, contiguous_strides(shape))


def texture_extent(
    shape: Shape, physical: DType, storage: str, device: Capabilities
) -> Extent | None:
    """Return the width, height and depth of a texture for `shape`, if the device allows one.

    Texels are numbered row by row. Where the last dimension is whole texels and the limits allow,
    the extent follows the shape; otherwise the texels are folded into any extent that holds them.
    """
    flat = storage == "texture2d"
    if isinstance(physical, ImageFormat):
        return (shape[1], shape[0], 1) if flat else (shape[2], shape[1], shape[0])
    limit: int = device.limits["maxImageDimension2D" if flat else "maxImageDimension3D"]
    split = 2 if physical.itemsize == 8 else 1
    size = math.prod(shape)
    texels = max(ceil_div(size, 4), 1) * split

    if size and shape and shape[-1] % 4 == 0:
        width = shape[-1] // 4 * split
        rows = texels // width
        height = rows if flat or len(shape) < 2 else shape[-2]
        if max(width, height, rows // height) <= limit:
            return width, height, rows // height

    depth = ceil_div(texels, limit * limit)
    if depth > (1 if flat else limit):
        return None
    height = ceil_div(texels, limit * depth)
    return ceil_div(texels, height * depth), height, depth


def ceil_div(numerator: int, denominator: int) -> int:
    return (numerator + denominator - 1) // denominator
