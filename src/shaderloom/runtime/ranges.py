"""Arithmetic on ranges of bytes and elements: hazards, free space and boxes. No Vulkan here."""

import math
from bisect import bisect_left, bisect_right, insort
from collections.abc import Callable, Iterator, Sequence

Span = tuple[int, int]
"""A start and an end."""
Box = tuple[tuple[int, ...], tuple[int, ...]]
"""A corner and a size."""

_BEYOND = 1 << 128
EVERYWHERE = 0, _BEYOND - 1


def round_up(value: int, multiple: int) -> int:
    return value + -value % multiple


class Hazards:
    """The ranges that commands have read and written since the last barrier.

    Each set of ranges is a sorted list of boundaries: start, end, start, end... and `_BEYOND`.
    So an address is inside a range if an odd number of boundaries are at or before it.
    """

    def __init__(self) -> None:
        self._written, self._touched = [_BEYOND], [_BEYOND]

    def admit(
        self, reads: Sequence[Span], writes: Sequence[Span], barrier: Callable[[], None]
    ) -> None:
        """Note a command. If it must wait for an earlier one, call `barrier` first."""
        written, touched = self._written, self._touched
        for start, end in writes:
            index = bisect_right(touched, start)
            if index & 1 or touched[index] < end:
                barrier()
                self.clear()
        for start, end in reads:
            index = bisect_right(written, start)
            if index & 1 or written[index] < end:
                barrier()
                self.clear()
        _cover(touched, [*writes, *reads])
        _cover(written, writes)

    def __bool__(self) -> bool:
        return len(self._touched) > 1

    def copy_from(self, other: "Hazards") -> None:
        self._written[:], self._touched[:] = other._written, other._touched

    def clear(self) -> None:
        del self._written[:-1], self._touched[:-1]


def _cover(ranges: list[int], spans: Sequence[Span]) -> None:
    for span in spans:
        start, end = span
        low = bisect_right(ranges, start)
        if ranges[low] < end:
            high = bisect_right(ranges, end, low)
            ranges[low:high] = span[low & 1 : 2 - (high & 1)]
        elif not low & 1:
            ranges[low:low] = span


class FreeRanges:
    """Free address ranges. Neighbours merge, and a request takes the smallest that fits."""

    def __init__(self) -> None:
        self._by_size: list[tuple[int, int]] = []
        self._ends: dict[int, int] = {}
        self._starts: dict[int, int] = {}

    def take(self, size: int, alignment: int, largest: int) -> int | None:
        """Return the start of `size` bytes, cut from a range no larger than `largest`."""
        by_size = self._by_size
        for index in range(bisect_left(by_size, (size, 0)), len(by_size)):
            length, first = by_size[index]
            if length > largest:
                break
            start, end = first + -first % alignment, first + length
            if start + size <= end:
                self.remove(first)
                if first < start:
                    self._insert(first, start)
                if start + size < end:
                    self._insert(start + size, end)
                return start
        return None

    def give(self, start: int, end: int) -> int:
        """Free a range, and return the size of the one that it has become part of."""
        if start in self._starts:
            start = self._starts[start]
            self.remove(start)
        if end in self._ends:
            end = self.remove(end)
        self._insert(start, end)
        return end - start

    def remove(self, start: int) -> int:
        """Forget the free range that begins at `start`, and return its end."""
        end = self._ends.pop(start)
        del self._starts[end]
        del self._by_size[bisect_left(self._by_size, (end - start, start))]
        return end

    def _insert(self, start: int, end: int) -> None:
        self._ends[start], self._starts[end] = end, start
        insort(self._by_size, (end - start, start))


def boxes(shape: Sequence[int], start: int, stop: int) -> Iterator[Box]:
    """Cover elements `start` to `stop` of a row-major array with a few boxes, in order."""
    steps = [math.prod(shape[dim + 1 :]) for dim in range(len(shape))]
    while start < stop:
        corner = tuple(start // step % length for step, length in zip(steps, shape, strict=True))
        dim, step = next(
            (dim, step)
            for dim, step in enumerate(steps)
            if start % step == 0 and step <= stop - start
        )
        count = min(shape[dim] - corner[dim], (stop - start) // step)
        yield corner, (*[1] * dim, count, *shape[dim + 1 :])
        start += count * step
