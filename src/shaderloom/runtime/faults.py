"""Faults that shaders report through their `sl_fault` binding."""

import numpy as np

from shaderloom.core.errors import DivisionByZeroError, Error, IndexOutOfRangeError
from shaderloom.runtime.allocator import Allocator
from shaderloom.runtime.heaps import ALIGNMENT
from shaderloom.runtime.memory import Memory

_RECORDS = 256
_RECORD_BYTES = 16


class Faults:
    """Launches take turns among many records, so they neither race nor wait for each other."""

    def __init__(self, allocator: Allocator) -> None:
        memory = allocator.host(_RECORDS * ALIGNMENT, readback=True)
        self._windows = [memory.window(n * ALIGNMENT, _RECORD_BYTES) for n in range(_RECORDS)]
        self._records = memory.borrow().view(np.int32).reshape(_RECORDS, -1)[:, :3]
        self._records[:] = 0
        self._codes = self._records[:, 0]
        self._turn = 0

    def record(self, index: int | None = None) -> Memory:
        """The record of this index, or else the next."""
        if index is None:
            index, self._turn = self._turn, self._turn + 1
        return self._windows[index % _RECORDS]

    def check(self) -> None:
        """Raise the first fault, and forget them all. The device must be idle."""
        self._turn = 0
        if not np.count_nonzero(self._codes):
            return
        code, value, bound = self._records[self._codes.nonzero()[0][0]].tolist()
        self._records[:] = 0
        if code == 1:
            raise IndexOutOfRangeError(
                f"index {value} is out of range for a dimension of size {bound}"
            )
        if code == 2:
            raise DivisionByZeroError("integer division by zero")
        raise Error(f"a kernel reported fault {code}, with value {value} and bound {bound}")
