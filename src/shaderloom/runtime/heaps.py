"""Sub-allocation: a few large blocks from the driver, cut into many ranges."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import count

import numpy as np

from shaderloom.core.errors import OutOfMemoryError
from shaderloom.runtime.api import CData
from shaderloom.runtime.context import Context
from shaderloom.runtime.host import Array, foreign_array
from shaderloom.runtime.ranges import FreeRanges, round_up

ALIGNMENT = 256
"""No device asks more of a buffer's offset."""

_SMALLEST_BLOCK = 4 << 20
_LARGEST_SHARED_BLOCK = 64 << 20
_LEAST_IDLE_BYTES = 256 << 20
_LARGEST_PARKED, _MAX_PARKED = 1 << 20, 256

# All blocks lie far apart in one made-up address space, so a range of addresses names its block
# and its bytes. Hazards and free lists need nothing else.
_BLOCK_BITS = 44
_block_numbers = count(1)


@dataclass(eq=False, slots=True)
class Block:
    base: int
    size: int
    memory: CData
    buffer: CData
    """Spans the block. None in a heap of images."""
    buffer_number: int
    address: int
    """Where shaders see it, on a device with bufferDeviceAddress. Otherwise 0."""
    pointer: int
    """Where the host sees it, if it is mapped."""
    array: Array
    """The bytes at `pointer`. It does not keep them valid."""


