"""Operators that write elements, or combine them, where an index says.

To combine, the destinations are sorted, and each one's terms are reduced in a fixed order. So the
results are repeatable, and no float atomic is needed.
"""

import math
from collections.abc import Sequence

from shaderloom.core.dtypes import bool_, int32, int64
from shaderloom.core.errors import ArgumentError, IndexOutOfRangeError
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import arange, filled
from shaderloom.ops.families.elementwise import clamp, where
from shaderloom.ops.families.indexing import gather, is_mask, require_index, take_slices
from shaderloom.ops.families.indexing import index as indexed
from shaderloom.ops.families.maps import convert, copy
from shaderloom.ops.families.reduce_kernels import reduce_segments, widened
from shaderloom.ops.families.slices import write_slices
from shaderloom.ops.families.sort_kernels import search, sorted_positions
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Number, Value
from shaderloom.ops.planning.promotion import checked_scalar, result_type
from shaderloom.ops.planning.shapes import wrap_dim

_REDUCTIONS = ("sum", "prod", "mean", "amax", "amin")


def _flat(x: Value) -> Value:
    return views.reshape(x, x.size)


def _places(x: Value) -> Value:
    """The flat position of each element. Indexing these checks an index, and flattens it."""
    return arange(x.size, dtype=int32, device=x.device).strided(x.shape)


def _require_like(x: Value, source: Value) -> None:
    if result_type(source) is not x.dtype:
        raise ArgumentError(f"The source must be {x.dtype}, as the input is, not {source.dtype}.")


def _combined(
    x: Value, dim: int, places: Value, terms: Value, reduce: str, include_self: bool = True
) -> Value:
    """Reduce each slice of `terms` into the slice of x that a vector of valid places names."""
    if not terms.size:
        return copy(x)
    outer, size, inner = math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 :])
    order = sorted_positions(places, places.size)
    bounds = search(take_slices(places, 0, order), arange(size + 1, dtype=int32, device=x.device))
    in_order = widened(take_slices(terms, dim, order)).strided((outer, places.size, inner))
    initial = widened(x).strided((outer, size, inner))
    op = "sum" if reduce == "mean" else reduce
    result = reduce_segments(op, in_order, bounds, initial, include_self)
    if reduce == "mean":
        counts = views.unsqueeze(clamp(bounds[1:] - bounds[:-1] + int(include_self), 1), 1)
        # An integer sum wraps in its own dtype before it is divided.
        floats = x.dtype.is_floating_point
        result = result / counts if floats else convert(result, x.dtype) // counts
    return convert(result.strided(x.shape), x.dtype, x.storage)


def _put(x: Value, places: Value, values: Value, reduce: str | None, own: bool = True) -> Value:
    """Write or reduce values at flat places of their shape. `own` is `include_self`."""
    if reduce:
        return _combined(_flat(x), 0, _flat(places), _flat(values), reduce, own).strided(x.shape)
    out = copy(x)
    write_slices(_flat(out), 0, convert(_flat(places), int64), _flat(values))
    return out


def _indexed(
    x: Value, dim: int, index: Value, source: Value, reduce: str, include_self: bool = True
) -> Value:
    dim, shape = wrap_dim(dim, x.ndim), x.shape or (1,)
    require_index(index)
    _require_like(x, source)
    wanted = (*shape[:dim], index.size, *shape[dim + 1 :])
    if index.ndim > 1 or (source.shape or (1,)) != wanted:
        raise ArgumentError(
            f"An index of {index.shape} and a source of {source.shape} are not a vector and as "
            f"many slices of {x.shape} along dimension {dim}."
        )
    places = take_slices(arange(shape[dim], dtype=int32, device=x.device), 0, _flat(index))
    terms = views.reshape(source, wanted)
    return _combined(views.reshape(x, shape), dim, places, terms, reduce, include_self).strided(
        x.shape
    )


def _scattered(
    x: Value, dim: int, index: Value, source: Value, reduce: str | None, include_self: bool = True
) -> Value:
    dim = wrap_dim(dim, x.ndim)
    _require_like(x, source)
    if not index.size:
        return copy(x)
    sizes, given = index.shape or (1,), source.shape or (1,)
    if len(sizes) != len(given) or any(a > b for a, b in zip(sizes, given, strict=True)):
        raise ArgumentError(
            f"The index, {index.shape}, must lie within the source, {source.shape}."
        )
    source = (
        source.strided(index.shape, source.spec.strides) if source.ndim == index.ndim else source
    )
    others = [d for d in range(x.ndim) if d != dim and x.ndim == index.ndim]
    # An expanded vector, as graph networks give, names whole slices: only it need be sorted.
    steps = index.spec.strides
    if reduce and others and all(not steps[d] and sizes[d] == x.shape[d] for d in others):
        vector = index.strided((sizes[dim],), (steps[dim],))
        return _indexed(x, dim, vector, source, reduce, include_self)
    return _put(x, gather(_places(x), dim, index), source, reduce, include_self)


