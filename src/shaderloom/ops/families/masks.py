"""Operators that go by where a mask is true."""

from shaderloom.core.dtypes import bool_, int32, int64
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import Shape
from shaderloom.ops.families import views
from shaderloom.ops.families.elementwise import where
from shaderloom.ops.families.indexing import coordinates, take_slices, true_positions
from shaderloom.ops.families.maps import convert, copy
from shaderloom.ops.families.movement import cat, pad
from shaderloom.ops.families.reductions import cumsum
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.promotion import result_type
from shaderloom.ops.planning.shapes import broadcast_shapes


def _flat(x: Value, shape: Shape) -> Value:
    spread = views.expand(x, shape)
    return views.reshape(spread, spread.size)


def _require_mask(mask: Value) -> None:
    if mask.dtype is not bool_:
        raise ArgumentError(f"A mask must be bool, not {mask.dtype}.")


def _index_rows(x: Value, positions: Value) -> Value:
    if not x.ndim:
        return x.device.empty((positions.size, 0), int64)
    columns = [views.unsqueeze(each, 1) for each in coordinates(positions, x.shape)]
    return convert(cat(columns, 1) if x.ndim > 1 else columns[0], int64)


@operator
def nonzero(input: Value, *, as_tuple: bool = False) -> Value | tuple[Value, ...]:
    """The indices of the elements that are not zero: a row for each, or a vector for each axis."""
    result_type(input)
    positions = true_positions(input, input.device.count_true(input))
    if as_tuple:
        columns = coordinates(positions, input.shape or (1,))
        return tuple(convert(each, int64, input.storage) for each in columns)
    return convert(_index_rows(input, positions), int64, input.storage)


@operator
def nonzero_static(input: Value, *, size: int, fill_value: int = -1) -> Value:
    """The first `size` rows of `nonzero`, padded. The host need not wait for their count."""
    result_type(input)
    if size < 0:
        raise ArgumentError(f"size must not be negative, and is {size}.")
    positions = true_positions(input, size)
    found = views.unsqueeze(positions < input.size, 1)
    return convert(where(found, _index_rows(input, positions), fill_value), int64, input.storage)


@operator(_traits=Trait.MOVES)
def masked_select(input: Value, mask: Value) -> Value:
    """A vector of the elements where the mask is true. The two broadcast."""
    _require_mask(mask)
    shape = broadcast_shapes(input.shape, mask.shape)
    spread = _flat(mask, shape)
    count = mask.device.count_true(mask) * (spread.size // mask.size) if mask.size else 0
    return take_slices(_flat(input, shape), 0, true_positions(spread, count))


@operator(_traits=Trait.MOVES)
def masked_scatter(input: Value, mask: Value, source: Value) -> Value:
    """A copy of input with the elements of source, in order, where the mask is true."""
    _require_mask(mask)
    if result_type(source) is not input.dtype:
        raise ArgumentError(f"source must be {input.dtype}, as input is, not {source.dtype}.")
    shape = broadcast_shapes(input.shape, mask.shape)
    spread = _flat(mask, shape)
    if not spread.size:
        return copy(views.expand(input, shape))
    # Counting from 1, a source that is too short is an index out of range, and none is too.
    ranks = cumsum(spread, 0, dtype=int32)
    picked = take_slices(pad(views.reshape(source, source.size), (1, 0)), 0, ranks)
    return convert(where(mask, picked.strided(shape), input), input.dtype, input.storage)
