"""Making a failing case smaller, one size at a time."""

import time
from collections.abc import Callable, Iterable
from typing import NamedTuple

from shaderloom.testing.trial import Case

Sizes = tuple[int, ...]

_MAX_SECONDS = 10.0
_NEIGHBOURS = 8
"""Failures often recur with a small period, such as a vector's width, which bisection misses."""
_MAX_REFUSED = 1024


class Resizable(NamedTuple):
    """A case's sizes, and how to pose it at others."""

    sizes: Sizes
    cases: Callable[[Sizes], Iterable[Case]]
    allows: Callable[[Sizes], bool] = all
    """Whether the kernel claims to serve these sizes. By default, any but 0."""


def shrink(start: Resizable, fails: Callable[[Iterable[Case]], bool]) -> None:
    """Try smaller and smaller sizes. The last call of `fails` that was true had the smallest."""
    deadline, best = time.monotonic() + _MAX_SECONDS, start.sizes
    passed: set[Sizes] = set()

    def improves(axis: int, size: int) -> bool:
        """Try the first allowed size from this one up."""
        nonlocal best
        sizes = range(size, min(best[axis], size + _MAX_REFUSED))
        candidates = ((*best[:axis], each, *best[axis + 1 :]) for each in sizes)
        candidate = next(filter(start.allows, candidates), None)
        if candidate is None or candidate in passed or time.monotonic() > deadline:
            return False
        if fails(start.cases(candidate)):
            best = candidate
        else:
            passed.add(candidate)
        return best == candidate

    before = None
    while best != before:
        before = best
        for axis in range(len(best)):
            if any(improves(axis, size) for size in range(_NEIGHBOURS + 1)):
                continue
            low = _NEIGHBOURS
            while best[axis] - low > 1:
                middle = (low + best[axis]) // 2
                low = low if improves(axis, middle) else middle
            while any(improves(axis, n) for n in range(best[axis])[-_NEIGHBOURS:]):
                pass
