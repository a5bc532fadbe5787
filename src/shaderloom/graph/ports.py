"""Where a recording finds its arguments and leaves its results: on the host, or on the device.

A recording names fixed memory, so tensors pass through a port, and any tensor can use the same one.
"""

from typing import Any, NamedTuple, cast

import numpy as np

from shaderloom.core.errors import UnsupportedError
from shaderloom.core.formats import ImageFormat
from shaderloom.core.specs import TensorSpec
from shaderloom.eager import Device, Tensor
from shaderloom.ops.families.creation import contiguous, to
from shaderloom.runtime import HostMemory, Memory
from shaderloom.runtime.host import Array, check_fits, convert_into, storage_type


class Resident(NamedTuple):
    """Which of a call's tensors are on the device, by their places among its tensors."""

    inputs: tuple[int, ...] = ()
    outputs: tuple[int, ...] = ()


class HostPort:
    """A tensor's elements in mapped memory."""

    def __init__(self, memory: HostMemory, spec: TensorSpec) -> None:
        self._spec, self._logical = spec, spec.dtype.numpy
        self._flat = memory.array.view(storage_type(spec.physical))
        self._array = self._flat.reshape(spec.shape)
        self._as_is = self._array.dtype == self._logical

    def write(self, array: Array) -> None:
        if self._as_is and array.dtype == self._logical:
            self._array[...] = array
        else:
            check_fits(array, self._spec.dtype, self._spec.physical)
            convert_into(self._flat, array, 0, self._spec.dtype)

    def read(self) -> Array:
        if self._as_is:
            return self._array.copy()
        result = np.empty(self._spec.shape, self._logical)
        convert_into(result.reshape(-1), self._flat, 0, self._spec.dtype)
        return result


class DevicePort:
    """A tensor's elements in device memory."""

    def __init__(self, device: Device, memory: Memory, spec: TensorSpec) -> None:
        self._device, self._memory, self._spec = device, memory, spec._replace(storage="buffer")

    def write(self, tensor: Tensor) -> None:
        device, dtype = self._device, self._spec.dtype
        # Before the program runs, so that its states never take in what a failed call left.
        device._engine.raise_faults(tensor.memory)
        dense: Any = _texels(tensor) if isinstance(tensor.spec.physical, ImageFormat) else tensor
        if dense.dtype is not dtype:
            dense = to(dense, dtype)
        if not dense.spec.is_dense:
            dense = contiguous(dense)
        device.copy(dense.memory, self._memory, self._spec.nbytes)

    def read(self) -> Tensor:
        tensor = cast(Tensor, self._device.allocate(self._spec))
        self._device.copy(self._memory, tensor.memory, self._spec.nbytes)
        return tensor


def _texels(image: Tensor) -> Tensor:
    """An image's elements in a buffer, where operators take them."""
    device = image.device
    physical = device.capabilities.physical_dtype(image.dtype)
    if physical.itemsize != image.dtype.itemsize:
        raise UnsupportedError(
            f"A program cannot take an image of {image.format} on {device.name}, "
            f"which holds {image.dtype} as {physical}."
        )
    memory = device.device_memory(image.memory.nbytes)
    device.copy(image.memory, memory)
    return Tensor(device, image.spec._replace(physical=physical, storage="buffer"), memory)
