"""A tensor: a spec, and the device memory that it views."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shaderloom.core.dtypes import DType, uint8
from shaderloom.core.errors import ArgumentError
from shaderloom.core.formats import ImageFormat
from shaderloom.core.specs import Described, Extent, TensorSpec
from shaderloom.runtime.host import Array, check_fits, element_span, read_host
from shaderloom.runtime.images import check_texels
from shaderloom.runtime.memory import Image, Memory
from shaderloom.runtime.structs import RawType, as_bytes

if TYPE_CHECKING:
    from shaderloom.runtime.device import Device


class Tensor(Described):
    """An array on a device. `Device.tensor`, `Device.empty` and `Device.image` make one."""

    __slots__ = ("__weakref__", "device", "memory", "spec")

    def __init__(self, device: Device, spec: TensorSpec, memory: Memory) -> None:
        self.device, self.spec, self.memory = device, spec, memory

    @property
    def physical_dtype(self) -> DType:
        """The dtype in memory, which is wider where the device cannot hold `dtype`."""
        return self.spec.physical

    @property
    def nbytes(self) -> int:
        """What its elements take on the device."""
        return self.spec.nbytes

    @property
    def extent(self) -> Extent | None:
        """A texture's width, height and depth in texels. None for a buffer."""
        return self.memory.extent

    @property
    def format(self) -> str | None:
        """A texture's format, as GLSL spells it. None for a buffer."""
        return self.memory.format if isinstance(self.memory, Image) else None

    @property
    def address(self) -> int:
        """The buffer device address of its first element. Keep the tensor while that is in use."""
        return self.memory.address + self.spec.offset * self.spec.physical.itemsize

    def with_spec(self, spec: TensorSpec) -> Self:
        """Return another view of the same memory."""
        memory = self.memory
        if spec.storage != memory.storage or (
            isinstance(memory, Image) and spec.physical.image_format != memory.format
        ):
            raise ArgumentError(
                f"A {self.storage} of {self.physical_dtype} cannot be viewed as "
                f"a {spec.storage} of {spec.physical}."
            )
        if 0 not in spec.shape:
            first, stop = element_span(spec.shape, spec.strides, spec.offset)
            if first < 0 or stop * spec.physical.itemsize > memory.nbytes:
                raise ArgumentError(
                    f"A view of elements {first} to {stop - 1} leaves its memory, "
                    f"which has {memory.nbytes // spec.physical.itemsize}."
                )
        return type(self)(self.device, spec, memory)

    def write(self, data: Any) -> None:
        """Replace the elements with host data of the same shape, converted to `dtype`."""
        spec, dtype = self.spec, self.spec.physical
        array = dtype.read(data) if isinstance(dtype, RawType) else read_host(data)[0]
        if array.shape != spec.shape:
            raise ArgumentError(f"The tensor has shape {spec.shape}, and the data {array.shape}.")
        # Part of a texel cannot be written.
        if not spec.is_contiguous or (
            spec.storage != "buffer" and self.nbytes < self.memory.nbytes
        ):
            raise ArgumentError("Only a contiguous buffer or a whole texture can be written.")
        if isinstance(dtype, RawType):
            array, spec = as_bytes(array), _of_bytes(spec)
        elif isinstance(dtype, ImageFormat):
            check_texels(array, dtype)
        check_fits(array, spec.dtype, spec.physical)
        self.device._engine.upload(array, spec, self.memory)

    def numpy(self) -> Array:
        """Wait for the device, and return a contiguous copy in `dtype`."""
        spec = self.spec
        first, stop = element_span(spec.shape, spec.strides, spec.offset) if spec.size else (0, 0)
        if spec.storage != "buffer":
            first -= first % 4
        download = self.device._engine.download
        if isinstance(spec.dtype, RawType):
            width = spec.dtype.itemsize
            flat = download(_of_bytes(spec), self.memory, first * width, stop * width)
            flat = flat.view(spec.dtype.numpy)
        else:
            flat = download(spec, self.memory, first, stop)
        if not spec.size or (first == spec.offset and spec.is_contiguous):
            return flat.reshape(spec.shape)
        strides = [stride * flat.itemsize for stride in spec.strides]
        start = (spec.offset - first) * flat.itemsize
        return np.ndarray(spec.shape, flat.dtype, flat.view(np.uint8).data, start, strides).copy()

    def item(self) -> Any:
        if self.size != 1:
            raise ArgumentError(f"item() needs one element, and the shape is {self.shape}.")
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ArgumentError("A tensor reaches the host only as a copy.")
        return self.numpy() if dtype is None else self.numpy().astype(dtype, copy=False)

    def __repr__(self) -> str:
        held = f" held as {self.physical_dtype}" if self.physical_dtype is not self.dtype else ""
        return f"<Tensor {self.shape} of {self.dtype}{held} in a {self.storage}>"


def _of_bytes(spec: TensorSpec) -> TensorSpec:
    """Structs move as bytes, since one may be larger than a chunk of a transfer."""
    offset = spec.offset * spec.physical.itemsize
    return TensorSpec((spec.nbytes,), uint8, uint8, "buffer", (1,), offset)
