"""The rule for `grid_sample`.

torch's decomposition gives a tap outside the image the first pixel and a weight of 0, which
spreads an infinity or a NaN from there.
"""

from typing import Any

from shaderloom import ops
from shaderloom.ops.families.resampling import cubic_weights
from shaderloom.torch.rules.table import Call, lowers

_BILINEAR, _NEAREST, _BICUBIC = range(3)
_ZEROS, _BORDER, _REFLECTION = range(3)


@lowers("grid_sampler_2d", final=True)
def grid_sample(call: Call, x: Any, grid: Any, mode: int, padding: int, aligned: bool) -> Any:
    batch, channels, height, width = x.shape
    points = grid.shape[1] * grid.shape[2]
    planes = ops.reshape(x, (batch, channels, height * width))
    grid = ops.reshape(grid, (batch, 1, points, 2))
    columns = _taps(grid[..., 0], width, mode, padding, aligned)
    terms = []
    for row, has_row, row_weight in _taps(grid[..., 1], height, mode, padding, aligned):
        along = []
        for column, has_column, weight in columns:
            places = ops.expand(row * width + column, (batch, channels, points))
            pixels = ops.where(has_row & has_column, ops.gather(planes, 2, places), 0)
            along.append(pixels * weight)
        terms.append(sum(along[1:], along[0]) * row_weight)
    return ops.reshape(sum(terms[1:], terms[0]), call.shape)


def _taps(grid: Any, size: Any, mode: int, padding: int, aligned: bool) -> list[tuple[Any, ...]]:
    """Along one side: where each tap reads, whether that is in the image, and its weight."""
    half = ops.scalar_tensor(size - aligned) / 2
    at = (grid + 1) * half if aligned else (grid + 1) * half - 0.5
    if mode != _BICUBIC:
        at = _padded(at, size, padding, aligned)
    below = ops.floor(at)
    if mode == _NEAREST:
        places, weights = [ops.round(at)], [1]
    elif mode == _BILINEAR:
        places, weights = [below, below + 1], [1 - (at - below), at - below]
    else:
        places = [_padded(below + tap, size, padding, aligned) for tap in range(-1, 3)]
        weights = cubic_weights(at - below)
    inside = [(each > -1) & (each < size) for each in places]
    safe = [ops.where(ok, each, 0).to("int32") for ok, each in zip(inside, places, strict=True)]
    return list(zip(safe, inside, weights, strict=True))


def _padded(at: Any, size: Any, padding: int, aligned: bool) -> Any:
    if padding == _ZEROS:
        return at
    if padding == _REFLECTION:
        period, edge = 2 * (size - aligned), 0.0 if aligned else 0.5
        distance = ops.abs(at + edge)
        rest = distance - ops.trunc(distance / period) * period
        at = ops.minimum(rest, period - rest) - edge
    # NaN becomes 0.
    return ops.where(at > 0, ops.minimum(at, size - 1), 0)
