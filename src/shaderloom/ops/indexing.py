"""Operators that pick elements by the values of another tensor."""

import math
from collections.abc import Sequence
from typing import Any

from shaderloom.core.dtypes import bool_, int32, int64
from shaderloom.core.errors import ArgumentError, IndexOutOfRangeError, UnsupportedError
from shaderloom.core.specs import ceil_div
from shaderloom.ops import views
from shaderloom.ops.creation import filled
from shaderloom.ops.maps import convert, dense, fitting_storage
from shaderloom.ops.movement import cat
from shaderloom.ops.plan import Value
from shaderloom.ops.promotion import result_type
from shaderloom.ops.rows import binary
from shaderloom.ops.shapes import broadcast_shapes, broadcast_to, wrap_dim
from shaderloom.ops.table import operator
from shaderloom.ops.walks import BY_ELEMENT, BY_TEXEL, walk, walk_rank

_GROUP = 128


def _require_index(index: Value) -> None:
    if index.dtype not in (int32, int64):
        raise ArgumentError(f"An index must be int32 or int64, not {index.dtype}.")


def _pick(first: Value, index: Value, size: int, step: int, *, from_end: bool = False) -> Value:
    """Return `first`, a view of slice 0, with each element moved `index` slices of `step` on."""
    plan, shape, dtype = first.device, first.shape, result_type(first)
    if not first.size:
        return plan.empty(shape, dtype, first.storage)
    if not size:
        raise IndexOutOfRangeError("Every index is out of range for a dimension of size 0.")
    # Positions along a new first dimension: all that the kernel may read.
    reach = first.strided((size, *shape), (step, *first.spec.strides))
    pieces, slices = [reach.bindable()], size
    if pieces[0].window and pieces[0].window[1] > plan.most_bytes:
        slices = max(plan.most_bytes // 2 // max(abs(step) * first.spec.physical.itemsize, 1), 1)
        pieces = [piece.bindable() for piece in views.split(reach, slices)]

    out = plan.empty(shape, dtype, first.storage)
    kernel = plan.kernel("gather", dtype=first.spec.physical, storage=first.storage)
    index, max_rank = index.bindable(), kernel.parameters["max_rank"]
    for number, piece in enumerate(pieces):
        operands = {"x": piece.strided(shape, first.spec.strides), "index": index}
        if walk_rank(shape, operands) > max_rank:
            raise UnsupportedError(f"It cannot walk more than {max_rank} unmergeable dimensions.")
        arguments = walk(shape, operands, max_rank)
        one_index_a_texel = arguments["whole_rows"] and arguments["index_strides"][0] == 0
        by_texel = one_index_a_texel and arguments["x_access"] != BY_ELEMENT and step % 4 == 0
        arguments |= {"x_access": BY_TEXEL if by_texel else BY_ELEMENT, "index_access": BY_ELEMENT}
        plan.dispatch(
            kernel,
            ceil_div(out.size, 4 * _GROUP),
            out=out,
            index_words=index.spec.physical.itemsize // 4,
            step=step,
            least=-size if from_end else 0,
            size=size,
            first_slice=number * slices,
            slices=piece.shape[0],
            **arguments,
        )
    return out


def _source(x: Value, shape: Sequence[int]) -> Value:
    """x in the storage that a result of this shape will have."""
    return convert(x, x.dtype, fitting_storage(x.device, tuple(shape), x.dtype, x.storage))


def _take(x: Value, dim: int, index: Value, *, from_end: bool = False) -> Value:
    """Replace a dimension of x with the dimensions of index."""
    _require_index(index)
    shape = (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :])
    x, index = _source(x, shape), convert(index, index.dtype, "buffer")
    own = x.spec.strides
    first = x.strided(shape, (*own[:dim], *[0] * index.ndim, *own[dim + 1 :]))
    spread = index.strided(shape, (*[0] * dim, *index.spec.strides, *[0] * (x.ndim - dim - 1)))
    return _pick(first, spread, x.shape[dim], own[dim], from_end=from_end)


