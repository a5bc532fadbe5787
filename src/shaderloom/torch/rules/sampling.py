"""The rule for `grid_sample`.

torch's decomposition gives a tap outside the image the first pixel and a weight of 0, which
spreads an infinity or a NaN from there.
"""

import math
from typing import Any

from shaderloom import ops
from shaderloom.ops.families.resampling import cubic_weights
from shaderloom.torch.rules.table import Call, lowers

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


@lowers("grid_sampler_2d", "grid_sampler_3d", final=True)
def grid_sample(call: Call, x: Any, grid: Any, mode: int, padding: int, aligned: bool) -> Any:
    (batch, channels, *sizes), points = x.shape, math.prod(grid.shape[1:-1])
    planes = ops.reshape(x, (batch, channels, math.prod(sizes)))
    grid = ops.reshape(grid, (batch, 1, points, len(sizes)))
    # A point's coordinates start with that of the last dimension.
    options = mode, padding, aligned, len(sizes) == 3
    sides = [_taps(grid[..., ~dim], size, *options) for dim, size in enumerate(sizes)]

    def blended(dim: int, places: Any, inside: Any) -> Any:
        """The weighted sum over the taps of this side and those after it."""
        if dim == len(sizes):
            pixels = ops.gather(planes, 2, ops.expand(places, (batch, channels, points)))
            return ops.where(inside, pixels, 0)
        terms = []
        for at, is_inside, weight in sides[dim]:
            so_far = (places * sizes[dim] + at, inside & is_inside) if dim else (at, is_inside)
            terms.append(blended(dim + 1, *so_far) * weight)
        return sum(terms[1:], terms[0])

    return ops.reshape(blended(0, None, None), call.shape)


def _taps(
    grid: Any, size: Any, mode: int, padding: int, aligned: bool, volume: bool
) -> list[tuple[Any, ...]]:
    """Along one side: where each tap reads, whether that is in the image, and its weight.

    ATen's kernel for volumes skips the taps outside, and moves a position of NaN to the far edge.
    """
    half = ops.scalar_tensor(size - aligned) / 2
    at = (grid + 1) * half if aligned else (grid + 1) * half - 0.5
    if mode != _BICUBIC:
        at = _padded(at, size, padding, aligned, volume)
    below = ops.floor(at)
    if mode == _NEAREST:
        places, weights = [ops.round(at)], [1]
    elif mode == _BILINEAR:
        places, weights = [below, below + 1], [1 - (at - below), at - below]
    else:
        places = [_padded(below + tap, size, padding, aligned) for tap in range(-1, 3)]
        weights = cubic_weights(at - below)
    inside = [(each > -1) & (each < size) for each in places]
    if volume and mode == _BILINEAR:
        weights = [ops.where(ok, each, 0) for ok, each in zip(inside, weights, strict=True)]
    safe = [ops.where(ok, each, 0).to("int32") for ok, each in zip(inside, places, strict=True)]
    return list(zip(safe, inside, weights, strict=True))


def _padded(at: Any, size: Any, padding: int, aligned: bool, volume: bool = False) -> Any:
    if padding == _ZEROS:
        return at
    if padding == _REFLECTION:
        period, edge = 2 * (size - aligned), 0.0 if aligned else 0.5
        distance = ops.abs(at + edge)
        rest = distance - ops.trunc(distance / period) * period
        at = ops.minimum(rest, period - rest) - edge
    if volume:
        return ops.where(at < size - 1, ops.maximum(at, 0), size - 1)
    # NaN becomes 0.
    return ops.where(at > 0, ops.minimum(at, size - 1), 0)
