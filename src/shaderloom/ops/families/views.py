"""Operators that give another view of the same memory, in buffers and in textures."""

import itertools
import math
from collections.abc import Sequence

from shaderloom.core.errors import ArgumentError, IndexOutOfRangeError, UnsupportedError
from shaderloom.core.sizes import combine, maximum, minimum
from shaderloom.core.specs import MAX_ELEMENTS, MAX_RANK, Shape, ceil_div
from shaderloom.ops.families.maps import copy
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import (
    Dims,
    as_sizes,
    broadcast_to,
    coalesce,
    wrap_dim,
    wrap_dims,
)

_reshape, _strided_view = operator(_traits=Trait.RESHAPE), operator(_traits=Trait.STRIDED_VIEW)


def _require_supported(shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK or math.prod(shape) > MAX_ELEMENTS:
        raise UnsupportedError(
            f"The shape {tuple(shape)} has more than {MAX_RANK} dimensions "
            f"or {MAX_ELEMENTS} elements."
        )


def _require_dims(x: Value) -> None:
    if not x.ndim:
        raise ArgumentError("It needs a tensor of at least one dimension.")


@_reshape
def reshape(input: Value, shape: Dims) -> Value:
    """The same elements in another shape; one size may be -1. It copies only if it must."""
    sizes = as_sizes(shape)
    known = math.prod(size for size in sizes if size != -1)
    if sizes.count(-1) == 1 and known:
        sizes = tuple(input.size // known if size == -1 else size for size in sizes)
    if any(size < 0 for size in sizes) or math.prod(sizes) != input.size:
        raise ArgumentError(f"The shape {as_sizes(shape)} does not fit a tensor of {input.shape}.")
    _require_supported(sizes)
    if input.spec.is_contiguous:
        return input.strided(sizes)
    strides = reshaped_strides(input, sizes)
    return copy(input).strided(sizes) if strides is None else input.strided(sizes, strides)


def reshaped_strides(x: Value, shape: Shape) -> list[int] | None:
    """Split each evenly strided span of x among the new dimensions, if none covers two spans."""
    sizes, (steps,) = coalesce(x.shape, [x.spec.strides])
    spans = zip(sizes, steps, strict=True)
    strides, left, step = [], 1, 1
    for size in reversed(shape):
        if left == 1 and size > 1:
            left, step = next(spans)
        if left % size:
            return None
        strides.append(step)
        left, step = left // size, step * size
    return strides[::-1]


@_strided_view
def permute(input: Value, dims: Sequence[int]) -> Value:
    """Reorder the dimensions."""
    if len(dims) != input.ndim:
        raise ArgumentError(f"{tuple(dims)} does not name each of {input.ndim} dimensions.")
    order = wrap_dims(dims, input.ndim)
    return input.strided([input.shape[d] for d in order], [input.spec.strides[d] for d in order])


@_strided_view
def transpose(input: Value, dim0: int, dim1: int) -> Value:
    """Swap two dimensions."""
    first, second = wrap_dim(dim0, input.ndim), wrap_dim(dim1, input.ndim)
    return permute(input, [{first: second, second: first}.get(d, d) for d in range(input.ndim)])


@_strided_view
def expand(input: Value, size: Dims) -> Value:
    """Repeat dimensions of size 1 without copying. A size of -1 keeps the dimension."""
    sizes = as_sizes(size)
    own = (-1,) * (len(sizes) - input.ndim) + input.shape
    shape = [kept if wanted == -1 else wanted for wanted, kept in zip(sizes, own, strict=False)]
    if any(size < 0 for size in shape):
        raise ArgumentError(f"The shape {input.shape} cannot be expanded to {sizes}.")
    _require_supported(shape)
    return broadcast_to(input, shape)


@_reshape
def squeeze(input: Value, dim: Dims | None = None) -> Value:
    """Drop the dimensions of size 1, or those of them that are named."""
    named = range(input.ndim) if dim is None else wrap_dims(dim, input.ndim)
    kept = [d for d in range(input.ndim) if d not in named or input.shape[d] != 1]
    return input.strided([input.shape[d] for d in kept], [input.spec.strides[d] for d in kept])


@_reshape
def unsqueeze(input: Value, dim: int) -> Value:
    """Insert a dimension of size 1."""
    at, shape, strides = wrap_dim(dim, input.ndim + 1), input.shape, input.spec.strides
    _require_supported((1, *shape))
    return input.strided((*shape[:at], 1, *shape[at:]), (*strides[:at], 1, *strides[at:]))


@_strided_view
def slice(
    input: Value, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Value:
    """input[start:end:step] along one dimension."""
    _require_dims(input)
    if step <= 0:
        raise ArgumentError(f"The step must be positive, not {step}. Use flip to reverse.")
    dim, start = wrap_dim(dim, input.ndim), 0 if start is None else start
    size = input.shape[dim]
    # Negative bounds count from the end. No branch decides that, so symbolic sizes stay general.
    first = maximum(start + size * combine("<", start, 0), 0)
    stop = size if end is None else minimum(end + size * combine("<", end, 0), size)
    is_tail = end is None and isinstance(start, int) and start < 0
    length = minimum(size, -start) if is_tail else maximum(stop - first, 0)
    return narrowed(input, dim, first, ceil_div(length, step), step)


def narrowed(x: Value, dim: int, start: int, length: int, step: int = 1) -> Value:
    """`length` slices of a dimension, all of which exist."""
    shape, strides = list(x.shape), list(x.spec.strides)
    shift, shape[dim] = start * strides[dim], length
    strides[dim] *= 1 if isinstance(length, int) and length <= 1 else step
    return x.strided(shape, strides, shift)


@_strided_view
def select(input: Value, dim: int, index: int) -> Value:
    """One slice, without its dimension."""
    _require_dims(input)
    size = input.shape[dim := wrap_dim(dim, input.ndim)]
    if not -size <= index < size:
        raise IndexOutOfRangeError(f"index {index} is out of range for a dimension of size {size}")
    return squeeze(narrowed(input, dim, index + size if index < 0 else index, 1), dim)


@_strided_view
def split(tensor: Value, split_size_or_sections: Dims, dim: int = 0) -> tuple[Value, ...]:
    """Cut a dimension into pieces of one size, or of the sizes listed."""
    _require_dims(tensor)
    sizes, length = split_size_or_sections, tensor.shape[dim := wrap_dim(dim, tensor.ndim)]
    if not isinstance(sizes, Sequence) and sizes > 0:
        whole = max(int(ceil_div(length, sizes)), 1) - 1
        sizes = [*[sizes] * whole, length - whole * sizes]
    sizes = as_sizes(sizes)
    if any(size < 0 for size in sizes) or sum(sizes) != length:
        raise ArgumentError(f"A size of {length} cannot be split by {split_size_or_sections}.")
    starts = itertools.accumulate(sizes, initial=0)
    return tuple(narrowed(tensor, dim, at, size) for size, at in zip(sizes, starts, strict=False))


def reversed_view(x: Value, dims: Sequence[int]) -> Value:
    strides = [-step if d in dims else step for d, step in enumerate(x.spec.strides)]
    shift = sum((x.shape[d] - 1) * x.spec.strides[d] for d in dims if x.ndim)
    return x.strided(x.shape, strides, shift)