class Heap:
    """Blocks of one memory type, for buffers or else for images, which must not share pages."""

    def __init__(
        self,
        context: Context,
        defer: Callable[[Callable[[], None]], None],
        choose_type: Callable[[int], tuple[int, int]],
        *,
        buffers: bool = True,
        mapped: bool = False,
    ) -> None:
        """`choose_type` turns the allowed memory types into one of them and its heap's size."""
        self._context, self._defer, self._choose_type = context, defer, choose_type
        self._buffers, self.mapped = buffers, mapped
        self._free = FreeRanges()
        # Small ranges that were given back, by size. The same sizes are soon asked for again.
        self._parked: defaultdict[int, list[int]] = defaultdict(list)
        self._parked_count = 0
        self._idle: dict[int, Block] = {}
        self._idle_budget = _LEAST_IDLE_BYTES
        self.blocks: dict[int, Block] = {}
        self._taken: dict[int, tuple[int, int]] = {}
        """The start and size of each range in use, by ticket. All else follows from the blocks."""
        self._changing = False
        """Left set by a change that Ctrl-C or an error ended halfway."""

    @property
    def reserved(self) -> int:
        return sum(block.size for block in self.blocks.values())

    @property
    def used(self) -> int:
        return sum(size for _, size in self._taken.values())

    def take(self, ticket: int, size: int, alignment: int = ALIGNMENT) -> tuple[Block, int]:
        """Return a block, and the address of `size` bytes in it, until the ticket is given back."""
        if self._changing:
            self._rebuild()
        self._changing = True
        if parked := self._parked.get(size):
            self._parked_count -= 1
            start = parked.pop()
        else:
            start = self._cut(size, alignment)
        self._taken[ticket] = start, size
        self._changing = False
        return self.blocks[start >> _BLOCK_BITS], start

    def give(self, ticket: int) -> None:
        """Take back a ticket's range, if it has one."""
        if ticket not in self._taken:
            return
        if self._changing:
            self._rebuild()
        self._changing = True
        start, size = self._taken.pop(ticket)
        if size > _LARGEST_PARKED or not self._buffers:
            self._merge(start, size)
        else:
            if self._parked_count >= _MAX_PARKED or len(self._parked) >= _MAX_PARKED:
                self._unpark()
            self._parked[size].append(start)
            self._parked_count += 1
        self._changing = False

    def release_idle(self) -> None:
        """Give every empty block back to the driver."""
        self._changing = True
        self._rebuild()
        self._trim(0)
        self._changing = False

    def _rebuild(self) -> None:
        """Work out the free ranges anew, as the gaps between those in use."""
        self._free, self._idle = FreeRanges(), {}
        self._parked, self._parked_count = defaultdict(list), 0
        ends = [(block.base + block.size, 0) for block in self.blocks.values()]
        free = 0
        for start, size in sorted([*self._taken.values(), *ends]):
            block = self.blocks[start >> _BLOCK_BITS]
            free = max(free, block.base)
            if free < start and self._free.give(free, start) == block.size:
                self._idle[block.base] = block
            free = start + size

    def _cut(self, size: int, alignment: int) -> int:
        # A small tensor that settled in a huge block would keep it from being reused or released.
        largest = max(2 * size, _LARGEST_SHARED_BLOCK)
        start = self._free.take(size, alignment, largest)
        if start is None and self._parked:
            self._unpark()
            start = self._free.take(size, alignment, largest)
        if start is None:
            block = self._grow(size)
            start = block.base
            if size < block.size:
                self._free.give(start + size, start + block.size)
        else:
            self._idle.pop(self.blocks[start >> _BLOCK_BITS].base, None)
        return start

    def _unpark(self) -> None:
        parked, self._parked, self._parked_count = self._parked, defaultdict(list), 0
        for size, starts in parked.items():
            for start in starts:
                self._merge(start, size)

    def _merge(self, start: int, size: int) -> None:
        block = self.blocks[start >> _BLOCK_BITS]
        if self._free.give(start, start + size) == block.size:
            self._idle[block.base] = block
            self._trim(self._idle_budget)

    def _trim(self, budget: int) -> None:
        """Release the blocks that have been empty for longest, until the rest fit `budget`."""
        while sum(block.size for block in self._idle.values()) > budget:
            self._release(self._idle.pop(next(iter(self._idle))))

    def _release(self, block: Block) -> None:
        self._free.remove(block.base)
        del self.blocks[block.base >> _BLOCK_BITS]
        handles = [block.buffer, block.memory] if self._buffers else [block.memory]
        self._defer(lambda: self._context.destroy(*handles))

    def _grow(self, needed: int) -> Block:
        largest = self._context.adapter.largest_allocation
        if needed > largest:
            raise OutOfMemoryError(
                f"{needed} bytes were asked for, and one allocation has at most {largest}."
            )
        most = self._context.capabilities.limits["maxMemoryAllocationCount"]
        if self._context.handles()["DeviceMemory"] >= most:
            raise OutOfMemoryError(f"The device's maxMemoryAllocationCount of {most} is used up.")
        usual = min(max(self.reserved, _SMALLEST_BLOCK), _LARGEST_SHARED_BLOCK)
        block = self._allocate(min(round_up(max(needed, usual), 1 << 20), largest))
        self.blocks[block.base >> _BLOCK_BITS] = block
        return block

    def _allocate(self, size: int) -> Block:
        context, api, vk = self._context, self._context.api, self._context.api.vk
        needs = api.struct("VkMemoryRequirements", size=size, memoryTypeBits=0xFFFFFFFF)
        buffer, pointer = None, api.ffi.new("void **")
        addressed = self._buffers and "bufferDeviceAddress" in context.capabilities.features
        with ExitStack() as undo:
            if self._buffers:
                buffer = context.create(
                    "Buffer",
                    size=size,
                    usage=vk.VK_BUFFER_USAGE_STORAGE_BUFFER_BIT
                    | vk.VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT
                    | vk.VK_BUFFER_USAGE_INDIRECT_BUFFER_BIT
                    | vk.VK_BUFFER_USAGE_SHADER_DEVICE_ADDRESS_BIT * addressed
                    | vk.VK_BUFFER_USAGE_TRANSFER_SRC_BIT
                    | vk.VK_BUFFER_USAGE_TRANSFER_DST_BIT,
                )
                undo.callback(context.destroy, buffer)
                api.lib.vkGetBufferMemoryRequirements(context.handle, buffer, needs)
            memory_type, capacity = self._choose_type(needs.memoryTypeBits)
            if needs.size > capacity:
                raise OutOfMemoryError(f"{size} bytes were asked for, of {capacity} in all.")
            flags = vk.VK_MEMORY_ALLOCATE_DEVICE_ADDRESS_BIT
            chain = api.struct("VkMemoryAllocateFlagsInfo", flags=flags) if addressed else api.null
            info = api.struct(
                "VkMemoryAllocateInfo",
                pNext=chain,
                allocationSize=needs.size,
                memoryTypeIndex=memory_type,
            )
            memory = context.create_with("vkAllocateMemory", "DeviceMemory", info)
            undo.callback(context.destroy, memory)
            if self._buffers:
                context.call("vkBindBufferMemory", context.handle, buffer, memory, 0)
            if self.mapped:
                context.call("vkMapMemory", context.handle, memory, 0, size, 0, pointer)
            else:
                self._idle_budget = max(_LEAST_IDLE_BYTES, capacity // 8)
            address = self._address_of(buffer) if addressed else 0
            undo.pop_all()
        base = next(_block_numbers) << _BLOCK_BITS
        number = api.number(buffer) if self._buffers else 0
        host = api.number(pointer[0])
        array = foreign_array(host, "u1", (size,), None, None) if self.mapped else np.empty(0)
        return Block(base, size, memory, buffer, number, address, host, array)

    def _address_of(self, buffer: CData) -> int:
        context, adapter = self._context, self._context.adapter
        name = "vkGetBufferDeviceAddress" + "KHR" * (adapter.version < (1, 2))
        info = context.api.struct("VkBufferDeviceAddressInfo", buffer=buffer)
        return int(adapter.instance.function(name)(context.handle, info))
