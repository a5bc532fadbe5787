"""Faults that shaders report through their `sl_fault` binding, and whom each is raised to.

A fault goes with the memory that its call wrote, and with whatever is computed from that. Reading
such memory raises it, and so does a wait of the thread that made the call. Nothing else does.
"""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from shaderloom.core.domains import RULES
from shaderloom.core.errors import ArgumentError, DivisionByZeroError, Error, IndexOutOfRangeError
from shaderloom.instrumentation import RECORD_WORDS
from shaderloom.runtime.allocator import Allocator
from shaderloom.runtime.checking import Checker
from shaderloom.runtime.heaps import ALIGNMENT
from shaderloom.runtime.memory import Allocation, Memory

_RECORDS = 256
_MAX_KEPT = 2 * _RECORDS
# Far from the small codes, which users' kernels may have taken.
_BAD_PARAMETER = 0x100

Report = Sequence[int]
"""A code, a value and a bound; and then what a check found."""


class Records:
    """What launches report into. Each has its own, so they neither race nor wait for each other."""

    def __init__(self, allocator: Allocator) -> None:
        self._allocator = allocator
        self.windows: dict[int, Memory] = {}
        self.dirty = False
        """Whether a recording has run since they were last known to be clear."""

    def window(self, index: int) -> Memory:
        index %= _RECORDS
        if not self.windows:
            self._memory = self._allocator.host(_RECORDS * ALIGNMENT, readback=True)
            self._rows = (
                self._memory.borrow().view(np.int32).reshape(_RECORDS, -1)[:, :RECORD_WORDS]
            )
            self._codes = self._rows[:, 0]
            self.clear()
        if index not in self.windows:
            self.windows[index] = self._memory.window(index * ALIGNMENT, 4 * RECORD_WORDS)
        return self.windows[index]

    def reports(self) -> dict[int, Report]:
        """By index, in order. The device must be idle."""
        if not np.count_nonzero(self._codes):
            return {}
        return {int(index): self._rows[index].tolist() for index in self._codes.nonzero()[0]}

    def first(self) -> Report | None:
        return next(iter(self.reports().values())) if np.count_nonzero(self._codes) else None

    def clear(self) -> None:
        self._rows[:] = 0


def _error_of(report: Report) -> Error:
    code, value, bound = report[:3]
    if code == 1:
        return IndexOutOfRangeError(
            f"index {value} is out of range for a dimension of size {bound}"
        )
    if code == 2:
        return DivisionByZeroError("integer division by zero")
    if code == _BAD_PARAMETER and 0 <= bound < len(RULES):
        return ArgumentError(RULES[bound].message.format(value))
    return Error(f"a kernel reported fault {code}, with value {value} and bound {bound}")


class Fault:
    """What a launch, or a run of a recording, may report."""

    caller: "_Caller"
    report: Report = ()
    live = True
    """False once its work has ended well, or a wait has raised it."""
    raised = False
    """Whether its own thread has heard of it."""


class _Caller(NamedTuple):
    thread: object
    unwaited: list[Fault]
    """Those that have reported, for its next wait."""


class _Local(threading.local):
    def __init__(self) -> None:
        self.caller = _Caller(object(), [])


class Faults:
    def __init__(
        self, allocator: Allocator, drain: Callable[[], None], checker: Checker | None
    ) -> None:
        self._checker = checker
        self._local, self._records, self._drain = _Local(), Records(allocator), drain
        # Since the device was last idle: the fault of each record above, and those of recordings.
        self._launches: list[Fault] = []
        self._runs: dict[Records, Fault] = {}
        self._any_reported = False
        self.spreading = False
        """Whether any memory may carry a live fault."""

    def of_launch(self) -> tuple[Fault, Memory]:
        """Return the next launch's fault, and the record to bind for it."""
        launches, records = self._launches, self._records
        if len(launches) >= _RECORDS:
            self.wait()
        record = records.windows.get(len(launches)) or records.window(len(launches))
        fault = Fault()
        fault.caller, self.spreading = self._local.caller, True
        launches.append(fault)
        return fault, record

    def of_run(self, records: Records) -> Fault:
        """Return the fault of a recording's next run. One caller's runs share it until a wait."""
        caller, fault = self._local.caller, self._runs.get(records)
        # An interrupted wait may have left one that is settled.
        if fault and fault.caller is caller and fault.live and not fault.report:
            return fault
        if records.dirty or len(self._runs) >= _RECORDS:
            self.renew(records)
        fault = Fault()
        fault.caller, self.spreading, records.dirty = caller, True, True
        self._runs[records] = fault
        return fault

    def renew(self, records: Records) -> None:
        """Clear records of earlier runs, whose callers keep their faults."""
        self.wait()
        records.clear()
        records.dirty = False

    def wait(self) -> None:
        """Wait for all work, and find out what it reported. Nothing is raised."""
        self._drain()
        if self._checker:
            self._checker.print_log()
        if self._launches:
            reports = self._records.reports()
            for index, report in reports.items():
                self._note(self._launches[index], report)
            # After an interrupt this comes again, perhaps with the records cleared.
            for fault in self._launches:
                if not fault.report:
                    fault.live = False
            if reports:
                self._records.clear()
            self._launches.clear()
        if self._runs:
            for records, fault in self._runs.items():
                if first := records.first():
                    self._note(fault, first)
                    records.clear()
                elif not fault.report:
                    fault.live = False
            settled, self._runs = self._runs, {}
            for records in settled:
                records.dirty = False
        self.spreading = self._any_reported

    def spread(
        self, used: Sequence[Memory], written: Iterable[int], own: Fault | None = None
    ) -> None:
        """Pass a command's own fault, and those of all that it uses, to those that it writes."""
        carried: tuple[Fault, ...] = (own,) if own else ()
        for each in used:
            if (faults := each.allocation.faults) and faults is not carried:
                carried = _merged(faults, carried) if carried else faults
        if carried:
            for index in written:
                used[index].allocation.faults = carried

    def error_of(self, report: Report) -> Error:
        return (self._checker and self._checker.error_of(report)) or _error_of(report)

    def raise_carried(self, allocation: Allocation) -> None:
        """Raise the first fault of memory that is read. To their own thread, do so only once."""
        found = [each for each in allocation.faults if each.live]
        thread = self._local.caller.thread
        for fault in found:
            fault.raised |= fault.caller.thread is thread
        allocation.faults = tuple(each for each in found if each.caller.thread is not thread)
        if found:
            raise self.error_of(found[0].report)

    def raise_unwaited(self) -> None:
        """Raise the first fault that this thread has not heard of. The rest stay with results."""
        if unwaited := self._local.caller.unwaited:
            first = next((each for each in unwaited if not each.raised), None)
            for fault in unwaited:
                fault.live &= not (fault.raised or fault is first)
            unwaited.clear()
            if first:
                raise self.error_of(first.report)

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Keep this thread's faults inside the block apart from those outside it."""
        local = self._local.__dict__
        outer = local["caller"]
        try:
            local["caller"] = _Caller(outer.thread, [])
            yield
        finally:
            local["caller"] = outer

    def _note(self, fault: Fault, report: Report) -> None:
        if fault.report:
            return
        unwaited, self._any_reported = fault.caller.unwaited, True
        if fault not in unwaited[-1:]:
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
