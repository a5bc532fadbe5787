"""Random tensors, which match torch's in distribution and not in bits."""

import math
from collections.abc import Sequence
from typing import Any

from shaderloom.core import domains
from shaderloom.core.dtypes import DType, bfloat16, float16, float32, int32, int64
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.specs import Shape
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import shape_of
from shaderloom.ops.families.maps import convert
from shaderloom.ops.families.random_kernels import (
    checked,
    random_categories,
    random_floats,
    random_integers,
)
from shaderloom.ops.families.sorting import argsort, topk
from shaderloom.ops.planning.draws import Draw, next_draw
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.ops.planning.promotion import is_integer, require_operator_dtype
from shaderloom.ops.planning.shapes import Dims, as_sizes

_SIGNIFICAND_BITS = {float32: 24, float16: 11, bfloat16: 8}
# With more elements, enough 32-bit keys are equal to show in a permutation.
_MAX_FOR_ONE_KEY = 1 << 16
# A row's weights become integers with about this sum. Rounding each leaves that within int32.
_TOTAL_WEIGHT, _MAX_CATEGORIES = 2.0**30, 1 << 24


def _require_floats(dtype: DType) -> None:
    if not dtype.is_floating_point:
        raise ArgumentError(f"It is defined for floats, and not for {dtype}.")


def _floats(
    plan: Plan, distribution: str, shape: Shape, dtype: Any, storage: str, given: Any
) -> Value:
    chosen = float32 if dtype is None else plan.dtype(dtype)
    _require_floats(chosen)
    samples = random_floats(next_draw(plan, given), shape, distribution, _SIGNIFICAND_BITS[chosen])
    return convert(samples, chosen, storage)


@operator
def rand(
    *sizes: Any,
    size: Dims | None = None,
    dtype: Any = None,
    device: Any = None,
    storage: str = "buffer",
    _draw: Any = None,
) -> Value:
    """Uniform samples of [0, 1), by default float32."""
    return _floats(device, "uniform", shape_of(sizes, size), dtype, storage, _draw)


@operator
def randn(
    *sizes: Any,
    size: Dims | None = None,
    dtype: Any = None,
    device: Any = None,
    storage: str = "buffer",
    _draw: Any = None,
) -> Value:
    """Samples of the standard normal distribution, by default float32."""
    return _floats(device, "normal", shape_of(sizes, size), dtype, storage, _draw)


@operator(_traits=Trait.INTERNAL)
def standard_exponential(
    size: Dims, *, device: Any = None, storage: str = "buffer", _draw: Any = None
) -> Value:
    return _floats(device, "exponential", as_sizes(size), float32, storage, _draw)


@operator(_traits=Trait.INTERNAL)
def checked_deviations(input: Value) -> Value:
    return checked(input, domains.DEVIATIONS)


def _integer_dtype(plan: Plan, dtype: Any, first: int, last: int) -> DType:
    """The dtype that is named, or int64. It must hold each integer of the range."""
    chosen = int64 if dtype is None else plan.dtype(dtype)
    require_operator_dtype(chosen)
    exact = 1 << _SIGNIFICAND_BITS.get(chosen, 0)
    least, greatest = (-exact, exact) if chosen.is_floating_point else chosen.bounds
    if first < least or last > greatest:
        raise ArgumentError(
            f"{chosen} does not hold every integer from {first} to {last}. Take a wider dtype."
        )
    return chosen


@operator
def randint(
    *args: Any,
    low: int | None = None,
    high: int | None = None,
    size: Sequence[int] | None = None,
    dtype: Any = None,
    device: Any = None,
    storage: str = "buffer",
    _draw: Any = None,
) -> Value:
    """Uniform integers from low up to but not including high. `randint(high, size)` starts at 0."""
    given = [*args, *(each for each in (low, high, size) if each is not None)]
    is_in_order = low is None or (not args and high is not None)
    if not is_in_order or len(given) not in (2, 3) or not isinstance(given[-1], tuple | list):
        raise ArgumentError("It takes (high, size) or (low, high, size), with a list as the size.")
    start, stop, shape = [0, *given][-3:]
    if not is_integer(start) or not is_integer(stop):
        raise ArgumentError(f"The bounds must be integers, and are {start} and {stop}.")
    if stop <= start:
        raise ArgumentError(f"There is no integer from {start} up to {stop}.")
    chosen = _integer_dtype(device, dtype, start, stop - 1)
    samples = random_integers(next_draw(device, _draw), shape_of((), shape), start, stop - 1)
    return convert(samples, chosen, storage)


@operator
def randperm(
    n: int, *, dtype: Any = None, device: Any = None, storage: str = "buffer", _draw: Any = None
) -> Value:
    """The integers below n in random order, by default int64."""
    if n < 0:
        raise ArgumentError(f"n must not be negative, and is {n}.")
    chosen, sorts = _integer_dtype(device, dtype, 0, n - 1), 2 if n > _MAX_FOR_ONE_KEY else 1
    keys = random_integers(next_draw(device, _draw), (sorts, n), *int32.bounds)
    order = argsort(keys[0], stable=True)
    if sorts == 2:
        order = order.gather(0, argsort(keys[1]))
    return convert(order, chosen, storage)


@operator
def bernoulli(input: Value, *, _draw: Any = None) -> Value:
    """1 with the probability that each element gives, and else 0."""
    if not input.size:
        return input.device.empty(input.shape, input.dtype, input.storage)
    _require_floats(input.dtype)
    samples = random_floats(next_draw(input.device, _draw), input.shape, "uniform")
    hits = samples < checked(input, domains.PROBABILITIES)
    return convert(hits, input.dtype, input.storage)


@operator
def multinomial(
    input: Value, num_samples: int, replacement: bool = False, *, _draw: Any = None
) -> Value:
    """Indices into each row, drawn in proportion to its weights."""
    _require_floats(input.dtype)
    if input.ndim not in (1, 2) or not input.shape[-1]:
        raise ArgumentError(f"It takes one row of weights or a matrix of them, not {input.shape}.")
    categories = input.shape[-1]
    if num_samples < 1:
        raise ArgumentError(f"num_samples must be positive, and is {num_samples}.")
    if not replacement and num_samples > categories:
        raise ArgumentError(f"{num_samples} samples of {categories} categories need replacement.")
    if categories > _MAX_CATEGORIES:
        raise UnsupportedError(f"It takes at most {_MAX_CATEGORIES} categories, as torch does.")

    draw, outer = next_draw(input.device, _draw), input.shape[:-1]
    rows = views.reshape(input, (math.prod(outer), categories))
    weights = checked(rows, domains.WEIGHTS)
    largest = checked(weights.amax(1, True), domains.ROW_MAXIMA)
    sample = _with_replacement if replacement else _without_replacement
    picks = views.reshape(sample(draw, weights, largest, num_samples), (*outer, num_samples))
    return convert(picks, int64, input.storage)


def _with_replacement(draw: Draw, weights: Value, largest: Value, samples: int) -> Value:
    scaled = weights / largest
    whole = convert((scaled * (_TOTAL_WEIGHT / scaled.sum(1, True))).round(), int32)
    return random_categories(draw, whole.cumsum(1, dtype=int32), samples)


def _without_replacement(draw: Draw, weights: Value, largest: Value, samples: int) -> Value:
    """The Gumbel-top-k trick. In logarithms, no positive weight underflows to equal a zero."""
    noise = random_floats(draw, weights.shape, "exponential")
    keys = weights.log() - largest.log() - noise.log()
    picks: Value = keys.argmax(1, True) if samples == 1 else topk(keys, samples, 1)[1]
    return picks
