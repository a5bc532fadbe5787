"""Inputs that find faults: seeded values, special values, and sizes around a tile's edge."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from shaderloom.core.dtypes import DType, bfloat16, float16, float32
from shaderloom.testing.compare import Array, bits


def edge_sizes(tile: int) -> list[int]:
    return sorted({1, tile - 1, tile, tile + 1, 2 * tile + 1} - {0})


def random_values(
    rng: np.random.Generator, shape: int | Sequence[int], dtype: DType, *, special: bool
) -> Array:
    """Return moderate values; with `special`, up to half of them are special ones instead."""
    shape = (shape,) if isinstance(shape, int | np.integer) else tuple(shape)
    size = math.prod(shape)
    if dtype.is_floating_point:
        values = (2 * rng.standard_normal(size, np.float32)).astype(dtype.numpy)
    else:
        least, greatest = dtype.bounds
        values = rng.integers(max(least, -100), min(greatest, 100) + 1, size).astype(dtype.numpy)
    if special:
        pool = special_values(dtype)
        # Each appears several times where there is room, so that two inputs' specials meet.
        count = min(size // 2, 8 * pool.size)
        values[rng.permutation(size)[:count]] = np.resize(rng.permutation(pool), count)
    return values.reshape(shape)


def with_sparse_specials(rng: np.random.Generator, values: Array) -> Array:
    """Put in a NaN, infinities and a negative zero: so few that most results stay finite."""
    specials = rng.permutation([math.nan, math.inf, -math.inf, -0.0])[: (values.size + 7) // 8]
    flat = values.flatten()
    flat[rng.permutation(values.size)[: specials.size]] = specials
    return flat.reshape(values.shape)


def float_argument(rng: np.random.Generator, shape: tuple[int, ...]) -> Any:
    """Between 1 and 4, and exact in every float dtype."""
    return ((2 * rng.integers(32, 128, shape) + 1) / 64).tolist()


@functools.cache
def special_values(dtype: DType) -> Array:
    """Return NaN, infinities, zeros, extremes and ties; or an integer dtype's edges.

    float32 and bfloat16 subnormals are left out, since a driver may read them as zero.
    """
    if not dtype.is_floating_point:
        least, greatest = dtype.bounds
        edges = (least, least + 1, -1, 0, 1, 2, 255, 256, 2**24 + 1, 2**31, greatest - 1, greatest)
        return np.array(sorted({v for v in edges if least <= v <= greatest}), dtype.numpy)

    info = ml_dtypes.finfo(dtype.numpy)  # type: ignore[no-untyped-call]
    step = float(info.eps)
    magnitudes = [0.0, math.inf, float(info.max), float(info.tiny), 1.0, 2.0]
    # Ties of rounding to an integer, and addends whose sum with 1 or 1 + step is a tie.
    magnitudes += [0.5, 1.5, 2.5, 1 + step, step / 2]
    if dtype is float16:
        magnitudes.append(float(info.smallest_subnormal))
    if dtype is float32:
        # Ties of narrowing to float16 and to bfloat16.
        magnitudes += [2049.0, 2051.0, 65520.0, 1 + 2.0**-8, 1 + 3 * 2.0**-8]
    return np.array([math.nan, *magnitudes, *(-m for m in magnitudes)]).astype(dtype.numpy)


def round_once(values: Array, dtype: DType) -> Array:
    """Convert to `dtype`, to nearest-even, with no rounding on the way."""
    with np.errstate(all="ignore"):
        if dtype is bfloat16 and values.dtype == np.float64:
            # The cast goes through float32. Rounding that step to odd keeps a near tie from
            # becoming a tie.
            near = values.astype(np.float32)
            inexact = np.isfinite(near) & (near != values)
            toward_zero = bits(near) - (inexact & (np.abs(near) > np.abs(values)))
            values = np.asarray(toward_zero | inexact, np.uint32).view(np.float32)
        return values.astype(dtype.numpy)