@operator
def embedding(
    input: Value,
    weight: Value,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Value:
    """The rows of weight that input names. The other arguments concern training alone."""
    if weight.ndim != 2:
        raise ArgumentError(f"weight must have two dimensions, and its shape is {weight.shape}.")
    if padding_idx is not None and not -weight.shape[0] <= padding_idx < weight.shape[0]:
        raise ArgumentError(f"padding_idx, {padding_idx}, is not one of {weight.shape[0]} rows.")
    if max_norm is not None:
        raise UnsupportedError("embedding does not take max_norm, which rewrites the weight.")
    return _take(weight, 0, input)


@operator
def index_select(input: Value, dim: int, index: Value) -> Value:
    """The slices along a dimension that a vector names."""
    dim = wrap_dim(dim, input.ndim)
    if index.ndim > 1 or (not input.ndim and index.size != 1):
        raise ArgumentError(f"An index of shape {index.shape} does not suit {input.shape}.")
    if not input.ndim:
        return _take(views.reshape(input, 1), 0, views.reshape(index, ()))
    return _take(input, dim, views.reshape(index, index.size))


@operator
def gather(input: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    """out[i][j] = input[index[i][j]][j] for dim 0, and likewise for the others."""
    dim = wrap_dim(dim, input.ndim)
    if not index.size:
        return input.device.empty(index.shape, input.dtype, input.storage)
    _require_index(index)
    x = _source(views.reshape(input, input.shape or 1), index.shape)
    picks = convert(views.reshape(index, index.shape or 1), index.dtype, "buffer")
    if x.ndim != picks.ndim or any(picks.shape[d] > x.shape[d] for d in range(x.ndim) if d != dim):
        raise ArgumentError(
            f"The index, {index.shape}, must have the rank of the input, {input.shape}, "
            f"and be no larger beside dimension {dim}."
        )
    first = x.strided(picks.shape, [0 if d == dim else s for d, s in enumerate(x.spec.strides)])
    return _pick(first, picks, x.shape[dim], x.spec.strides[dim]).strided(index.shape)


@operator
def index(input: Value, indices: Sequence[Value | None]) -> Value:
    """Advanced indexing: one integer tensor, or None for all, for each leading dimension."""
    given = {dim: each for dim, each in enumerate(indices) if each is not None}
    if len(indices) > input.ndim or not given:
        raise ArgumentError(f"It takes 1 to {input.ndim} indices for the shape {input.shape}.")
    for each in given.values():
        if each.dtype in (bool_, "uint8"):
            raise UnsupportedError(
                "A mask cannot index, since the result's shape would depend on its values. "
                "Use where or masked_fill."
            )
        _require_index(each)
    dims = list(given)
    if len(dims) == 1:
        return _take(input, dims[0], given[dims[0]], from_end=True)

    # Adjacent indices keep their place, and others go first. Then they become one.
    others = [dim for dim in range(input.ndim) if dim not in given]
    place = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    x = views.permute(input, [*others[:place], *dims, *others[place:]])
    stop = place + len(dims)
    merged = (*x.shape[:place], math.prod(x.shape[place:stop]), *x.shape[stop:])
    shape = broadcast_shapes(*(each.shape for each in given.values()))
    flat = broadcast_to(filled(input.device, (), 0, int32, "buffer"), shape)
    for dim, each in given.items():
        flat = binary("fold_index", flat, convert(each, int64, "buffer"), size=input.shape[dim])
    return _take(views.reshape(x, merged), place, flat)


@operator
def getitem(input: Value, key: Sequence[Any]) -> Value:
    """input[key], with integers, slices, None, an ellipsis, lists and integer tensors."""
    used = sum(part is not None and part is not ... for part in key)
    if used > input.ndim:
        raise IndexOutOfRangeError(f"{used} indices are too many for the shape {input.shape}.")
    x, spare = input, input.ndim - used
    indices: list[Value | None] = []
    for part in key:
        dim = len(indices)
        if part is ...:
            indices, spare = indices + [None] * spare, 0
        elif part is None:
            x = views.unsqueeze(x, dim)
            indices.append(None)
        elif isinstance(part, slice):
            x = views.slice(x, dim, part.start, part.stop, 1 if part.step is None else part.step)
            indices.append(None)
        elif type(part) is int:
            x = views.select(x, dim, part)
        else:
            indices.append(part if isinstance(part, Value) else _listed(x, part))
    return index(x, indices) if any(each is not None for each in indices) else x


def _listed(like: Value, positions: Any) -> Value:
    """Make an index of a short Python list, on the device."""
    plan = like.device
    if type(positions) is int:
        return filled(plan, (), positions, int32, "buffer")
    if not isinstance(positions, list | tuple):
        raise ArgumentError(f"{positions!r} is not an integer, a slice, a list or a tensor.")
    if not positions:
        return plan.empty((0,), int32, "buffer")
    return dense(cat([views.unsqueeze(_listed(like, each), 0) for each in positions]))
