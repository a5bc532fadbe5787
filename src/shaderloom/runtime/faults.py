"""Faults that shaders report through their `sl_fault` binding, and whom each is raised to.

A fault goes with the memory that its call wrote, and with whatever is computed from that. Reading
such memory raises it, and so does a wait of the thread that made the call. Nothing else does.
"""

import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np

from shaderloom.core.errors import DivisionByZeroError, Error, IndexOutOfRangeError
from shaderloom.runtime.allocator import Allocator
from shaderloom.runtime.heaps import ALIGNMENT
from shaderloom.runtime.memory import Allocation, Memory

_RECORDS = 256
_RECORD_BYTES = 16
_MAX_KEPT = 2 * _RECORDS

Report = Sequence[int]
"""A code, a value and a bound."""


class Records:
    """What launches report into. Each has its own, so they neither race nor wait for each other."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self.windows: dict[int, Memory] = {}

    def window(self, index: int) -> Memory:
        index %= _RECORDS
        if not self.windows:
            self._memory = self._allocator.host(_RECORDS * ALIGNMENT, readback=True)
            self._rows = self._memory.borrow().view(np.int32).reshape(_RECORDS, -1)[:, :3]
            self._codes = self._rows[:, 0]
            self.clear()
        if index not in self.windows:
            self.windows[index] = self._memory.window(index * ALIGNMENT, _RECORD_BYTES)
        return self.windows[index]

    def reports(self) -> dict[int, Report]:
        """By index, in order. The device must be idle."""
        if not np.count_nonzero(self._codes):
            return {}
        return {int(index): self._rows[index].tolist() for index in self._codes.nonzero()[0]}

    def clear(self) -> None:
        self._rows[:] = 0


@dataclass(slots=True, eq=False)
class Fault:
    """What a launch, or a run of a recording, may report."""

    thread: object
    unwaited: "list[Fault] | None"
    """The list that it joins if it does report, for its thread's next wait."""
    report: Report | None = None
    live: bool = True
    """False once its work has ended well, or a wait has raised it."""
    raised: bool = False
    """Whether its own thread has heard of it."""

    def error(self) -> Error:
        assert self.report
        code, value, bound = self.report
        if code == 1:
            return IndexOutOfRangeError(
                f"index {value} is out of range for a dimension of size {bound}"
            )
        if code == 2:
            return DivisionByZeroError("integer division by zero")
        return Error(f"a kernel reported fault {code}, with value {value} and bound {bound}")


class _Caller(threading.local):
    def __init__(self) -> None:
        self.thread = object()
        self.unwaited: list[Fault] = []


class Faults:
    def __init__(self, allocator: Allocator) -> None:
        self._caller, self._records = _Caller(), Records(allocator)
        # Since the device was last idle: the fault of each record above, and those of recordings.
        self._launches: list[Fault] = []
        self._runs: dict[Records, Fault] = {}
        self._any_reported = False
        self.spreading = False
        """Whether any memory may carry a live fault."""

    @property
    def full(self) -> bool:
        """Whether `settle` must come before another launch."""
        return len(self._launches) >= _RECORDS

    def of_launch(self) -> tuple[Fault, Memory]:
        """Return the next launch's fault, and the record to bind for it."""
        record = self._records.window(len(self._launches))
        fault = Fault(self._caller.thread, self._caller.unwaited)
        self.spreading = True
        self._launches.append(fault)
        return fault, record

    def can_run(self, records: Records, alone: bool) -> bool:
        """Whether `of_run` can come before `settle`. Only one caller's runs share a fault."""
        if earlier := self._runs.get(records):
            return not alone and earlier.unwaited is self._caller.unwaited
        return len(self._runs) < _RECORDS

    def of_run(self, records: Records, alone: bool) -> Fault:
        """Return the fault of a recording's run. With `alone`, no wait will raise it."""
        fault = Fault(self._caller.thread, None if alone else self._caller.unwaited)
        self.spreading |= not alone
        return self._runs.setdefault(records, fault)

    def settle(self) -> None:
        """Find out what was reported. The device must be idle."""
        if self._launches:
            reports = self._records.reports()
            for index, fault in enumerate(self._launches):
                self._note(fault, reports.get(index))
            if reports:
                self._records.clear()
            self._launches.clear()
        if self._runs:
            for records, fault in self._runs.items():
                self._note(fault, next(iter(records.reports().values()), None))
                if fault.report:
                    records.clear()
            self._runs.clear()
        self.spreading = self._any_reported

    def spread(
        self, used: Iterable[Allocation], written: Iterable[Allocation], own: Fault | None = None
    ) -> None:
        """Pass on to what a command writes its own fault, and those of all that it uses."""
        carried: tuple[Fault, ...] = (own,) if own else ()
        for each in used:
            if each.faults and each.faults is not carried:
                carried = _merged(each.faults, carried) if carried else each.faults
        if carried:
            for each in written:
                each.faults = carried

    def raise_carried(self, allocation: Allocation) -> None:
        """Raise the first fault of memory that is read. To their own thread, do so only once."""
        found, thread = [each for each in allocation.faults if each.live], self._caller.thread
        for fault in found:
            fault.raised |= fault.thread is thread
        allocation.faults = tuple(each for each in found if each.thread is not thread)
        if found:
            raise found[0].error()

    def raise_unwaited(self) -> None:
        """Raise the first fault that this thread has not heard of. The rest stay with results."""
        if unwaited := self._caller.unwaited:
            first = next((each for each in unwaited if not each.raised), None)
            for fault in unwaited:
                fault.live &= not (fault.raised or fault is first)
            unwaited.clear()
            if first:
                raise first.error()

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Keep this thread's faults inside the block apart from those outside it."""
        caller = self._caller.__dict__
        outer = caller["unwaited"]
        try:
            caller["unwaited"] = []
            yield
        finally:
            caller["unwaited"] = outer

    def _note(self, fault: Fault, report: Report | None) -> None:
        # After an interrupt this comes again, perhaps with the records cleared.
        if fault.report:
            return
        if not report:
            fault.live = False
            return
        unwaited = fault.unwaited
        if unwaited is not None and fault not in unwaited[-1:]:
            self._any_reported = True
            if len(unwaited) >= _MAX_KEPT:
                unwaited[:] = [each for each in unwaited if not each.raised][:_RECORDS]
            unwaited.append(fault)
        fault.report = report


def _merged(first: tuple[Fault, ...], second: tuple[Fault, ...]) -> tuple[Fault, ...]:
    live = [each for each in dict.fromkeys(first + second) if each.live]
    if len(live) > 2 * _MAX_KEPT:
        # So many cannot all be unsettled, and one that has reported is enough.
        live = [next(each for each in live if each.report), *(x for x in live if not x.report)]
    return tuple(live)
