"""Reductions and running totals. Floats accumulate in float32, as a tree, and round once."""

import math
from typing import Any

from shaderloom.core.dtypes import DType, bfloat16, bool_, float16, float32, int32, int64, uint8
from shaderloom.core.errors import ArgumentError
from shaderloom.core.sizes import maximum
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.reduce_kernels import as_three_dims, reduce_middle, scan_middle
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.promotion import require_operator_dtype, result_type
from shaderloom.ops.planning.shapes import Dims, wrap_dim, wrap_dims

_reducing = operator(_traits=Trait.REDUCES)
_accumulating = operator(_traits=Trait.REDUCES | Trait.ACCUMULATES)


def _dims(x: Value, dim: Dims | None) -> list[int]:
    """None and an empty list both mean every dimension."""
    return (dim is not None and wrap_dims(dim, x.ndim)) or list(range(x.ndim))


def _reduce(
    op: str, x: Value, dims: list[int], keepdim: bool, dtype: DType, /, **options: Any
) -> Value:
    require_operator_dtype(x.dtype)
    require_operator_dtype(dtype)
    shape = [1 if d in dims else n for d, n in enumerate(x.shape) if keepdim or d not in dims]
    results = reduce_middle(op, as_three_dims(x, dims), dtype, **options)
    return convert(results.strided(shape), dtype, x.storage)


def _count(x: Value, dims: list[int]) -> int:
    return math.prod(size for d, size in enumerate(x.shape) if d in dims)


def _total_dtype(x: Value, dtype: Any) -> DType:
    own = result_type(x)
    return x.device.dtype(dtype) if dtype is not None else own if own.is_floating_point else int64


def _total(op: str, input: Value, dim: Dims | None, keepdim: bool, dtype: Any) -> Value:
    """The terms are converted to the result's dtype first. Integers wrap alike without that."""
    dims, result = _dims(input, dim), _total_dtype(input, dtype)
    same_kind = input.dtype.is_floating_point == result.is_floating_point and result is not bool_
    x = input if same_kind else convert(input, result)
    rounds = result in (float16, bfloat16) and x.dtype is not result
    totals = _reduce(op, x, dims, keepdim, result, rounds_terms=rounds)
    return convert(totals, result, input.storage)


@_accumulating
def sum(
    input: Value, dim: Dims | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    """The sum. That of integers or booleans is int64."""
    return _total("sum", input, dim, keepdim, dtype)


@_accumulating
def prod(
    input: Value, dim: Dims | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    """The product. That of integers or booleans is int64."""
    return _total("prod", input, dim, keepdim, dtype)


@_accumulating
def mean(
    input: Value, dim: Dims | None = None, keepdim: bool = False, *, dtype: Any = None
) -> Value:
    """The mean. That of nothing is NaN."""
    dims = _dims(input, dim)
    result = input.dtype if dtype is None else input.device.dtype(dtype)
    if not result.is_floating_point:
        raise ArgumentError(f"It needs a floating-point input or dtype, not {result}.")
    x = input if input.dtype.is_floating_point else convert(input, float32)
    means = _reduce("sum", x, dims, keepdim, result, divisor=_count(x, dims))
    return convert(means, result, input.storage)


@_accumulating
def var(
    input: Value,
    dim: Dims | bool | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Value:
    """The variance. The divisor is the count less `correction`, by default 1."""
    if isinstance(dim, bool):
        dim, unbiased = None, dim
    if not input.dtype.is_floating_point:
        raise ArgumentError(f"It needs a floating-point input, not {input.dtype}.")
    if correction is None:
        correction = unbiased is not False
    dims = _dims(input, dim)
    count = _count(input, dims)
    divisor = maximum(count - correction, 0) if count else 0
    return _reduce("variance", input, dims, keepdim, input.dtype, divisor=divisor)


def _choose(op: str, input: Value, dim: Dims | None, keepdim: bool, *, least: bool) -> Value:
    if op == "position" and input.dtype is bool_:
        raise ArgumentError("It does not take booleans.")
    dims = _dims(input, dim)
    if not _count(input, dims):
        raise ArgumentError(f"Dimensions {dims} of {input.shape} hold no element to choose.")
    dtype = int64 if op == "position" else input.dtype
    return _reduce(op, input, dims, keepdim, dtype, least=least)


@_reducing
def amax(input: Value, dim: Dims | None = (), keepdim: bool = False) -> Value:
    """The greatest element, or NaN if there is one."""
    return _choose("extreme", input, dim, keepdim, least=False)


@_reducing
def amin(input: Value, dim: Dims | None = (), keepdim: bool = False) -> Value:
    """The least element, or NaN if there is one."""
    return _choose("extreme", input, dim, keepdim, least=True)


@_reducing
def argmax(input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    """The position of the first NaN, or else of the first greatest element."""
    return _choose("position", input, dim, keepdim, least=False)


@_reducing
def argmin(input: Value, dim: int | None = None, keepdim: bool = False) -> Value:
    """The position of the first NaN, or else of the first least element."""
    return _choose("position", input, dim, keepdim, least=True)


def _truth(every: bool, input: Value, dim: Dims | None, keepdim: bool) -> Value:
    dims = list(range(input.ndim)) if dim is None else wrap_dims(dim, input.ndim)
    dtype = uint8 if input.dtype is uint8 else bool_
    return _reduce("extreme", input, dims, keepdim, dtype, least=every, truth=True)


@operator
def any(input: Value, dim: Dims | None = None, keepdim: bool = False) -> Value:
    """Whether some element is not zero."""
    return _truth(False, input, dim, keepdim)


@operator
def all(input: Value, dim: Dims | None = None, keepdim: bool = False) -> Value:
    """Whether no element is zero."""
    return _truth(True, input, dim, keepdim)


def _running(op: str, input: Value, dim: int, dtype: Any) -> Value:
    dim = wrap_dim(dim, input.ndim)
    result = _total_dtype(input, dtype)
    x = input if input.dtype.is_floating_point and result is float32 else convert(input, result)
    if x.dtype.itemsize < 4 and not result.is_floating_point:
        x = convert(x, int32)
    if result is bool_ and x.size and x.ndim:
        raise ArgumentError("A running total cannot be bool.")
    shape = x.shape or (1,)
    three = math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :])
    totals = scan_middle(dense(x).strided(three), op)
    return convert(totals.strided(x.shape), result, input.storage)


@_accumulating
def cumsum(input: Value, dim: int, *, dtype: Any = None) -> Value:
    """The running sum along a dimension. That of integers or booleans is int64."""
    return _running("sum", input, dim, dtype)


@_accumulating
def cumprod(input: Value, dim: int, *, dtype: Any = None) -> Value:
    """The running product along a dimension. That of integers or booleans is int64."""
    return _running("prod", input, dim, dtype)
