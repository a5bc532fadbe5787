"""Rules for `interpolate`. torch's decompositions read other pixels than its kernels do."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch._prims_common import is_contiguous_for_memory_format_or_false

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.core.sizes import combine, maximum
from shaderloom.ops.families.resampling import cubic_weights, interpolation_taps, nearest_positions
from shaderloom.torch.rules.table import Call, lowers

# ATen takes its vectorized kernel for any image whose new height and width add up to no more.
_SMALL_IMAGE = 128


def _dimensions(call: Call, x: Any, scales: Sequence[Any]) -> list[tuple[int, Any, Any, Any]]:
    """Each dimension to resize, last first, with its old size, its new one and its factor."""
    if call.node.target._overloadname == "vec":  # type: ignore[union-attr]
        scales = scales[0] or [None] * (x.ndim - 2)
    if not all(isinstance(each, int | float | None) for each in scales):
        raise UnsupportedError("Its scale factor cannot depend on a size. Give the new size.")
    return [(d, x.shape[d], call.shape[d], scale) for d, scale in enumerate(scales, 2)][::-1]


def _is_vectorized(call: Call, x: Any) -> Any:
    """Whether eager takes its kernel for channels that lie last. The answer may be a size."""
    if x.ndim == 3:
        return 0
    layout = torch.channels_last if x.ndim == 4 else torch.channels_last_3d
    channels_last = is_contiguous_for_memory_format_or_false(call.fakes[0], memory_format=layout)
    wide = combine("<", 3, x.shape[1]) if channels_last else 0
    small = combine("<=", sum(call.shape[2:]), _SMALL_IMAGE) if x.ndim == 4 else 0
    return maximum(wide, small) + 0


@lowers("upsample_nearest1d", "upsample_nearest2d", "upsample_nearest3d", final=True)
def nearest(call: Call, x: Any, _: Any, *scales: Any, exact: bool = False) -> Any:
    vectorized = _is_vectorized(call, x)
    for dim, size, count, scale in _dimensions(call, x, scales):
        x = ops.index_select(x, dim, nearest_positions(size, count, scale, exact, vectorized))
    return x


@lowers(*(f"_upsample_nearest_exact{rank}d" for rank in (1, 2, 3)), final=True)
def nearest_exact(call: Call, *args: Any) -> Any:
    return nearest(call, *args, exact=True)


@lowers("upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d", final=True)
def linear(call: Call, x: Any, _: Any, aligned: bool, *scales: Any, cubic: bool = False) -> Any:
    dimensions, dtype = _dimensions(call, x, scales), x.dtype
    if not dtype.is_floating_point:
        for dim, size, count, scale in dimensions:
            x = _in_fixed_point(x, dim, size, count, scale, aligned, cubic)
        return x
    x, vectorized = x.to("float32"), _is_vectorized(call, x)
    for dim, size, count, scale in dimensions:
        taps = interpolation_taps(size, count, scale, aligned, cubic, str(dtype), vectorized)
        x = _weighted(x, dim, taps[: len(taps) // 2], taps[len(taps) // 2 :])
    return x


@lowers("upsample_bicubic2d", final=True)
def bicubic(call: Call, *args: Any) -> Any:
    return linear(call, *args, cubic=True)


def _weighted(x: Any, dim: int, places: Sequence[Any], weights: Sequence[Any]) -> Any:
    shape = (weights[0].size, *[1] * (x.ndim - dim - 1))
    first, *others = (
        ops.index_select(x, dim, place) * ops.reshape(weight, shape)
        for place, weight in zip(places, weights, strict=True)
    )
    return sum(others, first)


def _in_fixed_point(
    x: Any, dim: int, size: Any, count: Any, scale: Any, aligned: bool, cubic: bool
) -> Any:
    """uint8 images get 16-bit weights, which are found in float64, and round after each pass."""
    if not (isinstance(size, int) and isinstance(count, int)):
        raise UnsupportedError(f"An image of {x.dtype} needs a fixed height and width.")
    if size == count:
        return x
    if aligned:
        centers = np.arange(count) * ((size - 1) / (count - 1) if count > 1 else 0.0)
    else:
        centers = (np.arange(count) + 0.5) * (1 / scale if scale else size / count) - 0.5
    centers = centers if cubic else centers.clip(0)
    below = np.minimum(np.floor(centers.astype(np.float32)), size - 1)
    t = (centers - below).clip(0, 1)
    weights = np.array(cubic_weights(t) if cubic else [1 - t, t])
    places = (below + np.arange(len(weights))[:, None] - cubic).clip(0, size - 1).astype(np.int32)
    # Taps beyond an edge join the one on it before they are rounded.
    largest = weights[0].max()
    for tap in range(1, len(weights)):
        joined = np.where(places[tap] == places[tap - 1], weights[tap - 1], 0)
        weights[tap - 1] -= joined
        weights[tap] += joined
        largest = max(largest, weights[tap].max())
    one = next(1 << bits for bits in range(22) if largest * (2 << bits) + 0.5 >= 2**15)
    whole = np.trunc(weights * one + np.copysign(0.5, weights)).astype(np.int32)
    tables = ([x.device.constant(row) for row in table] for table in (places, whole))
    total = _weighted(x.to("int32"), dim, *tables)
    return ops.clamp((total + one // 2) // one, 0, 255).to(x.dtype)