def _reduction(name: str, choices: Sequence[str]) -> str:
    if name not in choices:
        raise ArgumentError(f"reduce is one of {', '.join(choices)}, not {name!r}.")
    return {"add": "sum", "multiply": "prod", "max": "amax", "min": "amin"}.get(name, name)


@operator(_traits=Trait.FILLS)
def scatter(
    input: Value,
    dim: int,
    index: Value,
    src: Value | Number | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Value:
    """out[index[i][j]][j] = src[i][j] for dim 0. Without `reduce`, indices should not repeat."""
    if (source := value if src is None else src) is None:
        raise ArgumentError("It needs src or value.")
    if not isinstance(source, Value):
        source = views.expand(filled(input.device, (), source, input.dtype, "buffer"), index.shape)
    return _scattered(input, dim, index, source, reduce and _reduction(reduce, ("add", "multiply")))


@operator
def scatter_add(input: Value, dim: int, index: Value, src: Value) -> Value:
    """out[index[i][j]][j] += src[i][j] for dim 0, and likewise for the others."""
    return _scattered(input, dim, index, src, "sum")


@operator
def scatter_reduce(
    input: Value, dim: int, index: Value, src: Value, reduce: str, *, include_self: bool = True
) -> Value:
    """As `scatter_add`, with "sum", "prod", "mean", "amax" or "amin"."""
    if reduce == "mean" and input.dtype is bool_:
        raise ArgumentError("Booleans have no mean.")
    op = _reduction(reduce, (*_REDUCTIONS, "max", "min"))
    return _scattered(input, dim, index, src, op, include_self)


@operator
def index_add(input: Value, dim: int, index: Value, source: Value, *, alpha: Number = 1) -> Value:
    """Add each slice of source, times alpha, to the slice that a vector names."""
    if (alpha := checked_scalar(alpha, input.dtype)) != 1:
        source = source * (bool(alpha) if input.dtype is bool_ else alpha)
    return _indexed(input, dim, index, source, "sum")


@operator
def index_reduce(
    input: Value, dim: int, index: Value, source: Value, reduce: str, *, include_self: bool = True
) -> Value:
    """As `index_add`, with "prod", "mean", "amax" or "amin"."""
    return _indexed(input, dim, index, source, _reduction(reduce, _REDUCTIONS[1:]), include_self)


@operator
def index_put(
    input: Value, indices: Sequence[Value | None], values: Value, accumulate: bool = False
) -> Value:
    """A copy of input after `input[indices] = values`, or after `+=` in which repeats all count."""
    _require_like(input, values)
    given = {dim: each for dim, each in enumerate(indices) if each is not None}
    if len(given) == 1:
        ((dim, index),) = given.items()
        if is_mask(index) and all(size == 1 for size in values.shape):
            return _filled_where(input, dim, index, views.reshape(values, ()), accumulate)
        if accumulate and not is_mask(index) and dim < input.ndim:
            places = indexed(arange(input.shape[dim], dtype=int32, device=input.device), [index])
            before, after = input.shape[:dim], input.shape[dim + 1 :]
            terms = _spread(values, (*before, *index.shape, *after))
            terms = views.reshape(terms, (*before, index.size, *after))
            return _combined(input, dim, _flat(places), terms, "sum")
    places = indexed(_places(input), indices)
    return _put(input, places, _spread(values, places.shape), "sum" if accumulate else None)


def _filled_where(x: Value, dim: int, mask: Value, value: Value, accumulate: bool) -> Value:
    """One value needs no count of the mask."""
    if mask.shape != (sizes := x.shape[dim : dim + mask.ndim]):
        raise IndexOutOfRangeError(
            f"A mask of shape {mask.shape} does not match the sizes {sizes}."
        )
    spread = views.reshape(mask, (*mask.shape, *[1] * (x.ndim - dim - mask.ndim)))
    return where(convert(spread, bool_), x + value if accumulate else value, x)


def _spread(values: Value, shape: Sequence[int]) -> Value:
    """Broadcast as an assignment does, which also drops leading dimensions of size 1."""
    return views.expand(
        views.squeeze(values, tuple(range(max(values.ndim - len(shape), 0)))), shape
    )
