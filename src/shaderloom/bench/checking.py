"""Compares outputs. Large ones are sampled, since reading them back takes longer than timing."""

import numpy as np

from shaderloom.bench.case import Sample, Tolerance

WINDOWS = 61
"""With 60 gaps, the windows of a power-of-two shape start at many different columns."""
WINDOW_ELEMENTS = 8192


def windows(size: int) -> list[slice]:
    """Return evenly spread runs of a flat output, from its first element to its last."""
    if size <= WINDOWS * WINDOW_ELEMENTS:
        return [slice(0, size)]
    last = size - WINDOW_ELEMENTS
    starts = (last * index // (WINDOWS - 1) for index in range(WINDOWS))
    return [slice(start, start + WINDOW_ELEMENTS) for start in starts]


def difference(ours: Sample, theirs: Sample, tolerance: Tolerance) -> str | None:
    """Say how two outputs differ, or return None if they agree."""
    if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
        return f"ours is {ours.dtype} {ours.shape}, and the peer's {theirs.dtype} {theirs.shape}"
    got, expected = ours.values, theirs.values
    if got.dtype.kind in "biu":
        agree = got == expected
    else:
        got, expected = got.astype(np.float64), expected.astype(np.float64)
        agree = np.isclose(got, expected, *tolerance, equal_nan=True)
    wrong = np.flatnonzero(~agree)
    if not wrong.size:
        return None
    return (
        f"{wrong.size:,} of {got.size:,} compared values differ; "
        f"the first is {got[wrong[0]]:.8g}, where the peer has {expected[wrong[0]]:.8g}"
    )
