"""Operators that pick elements by the values of another tensor."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from shaderloom.core.dtypes import bool_, int32, int64, uint8
from shaderloom.core.errors import ArgumentError, IndexOutOfRangeError, UnsupportedError
from shaderloom.core.specs import Shape, contiguous_strides
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import arange, filled
from shaderloom.ops.families.maps import convert, fitting_storage, parameters_of
from shaderloom.ops.families.movement import cat
from shaderloom.ops.families.reductions import cumsum
from shaderloom.ops.families.rows import binary
from shaderloom.ops.families.sort_kernels import search
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.promotion import is_integer, result_type
from shaderloom.ops.planning.shapes import wrap_dim
from shaderloom.ops.planning.strided import strided_arguments, strided_rank


def require_index(index: Value) -> None:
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
    if pieces[0].byte_range and pieces[0].byte_range[1] > plan.max_bytes:
        slices = max(plan.max_bytes // 2 // max(abs(step) * first.spec.physical.itemsize, 1), 1)
        pieces = [piece.bindable() for piece in views.split(reach, slices)]

    out = plan.empty(shape, dtype, first.storage)
    index, max_rank = index.bindable(), parameters_of(plan, "gather")["max_rank"]
    for number, piece in enumerate(pieces):
        operands = {"x": piece.strided(shape, first.spec.strides), "index": index}
        if strided_rank(shape, operands) > max_rank:
            raise UnsupportedError(f"It cannot index more than {max_rank} unmergeable dimensions.")
        arguments = strided_arguments(shape, operands, max_rank)
        one_index_a_vec4 = arguments["whole_rows"] and arguments["index_strides"][0] == 0
        by_vec4 = one_index_a_vec4 and arguments["x_access"] != "BY_ELEMENT" and step % 4 == 0
        arguments.update(x_access="BY_VEC4" if by_vec4 else "BY_ELEMENT", index_access="BY_ELEMENT")
        arguments |= {"first_slice": number * slices, "slices": piece.shape[0]}
        least = -size if from_end else 0
        plan.launch("gather", {}, out=out, step=step, least=least, size=size, **arguments)
    return out


def _source(x: Value, shape: Sequence[int]) -> Value:
    """x in the storage that a result of this shape will have."""
    return convert(x, x.dtype, fitting_storage(x.device, tuple(shape), x.dtype, x.storage))


def take_slices(x: Value, dim: int, index: Value, *, from_end: bool = False) -> Value:
    """Replace a dimension of x with the dimensions of index."""
    require_index(index)
    shape = (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :])
    x, index = _source(x, shape), convert(index, index.dtype, "buffer")
    own = x.spec.strides
    first = x.strided(shape, (*own[:dim], *[0] * index.ndim, *own[dim + 1 :]))
    spread = index.strided(shape, (*[0] * dim, *index.spec.strides, *[0] * (x.ndim - dim - 1)))
    return _pick(first, spread, x.shape[dim], own[dim], from_end=from_end)


@operator(_traits=Trait.MOVES)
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
    return take_slices(weight, 0, input)


@operator(_traits=Trait.MOVES)
def index_select(input: Value, dim: int, index: Value) -> Value:
    """The slices along a dimension that a vector names."""
    dim = wrap_dim(dim, input.ndim)
    if index.ndim > 1 or (not input.ndim and index.size != 1):
        raise ArgumentError(f"An index of shape {index.shape} does not suit {input.shape}.")
    if not input.ndim:
        return take_slices(views.reshape(input, 1), 0, views.reshape(index, ()))
    return take_slices(input, dim, views.reshape(index, index.size))


@operator(_traits=Trait.MOVES)
def gather(input: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    """out[i][j] = input[index[i][j]][j] for dim 0, and likewise for the others."""
    dim = wrap_dim(dim, input.ndim)
    if not index.size:
        return input.device.empty(index.shape, input.dtype, input.storage)
    require_index(index)
    x = _source(views.reshape(input, input.shape or 1), index.shape)
    picks = convert(views.reshape(index, index.shape or 1), index.dtype, "buffer")
    if x.ndim != picks.ndim or any(picks.shape[d] > x.shape[d] for d in range(x.ndim) if d != dim):
        raise ArgumentError(
            f"The index, {index.shape}, must have the rank of the input, {input.shape}, "
            f"and be no larger beside dimension {dim}."
        )
    first = x.strided(picks.shape, [0 if d == dim else s for d, s in enumerate(x.spec.strides)])
    return _pick(first, picks, x.shape[dim], x.spec.strides[dim]).strided(index.shape)


@operator(_traits=Trait.MOVES)
def index(input: Value, indices: Sequence[Value | None]) -> Value:
    """Advanced indexing: an integer tensor, a mask or None for the leading dimensions."""
    if sum(map(_dims_used, indices)) > input.ndim or all(each is None for each in indices):
        raise ArgumentError(f"It takes 1 to {input.ndim} indices for the shape {input.shape}.")
    spread: list[Value | None] = []
    for each in indices:
        if each is not None and is_mask(each):
            input = input if each.ndim else views.unsqueeze(input, len(spread))
            spread += _true_coordinates(each, input.shape[len(spread) :])
        else:
            spread.append(each)
    given = {dim: each for dim, each in enumerate(spread) if each is not None}
    for each in given.values():
        require_index(each)
    dims = list(given)
    if len(dims) == 1:
        return take_slices(input, dims[0], given[dims[0]], from_end=True)

    # As in NumPy, indexed dimensions stay in place if adjacent, or else go first. Merge them.
    others = [dim for dim in range(input.ndim) if dim not in given]
    place = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    x = views.permute(input, [*others[:place], *dims, *others[place:]])
    stop = place + len(dims)
    merged = (*x.shape[:place], math.prod(x.shape[place:stop]), *x.shape[stop:])
    flat: Value | int = 0
    for dim, each in given.items():
        flat = binary("fold_index", flat, convert(each, int64, "buffer"), size=input.shape[dim])
    assert isinstance(flat, Value)
    return take_slices(views.reshape(x, merged), place, flat)


def is_mask(part: Any) -> bool:
    return isinstance(part, Value) and part.dtype in (bool_, uint8)


def _dims_used(part: Any) -> int:
    return int(part.ndim) if is_mask(part) else 1


def _true_coordinates(mask: Value, sizes: Shape) -> list[Value]:
    """For each dimension of a mask, where its true elements are along it."""
    if mask.shape != sizes[: mask.ndim]:
        raise IndexOutOfRangeError(
            f"A mask of shape {mask.shape} does not match the sizes {sizes[: mask.ndim]}."
        )
    return coordinates(true_positions(mask, mask.device.count_true(mask)), mask.shape or (1,))


def true_positions(mask: Value, count: int) -> Value:
    """The flat positions of the first `count` true elements; `mask.size` where there are fewer."""
    running = cumsum(views.reshape(convert(mask, bool_, "buffer"), mask.size), 0, dtype=int32)
    return search(running, arange(count, dtype=int32, device=mask.device), right=True)


def coordinates(positions: Value, shape: Shape) -> list[Value]:
    if len(shape) == 1 or not positions.size or 0 in shape:
        return [positions] * len(shape)
    steps = contiguous_strides(shape)
    return [positions // step % size for step, size in zip(steps, shape, strict=True)]


@operator(_traits=Trait.STRIDED_VIEW)
def getitem(input: Value, key: Sequence[Any]) -> Value:
    """input[key], with integers, slices, None, an ellipsis, lists, integer tensors and masks."""
    parts = [_listed(input, p) if isinstance(p, bool | list | tuple) else p for p in key]
    used = sum(_dims_used(part) for part in parts if part is not None and part is not ...)
    if used > input.ndim:
        raise IndexOutOfRangeError(f"{used} indices are too many for the shape {input.shape}.")
    x, spare = input, input.ndim - used
    indices: list[Value | None] = []
    for part in parts:
        dim = sum(map(_dims_used, indices))
        if part is ...:
            indices, spare = indices + [None] * spare, 0
        elif part is None:
            x = views.unsqueeze(x, dim)
            indices.append(None)
        elif isinstance(part, slice):
            if not all(n is None or is_integer(n) for n in (part.start, part.stop, part.step)):
                raise ArgumentError("The start, stop and step of a slice are Python integers.")
            x = views.slice(x, dim, part.start, part.stop, 1 if part.step is None else part.step)
            indices.append(None)
        elif is_integer(part):
            x = views.select(x, dim, part)
        elif not isinstance(part, Value):
            raise ArgumentError(f"{part!r} is not an integer, a slice, a list or a tensor.")
        elif part.ndim or is_mask(part):
            indices.append(part)
        else:
            # A 0-dim tensor selects like a Python integer, and is no advanced index.
            x = take_slices(x, dim, part, from_end=True)
    return index(x, indices) if any(each is not None for each in indices) else x


def _listed(like: Value, positions: Any) -> Value:
    """Make an index or a mask of a short Python list, on the device."""
    plan, leaves = like.device, np.array(positions, object)
    if not all(map(is_integer, leaves.flat)):
        raise ArgumentError("A list that indexes must hold integers or booleans, in equal rows.")
    if not leaves.size:
        return plan.empty(leaves.shape, int32, "buffer")
    dtype = bool_ if all(isinstance(each, bool) for each in leaves.flat) else int32
    if dtype is int32 and abs(farthest := max(leaves.flat, key=abs)) >= 2**31:
        raise IndexOutOfRangeError(f"index {farthest} is out of range for the shape {like.shape}")
    elements = [filled(plan, (1,), each, dtype, "buffer") for each in leaves.flat]
    listed = cat(elements).strided(leaves.shape)
    if dtype is bool_:
        plan.true_counts[listed.slot] = sum(leaves.flat)
    return listed
