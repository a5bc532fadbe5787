"""Dimensions, broadcasting, and merging the dimensions that strides let be one."""

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

from shaderloom.core.errors import ArgumentError
from shaderloom.core.sizes import Size, combine, peek, symbols_in
from shaderloom.core.specs import Shape
from shaderloom.ops.planning.plan import Value

Dims = int | Sequence[int]


def wrap_dim(dim: int, ndim: int) -> int:
    """Count a negative dimension from the end. A 0-dim tensor takes 0 and -1."""
    dim, count = operator.index(dim), max(ndim, 1)
    if not -count <= dim < count:
        raise ArgumentError(f"Dimension {dim} is out of range: expected {-count} to {count - 1}.")
    return dim % count


def wrap_dims(dims: Dims, ndim: int) -> list[int]:
    wrapped = [wrap_dim(dim, ndim) for dim in as_sizes(dims)]
    if len(set(wrapped)) < len(wrapped):
        raise ArgumentError(f"A dimension appears more than once in {dims}.")
    return wrapped


def as_sizes(sizes: Dims) -> Shape:
    return tuple(sizes) if isinstance(sizes, Sequence) else (sizes,)


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = []
    for back in range(max(map(len, shapes), default=0), 0, -1):
        sizes = [shape[-back] for shape in shapes if len(shape) >= back]
        size = reduce(_broadcast_size, sizes)
        if any(each not in (size, 1) for each in sizes):
            raise ArgumentError(
                f"The shapes {' and '.join(map(str, shapes))} do not broadcast: "
                f"they differ in dimension {-back}."
            )
        result.append(size)
    return tuple(result)


def _broadcast_size(a: Any, b: Any) -> Any:
    """For symbolic sizes, one expression that is right whichever of them is 1."""
    if not isinstance(a, Size) or a is b:
        return b if a == 1 else a
    if not isinstance(b, Size):
        return a if b == 1 else b
    # n beside min(n, 512) stays n, so that fusion sees equal shapes. Each call checks it.
    plain = a if a.op == "symbol" else b
    is_same = plain.op == "symbol" and symbols_in(a) == symbols_in(b) and peek(plain) != 1
    return plain if is_same else combine("broadcast", a, b)


def broadcast_to(value: Value, shape: Sequence[int]) -> Value:
    added = len(shape) - value.ndim
    pairs = list(zip(value.shape, shape[max(added, 0) :], strict=False))
    if added < 0 or any(own not in (size, 1) for own, size in pairs):
        raise ArgumentError(f"The shape {value.shape} does not broadcast to {tuple(shape)}.")
    strides = [
        stride if own == size else 0
        for (own, size), stride in zip(pairs, value.spec.strides, strict=True)
    ]
    return value.strided(shape, [0] * added + strides)


def without_repeats(x: Value) -> Value:
    """The view with each broadcast dimension back at size 1."""
    strides = x.spec.strides
    return x.strided([n if step else 1 for n, step in zip(x.shape, strides, strict=True)], strides)


def moving_strides(x: Value) -> list[int]:
    """The strides, with 0 for each dimension of size 1, whose own may be anything."""
    return [step if n > 1 else 0 for n, step in zip(x.shape, x.spec.strides, strict=True)]


def coalesce(shape: Shape, strides: Sequence[Shape]) -> tuple[list[int], list[list[int]]]:
    """Return the fewest sizes, and each operand's strides, for the same order; innermost first."""
    sizes: list[int] = []
    merged: list[list[int]] = [[] for _ in strides]
    pairs = list(zip(strides, merged, strict=True))
    for dim in reversed(range(len(shape))):
        if shape[dim] == 1:
            continue
        if sizes and all(own[dim] == kept[-1] * sizes[-1] for own, kept in pairs):
            sizes[-1] *= shape[dim]
            continue
        sizes.append(shape[dim])
        for own, kept in pairs:
            kept.append(own[dim])
    return (sizes, merged) if sizes else ([1], [[1] for _ in strides])
