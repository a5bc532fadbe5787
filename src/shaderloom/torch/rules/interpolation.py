"""Rules for `interpolate`. torch's decompositions read other pixels than its kernels do."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch._prims_common import is_contiguous_for_memory_format_or_false

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.ops.families import interpolation
from shaderloom.ops.families.interpolation import Resize
from shaderloom.ops.families.resampling import cubic_weights
from shaderloom.torch.rules.table import Call, lowers

Taps = tuple[np.ndarray, np.ndarray, float]
"""Sources and their weights, both [taps, count], and the weight that decides their precision."""


def _resizes(call: Call, x: Any, scales: Sequence[Any]) -> list[Resize]:
    if call.node.target._overloadname == "vec":  # type: ignore[union-attr]
        scales = scales[0] or [None] * (x.ndim - 2)
    if not all(isinstance(each, int | float | None) for each in scales):
        raise UnsupportedError("Its scale factor cannot depend on a size. Give the new size.")
    return interpolation.resizes(x.shape, call.shape, scales)


def _is_vectorized(call: Call, x: Any) -> Any:
    layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    channels_last = is_contiguous_for_memory_format_or_false(call.fakes[0], memory_format=layout)
    return interpolation.is_vectorized(call.shape, channels_last)


@lowers("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", final=True)
def nearest(call: Call, x: Any, _: Any, *scales: Any, exact: bool = False) -> Any:
    steps = _resizes(call, x, scales)
    return interpolation.resize_nearest(x, steps, exact, _is_vectorized(call, x))


@lowers(*(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)), final=True)
def nearest_exact(call: Call, *args: Any) -> Any:
    return nearest(call, *args, exact=True)


@lowers("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", final=True)
def linear(call: Call, x: Any, _: Any, aligned: bool, *scales: Any, cubic: bool = False) -> Any:
    steps = _resizes(call, x, scales)
    if not x.dtype.is_floating_point:
        return _in_fixed_point(x, steps, aligned, partial(_interpolating_taps, cubic))
    return interpolation.resize_linear(x, steps, aligned, cubic, _is_vectorized(call, x))


@lowers("upsample_bicubic2d", final=True)
def bicubic(call: Call, *args: Any) -> Any:
    return linear(call, *args, cubic=True)


def antialiased(radius: int, call: Call, x: Any, _: Any, aligned: bool, *scales: Any) -> Any:
    steps = _resizes(call, x, scales)
    if not x.dtype.is_floating_point:
        return _in_fixed_point(x, steps, aligned, partial(_antialiasing_taps, radius))
    return interpolation.resize_antialiased(x, steps, aligned, radius)


for _mode, _radius in interpolation.RADII.items():
    lowers(f"_upsample_{_mode}2d_aa", final=True)(partial(antialiased, _radius))


def _in_fixed_point(
    x: Any, steps: Sequence[Resize], aligned: bool, find_taps: Callable[..., Taps]
) -> Any:
    """uint8 images get 16-bit weights, which are found in float64, and round after each pass."""
    for dim, size, count, scale in steps:
        if not (isinstance(size, int) and isinstance(count, int)):
            raise UnsupportedError(
                f"An image of {x.dtype} needs a fixed height and width. Convert it to float32."
            )
        if size == count:
            continue
        if aligned:
            spacing = (size - 1) / (count - 1) if count > 1 else 0.0
        else:
            spacing = 1 / scale if scale else size / count
        places, weights, largest = find_taps(size, count, spacing, aligned)
        one = next((1 << n for n in range(22) if largest * (2 << n) + 0.5 >= 2**15), 1 << 22)
        whole = np.trunc(weights * one + np.copysign(0.5, weights)).astype(np.int32)
        sources = x.device.constant(places.clip(0, size - 1).astype(np.int32))
        factors = x.device.constant(whole.reshape(*whole.shape, *[1] * (x.ndim - dim - 1)))
        total = ops.sum(ops.index(x, [*[None] * dim, sources]) * factors, dim, dtype="int32")
        x = ops.clamp((total + one // 2) // one, 0, 255).to(x.dtype)
    return x


def _interpolating_taps(cubic: bool, size: int, count: int, spacing: float, aligned: bool) -> Taps:
    centers = np.arange(count) * spacing if aligned else (np.arange(count) + 0.5) * spacing - 0.5
    centers = centers if cubic else centers.clip(0)
    below = np.minimum(np.floor(centers.astype(np.float32)), size - 1)
    t = (centers - below).clip(0, 1)
    weights = np.array(cubic_weights(t) if cubic else [1 - t, t])
    places = (below + np.arange(len(weights))[:, None] - cubic).clip(0, size - 1)
    # Taps beyond an edge join the one on it before they are rounded.
    largest = weights[0].max()
    for tap in range(1, len(weights)):
        joined = np.where(places[tap] == places[tap - 1], weights[tap - 1], 0)
        weights[tap - 1] -= joined
        weights[tap] += joined
        largest = max(largest, weights[tap].max())
    return places, weights, largest


def _antialiasing_taps(radius: int, size: int, count: int, spacing: float, aligned: bool) -> Taps:
    """What convolution/antialias.glsl finds in float32."""
    widening, centers = max(spacing, 1), (np.arange(count) + 0.5) * spacing
    start = np.trunc(centers - radius * widening + 0.5).clip(0)
    end = np.trunc(centers + radius * widening + 0.5).clip(None, size)
    places = start + np.arange(max((end - start).max(), 1))[:, None]
    t = abs((places - centers + 0.5) * (1 / widening))
    if radius == 2:
        weights = np.where(t < 1, (1.5 * t - 2.5) * t * t + 1, ((2.5 - 0.5 * t) * t - 4) * t + 2)
    else:
        weights = 1 - t if radius == 1 else np.sinc(t) * np.sinc(t / 3)
    weights = np.where((t < radius) & (places < end), weights, 0)
    totals = weights.cumsum(0)[-1]
    weights /= np.where(totals == 0, 1, totals)
    return places, weights, weights.max()
