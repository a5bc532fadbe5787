"""Where `interpolate` reads its input along one dimension, as ATen's CPU kernels work it out.

ATen does so in float32, and whether a position rounds across a whole number decides the pixel.
The tables are buffers in any storage, since that is how kernels read indices.
"""

from typing import Any

from shaderloom.core.dtypes import float32, int32
from shaderloom.core.sizes import combine
from shaderloom.ops.families.creation import arange, filled
from shaderloom.ops.families.elementwise import add, clamp
from shaderloom.ops.families.maps import convert
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.ops.planning.promotion import cast_scalar

# The parameter of Keys' cubic convolution.
_A = -0.75


def spacing_of(size: int, count: int, scale: float | None, align_corners: bool = False) -> Any:
    """The distance in the input between neighbours of the result."""
    if align_corners:
        step = combine("real/", size - 1, count - 1) if count > 1 else 0.0
    else:
        step = 1 / scale if scale and scale > 0 else combine("real/", size, count)
    return cast_scalar(step, float32)


def _centers(plan: Plan, count: int, step: float) -> Value:
    """step * (i + 0.5) - 0.5, which ATen rounds once."""
    return add(-0.5, arange(count, dtype=float32, device=plan) + 0.5, alpha=step)


def _inside(positions: Value, size: int) -> Value:
    return clamp(convert(positions, int32), 0, size - 1)


@operator(_traits=Trait.INTERNAL)
def nearest_positions(
    size: int,
    count: int,
    scale: float | None,
    exact: bool,
    vectorized: int,
    *,
    device: Any = None,
    storage: str = "buffer",
) -> Value:
    """The source of each of `count` elements. `vectorized` picks one of ATen's two kernels."""
    if vectorized and not exact and count in (size, 2 * size):
        places = arange(count, dtype=int32, device=device)
        return places if count == size else places // 2
    step = spacing_of(size, count, scale)
    if exact and not vectorized:
        return _inside(_centers(device, count, step) + 0.5, size)
    return _inside((arange(count, dtype=float32, device=device) + 0.5 * exact) * step, size)


@operator(_traits=Trait.INTERNAL)
def interpolation_taps(
    size: int,
    count: int,
    scale: float | None,
    align_corners: bool,
    cubic: bool,
    image_dtype: str,
    vectorized: int,
    *,
    device: Any = None,
    storage: str = "buffer",
) -> list[Value]:
    """The two or four sources of each of `count` elements, and then their weights."""
    if not cubic and count == size:
        weights = [filled(device, (count,), each, float32, "buffer") for each in (1, 0)]
        return [arange(count, dtype=int32, device=device) for _ in weights] + weights
    step = spacing_of(size, count, scale, align_corners)
    if align_corners:
        centers = arange(count, dtype=float32, device=device) * step
    else:
        centers = _centers(device, count, step)
    centers = centers if cubic else clamp(centers, 0.0)
    below = clamp(centers.floor(), None, size - 1)
    t = clamp(centers - below, 0.0, 1.0)

    def rounded(x: Value) -> Value:
        """Only the vectorized kernel, which is not cubic, keeps its weights in float32."""
        if image_dtype == float32 or (not cubic and vectorized):
            return x
        return convert(convert(x, device.dtype(image_dtype)), float32)

    t = t if cubic else rounded(t)
    weights = list(map(rounded, cubic_weights(t) if cubic else [1 - t, t]))
    return [_inside(below + (tap - cubic), size) for tap in range(len(weights))] + weights


def cubic_weights(t: Any) -> list[Any]:
    """Those of four neighbours, for a point that lies `t` past the second."""

    def near(x: Any) -> Any:
        return ((_A + 2) * x - (_A + 3)) * x * x + 1

    def far(x: Any) -> Any:
        return ((_A * x - 5 * _A) * x + 8 * _A) * x - 4 * _A

    return [far(t + 1), near(t), near(1 - t), far((1 - t) + 1)]
