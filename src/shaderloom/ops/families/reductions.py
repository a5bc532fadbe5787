"""Reductions and running sums. Floats accumulate in float32, as a tree, and round once."""

import math
from typing import Any

from shaderloom.core.dtypes import DType, bool_, float32, int32, int64, uint8
from shaderloom.core.errors import ArgumentError
from shaderloom.core.sizes import maximum
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.reduce_kernels import as_three_dims, reduce_middle, scan_middle
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.promotion import result_type
from shaderloom.ops.planning.shapes import Dims, wrap_dim, wrap_dims

_reducing = operator(_traits=Trait.REDUCES)
_accumulating = operator(_traits=Trait.REDUCES | Trait.ACCUMULATES)


def _dims(x: Value, dim: Dims | None) -> list[int]:
    """None and an empty list both mean every dimension."""
    return (dim is not None and wrap_dims(dim, x.ndim)) or list(range(x.ndim))


def _finish(totals: Value, x: Value, dims: list[int], keepdim: bool, dtype: DType) -> Value:
    shape = [1 if d in dims else n for d, n in enumerate(x.shape) if keepdim or d not in dims]
    return convert(totals.strided(shape), dtype, x.storage)


def _summand(x: Value, dtype: Any) -> tuple[Value, DType]:
    """Return x as it is summed, and the result's dtype."""
    own = result_type(x)
    result = x.device.dtype(dtype) if dtype is not None else own if own.is_floating_point else int64
    if not (own.is_floating_point and result is float32):
        x = convert(x, result)
    return convert(x, int32) if x.dtype.itemsize < 4 and not result.is_floating_point else x, result


@_accumulating
def sum(
    input: Value, dim: Dims | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    """The sum. That of integers or booleans is int64."""
    dims, (x, result) = _dims(input, dim), _summand(input, dtype)
    return _finish(reduce_middle("sum", as_three_dims(x, dims)), input, dims, keepdim, result)


@_accumulating
def prod(
    input: Value, dim: Dims | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    """The product. That of integers or booleans is int64."""
    dims, (x, result) = _dims(input, dim), _summand(input, dtype)
    return _finish(reduce_middle("prod", as_three_dims(x, dims)), input, dims, keepdim, result)


@_accumulating
def mean(
    input: Value, dim: Dims | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    """The mean. That of nothing is NaN."""
    dims = _dims(input, dim)
    result = input.dtype if dtype is None else input.device.dtype(dtype)
    if not result.is_floating_point:
        raise ArgumentError(f"It needs a floating-point input or dtype, not {result}.")
    x = as_three_dims(input if input.dtype.is_floating_point else convert(input, float32), dims)
    return _finish(reduce_middle("sum", x, divisor=x.shape[1]), input, dims, keepdim, result)


@_accumulating
def var(
    input: Value,
    dim: Dims | bool | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Value:
    """The variance, in two passes. The divisor is the count less `correction`, by default 1."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if not input.dtype.is_floating_point:
        raise ArgumentError(f"It needs a floating-point input, not {input.dtype}.")
    if correction is None:
        correction = unbiased is not False
    dims = _dims(input, dim)
    x = as_three_dims(input, dims)
    count = x.shape[1]
    # Subtract the first element, so that equal values, however large, have a variance of 0.
    if count:
        x = convert(x, float32)
        x = dense(x - x.strided(x.shape, (x.spec.strides[0], 0, x.spec.strides[2])))
    means = reduce_middle("sum", x, divisor=count)
    divisor = maximum(count - correction, 0) if count else 0
    totals = reduce_middle("squared_deviation", x, centres=means, divisor=divisor)
    return _finish(totals, input, dims, keepdim, input.dtype)


def _ordered(input: Value, dims: list[int]) -> Value:
    narrow = result_type(input).kind in ("int", "uint") and input.dtype.itemsize < 4
    x = as_three_dims(convert(input, int32) if narrow else input, dims)
    if not x.shape[1]:
        raise ArgumentError(f"Dimensions {dims} of {input.shape} hold no element to choose.")
    return x


@_reducing
def amax(input: Value, dim: Dims | None = (), keepdim: bool = False) -> Value:
    """The greatest element, or NaN if there is one."""
    dims = _dims(input, dim)
    return _finish(reduce_middle("amax", _ordered(input, dims)), input, dims, keepdim, input.dtype)


@_reducing
def amin(input: Value, dim: Dims | None = (), keepdim: bool = False) -> Value:
    """The least element, or NaN if there is one."""
    dims = _dims(input, dim)
    return _finish(reduce_middle("amin", _ordered(input, dims)), input, dims, keepdim, input.dtype)


def _position(op: str, input: Value, dim: int | None, keepdim: bool) -> Value:
    if input.dtype is bool_:
        raise ArgumentError("It does not take booleans.")
    dims = _dims(input, dim)
    x = _ordered(input, dims)
    positions = reduce_middle("first_match", x, centres=reduce_middle(op, x))
    return _finish(positions, input, dims, keepdim, int64)


@_reducing
def argmax(input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    """The position of the first NaN, or else of the first greatest element."""
    return _position("amax", input, dim, keepdim)


@_reducing
def argmin(input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    """The position of the first NaN, or else of the first least element."""
    return _position("amin", input, dim, keepdim)


def _truth(every: bool, input: Value, dim: Dims | None, keepdim: bool) -> Value:
    dims = list(range(input.ndim)) if dim is None else wrap_dims(dim, input.ndim)
    extremes = reduce_middle(
        "amin" if every else "amax", as_three_dims(convert(input, bool_), dims)
    )
    return _finish(extremes > 0, input, dims, keepdim, uint8 if input.dtype is uint8 else bool_)


@operator
def any(input: Value, dim: Dims | None = None, keepdim: bool = False) -> Value:
    """Whether some element is not zero."""
    return _truth(False, input, dim, keepdim)


@operator
def all(input: Value, dim: Dims | None = None, keepdim: bool = False) -> Value:
    """Whether no element is zero."""
    return _truth(True, input, dim, keepdim)


@_accumulating
def cumsum(input: Value, dim: int, *, dtype: Any = None) -> Value:
    """The running sum along a dimension. That of integers or booleans is int64."""
    dim = wrap_dim(dim, input.ndim)
    x, result = _summand(input, dtype)
    if result is bool_ and x.size and x.ndim:
        raise ArgumentError("A running sum cannot be bool.")
    shape = x.shape or (1,)
    three = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
    return convert(scan_middle(dense(x).strided(three)).strided(x.shape), result, input.storage)
