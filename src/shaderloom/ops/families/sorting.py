"""Sorting, and what is read from a sorted order. Every sort is stable, and NaN is the greatest."""

import math

from shaderloom.core.dtypes import bool_, float32, int32, int64
from shaderloom.core.errors import ArgumentError
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import contiguous, filled
from shaderloom.ops.families.elementwise import where
from shaderloom.ops.families.indexing import gather
from shaderloom.ops.families.maps import convert
from shaderloom.ops.families.reductions import sum as total
from shaderloom.ops.families.rows import unary
from shaderloom.ops.families.sort_kernels import search, sorted_positions
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Number, Value
from shaderloom.ops.planning.promotion import result_type
from shaderloom.ops.planning.shapes import wrap_dim

_selecting = operator(_traits=Trait.MOVES)


def _length(x: Value, dim: int) -> int:
    return (x.shape or (1,))[wrap_dim(dim, x.ndim)]


def _order(x: Value, dim: int, k: int, descending: bool = False) -> Value:
    """The first k indices along a dimension. A 0-dim tensor counts as a vector."""
    result_type(x)
    rows = views.transpose(views.reshape(x, x.shape or 1), dim, -1)
    positions = views.transpose(sorted_positions(rows, k, descending), dim, -1)
    return convert(positions, int64)


def _picked(x: Value, dim: int, indices: Value) -> tuple[Value, Value]:
    indices = indices if x.ndim else views.reshape(indices, ())
    return gather(x, dim, indices), convert(indices, int64, x.storage)


def _reduced(x: Value, dim: int, indices: Value, keepdim: bool) -> tuple[Value, Value]:
    values, indices = _picked(x, dim, contiguous(indices))
    if keepdim:
        return values, indices
    return views.squeeze(values, dim), views.squeeze(indices, dim)


def _require_numbers(x: Value) -> None:
    if x.dtype is bool_:
        raise ArgumentError("It does not take booleans. Convert them to uint8.")


@_selecting
def sort(
    input: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = True
) -> tuple[Value, Value]:
    """The sorted values, and their indices. Equal values keep their order."""
    return _picked(input, dim, _order(input, dim, _length(input, dim), descending))


@_selecting
def argsort(
    input: Value, dim: int = -1, descending: bool = False, *, stable: bool | None = True
) -> Value:
    """The indices that sort a dimension."""
    indices = _order(input, dim, _length(input, dim), descending)
    return convert(indices.strided(input.shape), int64, input.storage)


@_selecting
def topk(
    input: Value, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> tuple[Value, Value]:
    """The k greatest or least values in order, and their indices. Of equals, the first wins."""
    _require_numbers(input)
    if not 0 <= k <= (length := _length(input, dim)):
        raise ArgumentError(f"k is {k}, and dimension {dim} has {length} elements.")
    return _picked(input, dim, _order(input, dim, k if input.ndim else 1, largest))


@_selecting
def kthvalue(input: Value, k: int, dim: int = -1, keepdim: bool = False) -> tuple[Value, Value]:
    """The kth least value, counted from 1, and its index."""
    _require_numbers(input)
    if not 1 <= k <= (length := _length(input, dim)):
        raise ArgumentError(f"k is {k}, and dimension {dim} has {length} elements.")
    order = _order(input, dim, k)
    return _reduced(input, dim, views.narrowed(order, wrap_dim(dim, input.ndim), k - 1, 1), keepdim)


def _median(x: Value, dim: int | None, keepdim: bool, skips_nan: bool) -> Value | tuple[Value, ...]:
    if dim is None:
        if not x.size:
            # ATen converts NaN to the dtype, as x86 does.
            return convert(filled(x.device, (), math.nan, float32, x.storage), x.dtype)
        return _median(views.reshape(x, x.size), 0, False, skips_nan)[0]
    _require_numbers(x)
    dim, length = wrap_dim(dim, x.ndim), _length(x, dim)
    if not length:
        raise ArgumentError(f"Dimension {dim} of {x.shape} holds no element to choose.")
    order = _order(x, dim, length)
    if not x.dtype.is_floating_point:
        return _reduced(x, dim, views.narrowed(order, dim, (length - 1) // 2, 1), keepdim)
    nans = total(views.reshape(unary("isnan", x), order.shape), dim, True, dtype=int32)
    numbers = length - nans
    if skips_nan:
        ranks = where(numbers > 0, (numbers - 1) // 2, (length - 1) // 2)
    else:
        ranks = where(nans > 0, numbers, (length - 1) // 2)
    return _reduced(x, dim, gather(order, dim, ranks), keepdim)


@_selecting
def median(
    input: Value, dim: int | None = None, keepdim: bool = False
) -> Value | tuple[Value, ...]:
    """The lower median, or NaN if there is one. Along a dimension, its index too."""
    return _median(input, dim, keepdim, skips_nan=False)


@_selecting
def nanmedian(
    input: Value, dim: int | None = None, keepdim: bool = False
) -> Value | tuple[Value, ...]:
    """The lower median of what is not NaN. Along a dimension, its index too."""
    return _median(input, dim, keepdim, skips_nan=True)


@operator
def searchsorted(
    sorted_sequence: Value,
    input: Value | Number,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Value | None = None,
) -> Value:
    """Where each value would go in its sorted row, or in the only one."""
    sequence, dtype = sorted_sequence, result_type(sorted_sequence, input)
    if side not in (None, "left", "right") or (right and side == "left"):
        raise ArgumentError(f"side is 'left' or 'right', and agrees with right. It is {side!r}.")
    if not isinstance(input, Value):
        input = filled(sequence.device, (), input, dtype, sequence.storage)
    if not sequence.ndim or (sequence.ndim > 1 and sequence.shape[:-1] != input.shape[:-1]):
        raise ArgumentError(
            f"The sequence, {sequence.shape}, must be a vector, or have a row for each row of "
            f"the values, {input.shape}."
        )
    if sorter is not None:
        if sorter.shape != sequence.shape or sorter.dtype is not int64:
            raise ArgumentError(f"sorter must be int64, and of the shape {sequence.shape}.")
        sequence = gather(sequence, -1, sorter)
    found = search(convert(sequence, dtype), convert(input, dtype), right or side == "right")
    return convert(found, int32 if out_int32 else int64, input.storage)


@operator
def bucketize(
    input: Value | Number, boundaries: Value, *, out_int32: bool = False, right: bool = False
) -> Value:
    """The bucket of each value, among sorted boundaries."""
    if boundaries.ndim != 1:
        raise ArgumentError(f"boundaries must be a vector, and its shape is {boundaries.shape}.")
    return searchsorted(boundaries, input, out_int32=out_int32, right=right)
