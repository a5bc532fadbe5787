"""The memory planner: gives tensors whose lifetimes do not meet the same bytes. It is pure."""

import heapq
from bisect import bisect_left, insort
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple

from shaderloom.runtime.ranges import FreeRanges

ALIGNMENT = 256
_GOOD_ENOUGH = 1.02
_MAX_WORK_EACH = 2000


class Lifetime(NamedTuple):
    """`nbytes` are in use from step `first` to step `last`, both included."""

    nbytes: int
    first: int
    last: int


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def largest_live_set(lifetimes: Sequence[Lifetime]) -> int:
    """The most bytes in use at any one step, which no placement can go below."""
    return max(_live_totals(lifetimes, [aligned(each.nbytes) for each in lifetimes]))


def _live_totals(lifetimes: Sequence[Lifetime], weights: Sequence[int]) -> list[int]:
    changes = [0] * (max((each.last for each in lifetimes), default=0) + 2)
    for (_, first, last), weight in zip(lifetimes, weights, strict=True):
        changes[first] += weight
        changes[last + 1] -= weight
    return list(accumulate(changes))


_ORDERS: tuple[Callable[[Lifetime], tuple[int, ...]], ...] = (
    lambda each: (-each.nbytes, each.first),
    lambda each: (each.first - each.last, -each.nbytes),
    lambda each: (each.nbytes * (each.first - each.last - 1), each.first),
    lambda each: (-each.last, -each.nbytes),
    lambda each: (each.first, -each.nbytes),
)


def place(lifetimes: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Return each tensor's offset in one buffer, and that buffer's size.

    The problem is NP-hard, so a few greedy orders are tried until one is near the live set.
    """
    live = _live_totals(lifetimes, [1] * len(lifetimes))
    # First fit looks at every tensor that is live beside each, at every step that they share.
    affordable = sum(count * count for count in live) <= _MAX_WORK_EACH * len(lifetimes)
    floor, tries = largest_live_set(lifetimes), []
    for order in _ORDERS if affordable else ():
        tries.append(_first_fit(lifetimes, order))
        if tries[-1][1] <= floor * _GOOD_ENOUGH:
            return tries[-1]
    return min([*tries, _in_order(lifetimes)], key=lambda each: each[1])


def _in_order(lifetimes: Sequence[Lifetime]) -> tuple[list[int], int]:
    """Allocate and free as time goes, as a heap does. It packs less well, in O(n log n)."""
    free, offsets, peak = FreeRanges(), [0] * len(lifetimes), 0
    free.give(0, room := sum(aligned(each.nbytes) for each in lifetimes) + 1)
    events = [(x.first, False, -x.nbytes, n) for n, x in enumerate(lifetimes) if x.nbytes]
    events += [(x.last, True, 0, n) for n, x in enumerate(lifetimes) if x.nbytes]
    for _, ends, _, index in sorted(events):
        size = aligned(lifetimes[index].nbytes)
        if ends:
            free.give(offsets[index], offsets[index] + size)
        else:
            offsets[index] = free.take(size, ALIGNMENT, room) or 0
            peak = max(peak, offsets[index] + size)
    return offsets, peak


def _first_fit(
    lifetimes: Sequence[Lifetime], order: Callable[[Lifetime], tuple[int, ...]]
) -> tuple[list[int], int]:
    steps = max((each.last for each in lifetimes), default=0) + 1
    taken: list[list[tuple[int, int]]] = [[] for _ in range(steps)]
    offsets, peak = [0] * len(lifetimes), 0
    for index in sorted(range(len(lifetimes)), key=lambda index: order(lifetimes[index])):
        nbytes, first, last = lifetimes[index]
        size, during, offset = aligned(nbytes), taken[first : last + 1], 0
        for start, end in sorted(set().union(*during)):
            if start - offset >= size:
                break
            offset = max(offset, end)
        offsets[index], peak = offset, max(peak, offset + size)
        for ranges in during:
            ranges.append((offset, offset + size))
    return offsets, peak


def share(lifetimes: Sequence[Lifetime], kinds: Sequence[Hashable]) -> list[int]:
    """Number memories that are shared whole, such as textures, apart for each kind.

    Each tensor takes the free one that is nearest in size, and a larger one before a smaller.
    """
    numbers, counts = [0] * len(lifetimes), Counter[Hashable]()
    free: dict[Hashable, list[tuple[int, int]]] = {}
    busy: list[tuple[int, int, int]] = []
    for index in sorted(range(len(lifetimes)), key=lambda index: _ORDERS[-1](lifetimes[index])):
        (nbytes, first, last), kind = lifetimes[index], kinds[index]
        while busy and busy[0][0] < first:
            _, ended, room = heapq.heappop(busy)
            insort(free.setdefault(kinds[ended], []), (room, numbers[ended]))
        if spare := free.get(kind):
            room, numbers[index] = spare.pop(min(bisect_left(spare, (nbytes,)), len(spare) - 1))
        else:
            room, numbers[index] = 0, counts[kind]
            counts[kind] += 1
        heapq.heappush(busy, (last, index, max(room, nbytes)))
    return numbers
