"""`interpolate`. Its steps take a graph's tensors too, so that a model's tables are folded."""

import math
from collections.abc import Sequence
from typing import Any

from shaderloom.core.dtypes import float32, uint8
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.sizes import combine, maximum, minimum
from shaderloom.core.specs import Shape
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import filled
from shaderloom.ops.families.elementwise import where
from shaderloom.ops.families.gemm import require_floats
from shaderloom.ops.families.indexing import index_select
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.pooling import adaptive_avg_pool2d, adaptive_avg_pool3d
from shaderloom.ops.families.resampling import interpolation_taps, nearest_positions, spacing_of
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import Dims

RADII = {"bilinear": 1, "bicubic": 2, "lanczos": 3}
"""The modes that can antialias, and how many pixels their filters reach."""

_NEAREST = ("nearest", "nearest-exact")
_RANKS = {"linear": 1, **dict.fromkeys(RADII, 2), "trilinear": 3}
# ATen takes its vectorized kernel for any image whose new height and width add up to no more.
_SMALL_IMAGE = 128

Resize = tuple[int, Any, Any, float | None]
"""A dimension, with its old size, its new one and its factor."""


def resizes(old: Shape, new: Sequence[Any], scales: Sequence[float | None]) -> list[Resize]:
    """In ATen's order, which is last first."""
    return [(dim, old[dim], new[dim], scale) for dim, scale in enumerate(scales, 2)][::-1]


def is_vectorized(shape: Sequence[Any], channels_last: bool) -> Any:
    """Whether ATen makes `shape` with its kernel for channels that lie last. It may be a size."""
    wide = combine("<", 3, shape[1]) if channels_last and len(shape) > 3 else 0
    small = combine("<=", sum(shape[2:]), _SMALL_IMAGE) if len(shape) == 4 else 0
    return maximum(wide, small) + 0


def resize_nearest(x: Any, steps: Sequence[Resize], exact: bool, vectorized: Any) -> Any:
    for dim, size, count, scale in steps:
        places = nearest_positions(size, count, scale, exact, vectorized, device=x.device)
        x = index_select(x, dim, places)
    return x


