"""Pooling by gathering each window, a dimension at a time, for what the pool kernel does not do.

That is positions and integers.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from shaderloom.core.dtypes import float32, int32, int64
from shaderloom.core.errors import UnsupportedError
from shaderloom.core.sizes import maximum
from shaderloom.core.specs import Shape, ceil_div
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import arange
from shaderloom.ops.families.elementwise import clamp, div, where
from shaderloom.ops.families.indexing import gather, index_select
from shaderloom.ops.families.maps import convert
from shaderloom.ops.families.windows import Window
from shaderloom.ops.planning.plan import Number, Plan, Value
from shaderloom.ops.planning.shapes import broadcast_to


class Taps(NamedTuple):
    """The windows along one dimension. Both tensors are [windows, taps, 1]."""

    places: Value
    inside: Value


def sliding(x: Value, window: Window, counts: Shape, skip_padding: bool = False) -> list[Taps]:
    """With `skip_padding`, a window's taps start at its first one that is not in the padding."""
    taps = []
    for n, count, size, step, pad, gap in zip(
        x.shape[-len(counts) :], counts, *window, strict=True
    ):
        start = _column(x.device, count) * step - pad
        start = where(start < 0, start % gap, start) if skip_padding and pad else start
        places = start + _row(x.device, size) * gap
        end = _column(x.device, count) * step + ((size - 1) * gap + 1 - pad)
        taps.append(Taps(places, (places >= 0) & (places < clamp(end, None, n))))
    return taps


def even(x: Value, counts: Shape) -> list[Taps]:
    """The windows of adaptive pooling."""
    taps = []
    for n, count in zip(x.shape[-len(counts) :], counts, strict=True):
        scaled, parts = convert(_column(x.device, count), int64) * n, maximum(count, 1)
        start, end = (convert(each // parts, int32) for each in (scaled, scaled + (n + count - 1)))
        places = start + _row(x.device, ceil_div(n, parts) + (n % parts != 0))
        taps.append(Taps(places, places < end))
    return taps


def _column(plan: Plan, count: int) -> Value:
    return views.reshape(arange(count, dtype=int32, device=plan), (count, 1, 1))


def _row(plan: Plan, count: int) -> Value:
    return views.reshape(arange(count, dtype=int32, device=plan), (count, 1))


def _around(x: Value, dim: int) -> Value:
    before, after = x.shape[:dim], x.shape[dim:][1:]
    return views.reshape(x, (math.prod(before), x.shape[dim], math.prod(after)))


def _resized(x: Value, like: Value, dim: int) -> Value:
    return views.reshape(x, (*like.shape[:dim], x.shape[1], *like.shape[dim:][1:]))


def unfolded(x: Value, dim: int, taps: Taps, padding: Number) -> Value:
    """[all dimensions before, windows, taps, all dimensions after]."""
    source = _around(x, dim)
    places = views.reshape(clamp(taps.places, 0, x.shape[dim] - 1), taps.places.size)
    shape = (source.shape[0], *taps.places.shape[:2], source.shape[2])
    return where(taps.inside, views.reshape(index_select(source, 1, places), shape), padding)


def window_means(x: Value, windows: Sequence[Taps], counted: Shape, divisor: int = 0) -> Value:
    """`counted` is the padding of each dimension that counts as part of a window."""
    is_float = x.dtype.is_floating_point
    if not is_float and x.dtype is not int64:
        raise UnsupportedError(f"It takes floats or int64, but not {x.dtype}.")
    sums = convert(x, float32) if is_float else x
    count: Any = 1
    for dim, (taps, pad) in enumerate(zip(windows, counted, strict=True), -len(windows)):
        sums = _resized(unfolded(sums, dim, taps, 0).sum(2), sums, dim)
        along = (taps.places < x.shape[dim] + pad if pad else taps.inside).sum(1)
        count = count * views.reshape(along, (along.shape[0], *[1] * ~dim))
    return convert(
        div(sums, divisor or count, rounding_mode=None if is_float else "trunc"), x.dtype
    )


def window_maxima(x: Value, windows: Sequence[Taps]) -> tuple[Value, Value]:
    """The greatest of each window, and its position in the image.

    As in ATen, that is the last NaN, or else the first of equals. Going from the last dimension
    to the first keeps that order.
    """
    least = -math.inf if x.dtype.is_floating_point else x.spec.physical.bounds[0]
    least = least if x.dtype.is_floating_point else max(least, x.dtype.bounds[0])
    step, corner = 1, 0
    positions: Any = None
    for dim in range(-1, -len(windows) - 1, -1):
        taps, size = windows[dim], x.shape[dim]
        values = unfolded(x, dim, taps, least)
        tap = convert(values.argmax(2, True), int32)
        if x.dtype.is_floating_point:
            nan = where(values.isnan(), _row(x.device, values.shape[2]), -1).amax(2, True)
            tap = where(nan < 0, tap, nan)
        place = views.squeeze(gather(broadcast_to(taps.places, values.shape), 2, tap), 2)
        chosen = place * step
        if positions is not None:
            chosen = chosen + gather(_around(positions, dim), 1, clamp(place, 0, size - 1))
        corner = (
            corner + views.reshape(taps.places[:, 0], (taps.places.shape[0], *[1] * ~dim)) * step
        )
        x, positions = _resized(gather(values, 2, tap), x, dim), _resized(chosen, x, dim)
        step *= size
    # A dilated window may miss the image, and then only this gives ATen's position.
    return x, convert(where(x == least, corner, positions), int64)
