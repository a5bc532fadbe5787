"""What a kernel binds: a range of a buffer, or an image."""

from __future__ import annotations

import struct
import weakref
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.specs import Extent
from shaderloom.runtime.api import CData
from shaderloom.runtime.context import Context
from shaderloom.runtime.heaps import ALIGNMENT, Block
from shaderloom.runtime.host import foreign_array
from shaderloom.runtime.ranges import Span

PADDING = 64
"""Buffers end on a multiple of this, so a vector access to the last elements is safe."""

DESCRIPTOR_BYTES = 24
_buffer_info = struct.Struct("=QQQ").pack
_image_info = struct.Struct("=QQI4x").pack
_LAYOUT_GENERAL = 1


class Allocation:
    """What a memory and its windows share. Their range is released when it is dropped."""

    faults: tuple[Any, ...] = ()
    """Those of the calls that its contents came from."""


class Fit(NamedTuple):
    """All that decides how a binding takes a memory. Alike bindings share one object."""

    context: Context
    storage: str
    head: int
    stride: int
    """A buffer's range is `head` bytes, and then whole elements of this size."""
    least: int
    """The range of an empty buffer, as Vulkan has no empty range."""
    largest: int
    clips: bool = False
    """Whether a buffer beyond `largest` is bound in part, rather than refused."""


class Memory:
    """Memory of a device. It is released when the last reference goes and the device is done."""

    __slots__ = ("allocation", "context", "descriptor", "fit", "nbytes", "span")

    context: Context
    nbytes: int
    span: Span
    """Its addresses, for finding hazards."""
    fit: Fit | None
    descriptor: bytes
    """The `VkDescriptorBufferInfo` or `VkDescriptorImageInfo` that binds it by `fit`."""
    allocation: Allocation

    storage = "buffer"
    extent: Extent | None = None
    is_window = False

    @property
    def address(self) -> int:
        """Its buffer device address, which is valid for as long as it lives."""
        raise ArgumentError("Only a buffer has an address, and this is a texture.")

    def window(self, offset_bytes: int, size_bytes: int) -> Buffer:
        """Return a part of a buffer, which binds and copies like a whole one."""
        raise ArgumentError("Only a buffer has windows, and this is a texture.")

    def describe(self, fit: Fit, label: str) -> None:
        """Set `descriptor` for a binding, if it can take this memory."""
        if fit.context is not self.context:
            raise ArgumentError(f"{label} was given a tensor of another device.")
        if fit.storage != self.storage:
            raise ArgumentError(f"{label} takes a {fit.storage}, not a {self.storage}.")
        self.descriptor, self.fit = self._descriptor(fit, label), fit

    def _descriptor(self, fit: Fit, label: str) -> bytes:
        raise NotImplementedError

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy would not keep the memory from being released.
        raise UnsupportedError("Device memory cannot be copied or pickled. Use numpy() first.")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.nbytes} bytes>"


class Buffer(Memory):
    __slots__ = ("block", "is_window", "offset")

    def __init__(
        self,
        context: Context,
        block: Block,
        start: int,
        nbytes: int,
        allocation: Allocation,
        is_window: bool = False,
    ) -> None:
        self.context, self.allocation, self.is_window = context, allocation, is_window
        self.block, self.offset, self.nbytes = block, start - block.base, nbytes
        self.span, self.fit = (start, start + (nbytes + -nbytes % PADDING or PADDING)), None

    @property
    def address(self) -> int:
        context, key = self.context, (self.span[0], self.nbytes)
        with context.lock:
            context.check()
            if "bufferDeviceAddress" not in context.capabilities.features:
                raise UnsupportedError(f"{context.capabilities.name} lacks bufferDeviceAddress.")
            if key not in context.exposed:
                context.on_drop(self.allocation, partial(context.exposed.pop, key), None)
                context.exposed[key] = self.block, weakref.ref(self.allocation)
        return self.block.address + self.offset

    def window(self, offset_bytes: int, size_bytes: int) -> Buffer:
        if offset_bytes % ALIGNMENT:
            raise ArgumentError(
                f"A window starts at a multiple of {ALIGNMENT} bytes, not at {offset_bytes}."
            )
        if offset_bytes < 0 or size_bytes < 0 or offset_bytes + size_bytes > self.nbytes:
            raise ArgumentError(
                f"A window of {size_bytes} bytes at {offset_bytes} does not fit in {self.nbytes}."
            )
        # An empty window still binds a few bytes, which must be ours.
        start = self.span[0] + (offset_bytes if size_bytes else 0)
        return type(self)(self.context, self.block, start, size_bytes, self.allocation, True)

    def _descriptor(self, fit: Fit, label: str) -> bytes:
        _, _, head, stride, least, largest, clips = fit
        size = self.nbytes
        if size > largest and not clips:
            raise UnsupportedError(
                f"{label} cannot bind {size} bytes: the device's maxStorageBufferRange is "
                f"{largest}. Work on it in pieces, with memory.window()."
            )
        if (head - size) % stride or not 0 < size <= largest:
            start, end = self.span
            size = min(size + (head - size) % stride or least, end - start, largest)
        return _buffer_info(self.block.buffer_number, self.offset, size)


def exposed_buffers(context: Context) -> list[Buffer]:
    """Those that are alive, and whose address has been taken."""
    return [
        Buffer(context, block, start, nbytes, allocation, True)
        for (start, nbytes), (block, reference) in context.exposed.items()
        if (allocation := reference())
    ]


class HostMemory(Buffer):
    """A buffer that the host reads and writes directly."""

    __slots__ = ()

    @property
    def array(self) -> NDArray[np.uint8]:
        """Its bytes. Wait for the device before touching those that its work uses."""
        with self.context.lock:
            self.context.check()
            owners = self, self.context.pin()
        return foreign_array(self.block.pointer + self.offset, "u1", (self.nbytes,), None, owners)

    def borrow(self) -> NDArray[np.uint8]:
        """Return its bytes at less cost, for use only while the device's lock is held."""
        return self.block.array[self.offset : self.offset + self.nbytes]


class Image(Memory):
    """A texture. It stays in the general layout."""

    extent: Extent

    def __init__(
        self,
        context: Context,
        handles: tuple[CData, CData],
        start: int,
        nbytes: int,
        allocation: Allocation,
        *,
        storage: str,
        extent: Extent,
        image_format: str,
        texel_bytes: int,
    ) -> None:
        self.context, self.allocation = context, allocation
        self.handle, self._view = handles[0], context.api.number(handles[1])
        self.span, self.nbytes, self.fit = (start, start + 1), nbytes, None
        self.storage, self.extent = storage, extent
        self.format, self.texel_bytes = image_format, texel_bytes

    def _descriptor(self, fit: Fit, label: str) -> bytes:
        return _image_info(0, self._view, _LAYOUT_GENERAL)