def resize_linear(
    x: Any, steps: Sequence[Resize], aligned: bool, cubic: bool, vectorized: Any
) -> Any:
    """The result is float32."""
    dtype, x = str(x.dtype), x.to(float32)
    for dim, size, count, scale in steps:
        taps = interpolation_taps(
            size, count, scale, aligned, cubic, dtype, vectorized, device=x.device
        )
        shape = (taps[0].size, *[1] * (x.ndim - dim - 1))
        first, *others = (
            index_select(x, dim, places) * views.reshape(weights, shape)
            for places, weights in zip(taps, taps[len(taps) // 2 :], strict=False)
        )
        x = sum(others, first)
    return x


@operator(_traits=Trait.INTERNAL)
def resize_antialiased(input: Value, steps: Sequence[Any], aligned: bool, radius: int) -> Value:
    x = convert(input, float32)
    for dim, size, count, scale in steps:
        if count != size:
            x = _filtered(x, dim, count, spacing_of(size, count, scale, aligned), radius)
    return convert(x, input.dtype, input.storage)


def _filtered(x: Value, dim: int, count: int, spacing: Any, radius: int) -> Value:
    plan, size, before, after = x.device, x.shape[dim], x.shape[:dim], x.shape[dim + 1 :]
    if not x.size:
        return plan.empty((*before, count, *after))
    max_taps = minimum(2 * radius * maximum(combine("ceil", spacing), 1) + 2, size)
    window = {"count": count, "spacing": spacing, "radius": radius, "max_taps": max_taps}

    def sliced_sums(lines: Value) -> Value:
        return plan.launch("antialias", {}, x=lines, **window).outputs["out"]

    out = sliced_sums(dense(x, "buffer").strided((math.prod(before), size, math.prod(after))))
    if out.shape[2] > 1:
        totals = sliced_sums(filled(plan, (1, size, 1), 1, float32, "buffer")).sum(2)
        out = out.sum(2) / where(totals == 0, 1, totals)
    return views.reshape(out, (*before, count, *after))


@operator
def interpolate(
    input: Value,
    size: Dims | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Value:
    """Resize the last one to three dimensions of [batch, channels, ...]."""
    _check_mode(input, mode, align_corners, antialias)
    shape, scales = _new_shape(input, size, scale_factor, recompute_scale_factor)
    if mode == "area":
        if input.ndim == 3:
            row = adaptive_avg_pool2d(views.unsqueeze(input, 2), (1, shape[2]))
            return views.squeeze(row, 2)
        return (adaptive_avg_pool2d if input.ndim == 4 else adaptive_avg_pool3d)(input, shape[2:])
    steps = resizes(input.shape, shape, scales)
    if antialias:
        return resize_antialiased(input, steps, bool(align_corners), RADII[mode])
    channels_last = views.permute(input, (0, *range(2, input.ndim), 1)).spec.is_contiguous
    vectorized = is_vectorized(shape, channels_last)
    if mode in _NEAREST:
        out = resize_nearest(input, steps, mode == "nearest-exact", vectorized)
    else:
        out = resize_linear(input, steps, bool(align_corners), mode == "bicubic", vectorized)
    return convert(out, input.dtype, input.storage)


def _check_mode(x: Value, mode: str, align_corners: bool | None, antialias: bool) -> None:
    if mode not in (modes := (*_NEAREST, "area", *_RANKS)):
        raise ArgumentError(f"mode is one of {', '.join(modes)}, not {mode!r}.")
    ranks = [_RANKS[mode] + 2] if mode in _RANKS else [3, 4, 5]
    if x.ndim not in ranks or 0 in x.shape[1:]:
        raise ArgumentError(
            f"The mode '{mode}' takes {' or '.join(map(str, ranks))} dimensions, of which only "
            f"the batch may be empty, not {x.shape}."
        )
    if align_corners is not None and mode not in _RANKS:
        raise ArgumentError(f"The mode '{mode}' takes no align_corners.")
    if antialias and mode not in RADII:
        raise ArgumentError(f"antialias needs one of the modes {', '.join(RADII)}, not '{mode}'.")
    if mode == "lanczos" and (align_corners or not antialias):
        raise ArgumentError("The mode 'lanczos' needs antialias=True, and cannot align corners.")
    if x.dtype is uint8 and mode in RADII:
        raise UnsupportedError(
            "ATen finds the weights for uint8 in float64, which only a model from torch can "
            "match. Convert the image to float32."
        )
    if mode not in _NEAREST:
        require_floats(x)


def _new_shape(
    x: Value, size: Any, scale_factor: Any, recompute: bool | None
) -> tuple[Shape, Sequence[float | None]]:
    """Also return the factors by which to find positions, where the sizes do not decide."""
    if (size is None) == (scale_factor is None) or (recompute and size is not None):
        raise ArgumentError("It takes a size, or else a scale_factor, which it may recompute.")
    rank, given = x.ndim - 2, scale_factor if size is None else size
    listed = tuple(given) if isinstance(given, Sequence) else (given,) * rank
    if len(listed) != rank or not all(0 < each < math.inf for each in listed):
        raise ArgumentError(f"An input of {x.shape} needs 1 or {rank} positive numbers: {given}.")
    if size is not None:
        return (*x.shape[:2], *listed), [None] * rank
    pairs = zip(x.shape[2:], listed, strict=True)
    sizes = [combine("trunc", combine("real*", n, float(factor))) for n, factor in pairs]
    if 0 in sizes:
        raise ArgumentError(f"A scale_factor of {given} leaves nothing of {x.shape}.")
    return (*x.shape[:2], *sizes), [None] * rank if recompute else listed
