"""The memory planner: gives tensors whose lifetimes do not meet the same bytes. It is pure."""

from collections.abc import Callable, Hashable, Sequence
from itertools import accumulate
from typing import NamedTuple

ALIGNMENT = 256
_GOOD_ENOUGH = 1.02


class Lifetime(NamedTuple):
    """`nbytes` are in use from step `first` to step `last`, both included."""

    nbytes: int
    first: int
    last: int


def aligned(nbytes: int) -> int:
    return nbytes + -nbytes % ALIGNMENT


def largest_live_set(lifetimes: Sequence[Lifetime]) -> int:
    """The most bytes in use at any one step, which no placement can go below."""
    changes = [0] * (max((each.last for each in lifetimes), default=0) + 2)
    for nbytes, first, last in lifetimes:
        changes[first] += aligned(nbytes)
        changes[last + 1] -= aligned(nbytes)
    return max(accumulate(changes))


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
    floor, tries = largest_live_set(lifetimes), []
    for order in _ORDERS:
        tries.append(_first_fit(lifetimes, order))
        if tries[-1][1] <= floor * _GOOD_ENOUGH:
            break
    return min(tries, key=lambda each: each[1])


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
    """Number the textures of each kind, which are shared whole. Number 0 is the largest."""
    users: dict[Hashable, list[list[Lifetime]]] = {}
    numbers = [0] * len(lifetimes)
    for index in sorted(range(len(lifetimes)), key=lambda index: _ORDERS[0](lifetimes[index])):
        new, textures = lifetimes[index], users.setdefault(kinds[index], [[]])
        numbers[index] = number = next(
            number
            for number, others in enumerate(textures)
            if all(other.last < new.first or new.last < other.first for other in others)
        )
        textures[number].append(new)
        if textures[-1]:
            textures.append([])
    return numbers
