"""The buffers that a checked device's kernels may reach by address."""

from collections.abc import Callable, Iterable
from weakref import WeakKeyDictionary

import numpy as np

from shaderloom.core.errors import UnsupportedError
from shaderloom.instrumentation import address_table
from shaderloom.runtime.context import Context
from shaderloom.runtime.memory import Allocation, Buffer, HostMemory, exposed_buffers

TABLE_BYTES = (1 << 20) + 16
SPARE_BYTES = 1 << 16


class AddressTable:
    """There is one for the device, so that a recording sees the addresses taken after it."""

    def __init__(self, context: Context, memory: HostMemory, spare: Buffer) -> None:
        self._context, self.memory, self._spare = context, memory, spare
        self._given: WeakKeyDictionary[Allocation, set[tuple[int, int]]] = WeakKeyDictionary()
        self._written: list[int] = []

    def add(self, buffers: Iterable[Buffer]) -> None:
        for each in buffers:
            self._given.setdefault(each.allocation, set()).add(_range(each))

    def update(self, drain: Callable[[], None]) -> None:
        """List what is alive now. Earlier work must end first, since it reads the table."""
        self.add(exposed_buffers(self._context))
        ranges = [each for found in self._given.values() for each in found]
        words = address_table(ranges, _range(self._spare)[0])
        if words != self._written:
            if 8 * len(words) > TABLE_BYTES:
                raise UnsupportedError("A checked device can follow 65,535 addresses, no more.")
            drain()
            self.memory.borrow().view(np.uint64)[: len(words)] = words
            self._written = words


def _range(buffer: Buffer) -> tuple[int, int]:
    start = buffer.block.address + buffer.offset
    return start, start + buffer.nbytes
