"""Operators that copy elements to new places."""

import math
from collections.abc import Sequence
from functools import reduce

from shaderloom.core.dtypes import int32
from shaderloom.core.errors import ArgumentError
from shaderloom.core.sizes import maximum, minimum
from shaderloom.core.specs import MAX_RANK
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import arange, filled
from shaderloom.ops.families.elementwise import masked_fill
from shaderloom.ops.families.maps import convert, copy, copy_into, fitting_storage
from shaderloom.ops.families.rows import binary
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Number, Value
from shaderloom.ops.planning.promotion import promote_types, result_type
from shaderloom.ops.planning.shapes import Dims, as_sizes, wrap_dim, wrap_dims


@operator(_traits=Trait.MOVES)
def cat(tensors: Sequence[Value], dim: int = 0) -> Value:
    """Join tensors along a dimension."""
    if any(not each.ndim for each in tensors):
        raise ArgumentError("A 0-dim tensor cannot be joined.")
    dtype = reduce(promote_types, map(result_type, tensors))
    # ATen ignores a tensor of shape (0,), whatever the others' rank.
    vectors = all(each.ndim == 1 for each in tensors)
    parts = [each for each in tensors if vectors or each.shape != (0,)]
    if vectors and not any(each.size for each in parts):
        return parts[0].device.empty(sum(each.size for each in parts), dtype, parts[0].storage)
    first, plan = parts[0], parts[0].device
    dim = wrap_dim(dim, first.ndim)
    before, after = first.shape[:dim], first.shape[dim + 1 :]
    for each in parts:
        if (each.ndim, each.shape[:dim], each.shape[dim + 1 :]) != (first.ndim, before, after):
            raise ArgumentError(f"{first.shape} and {each.shape} differ beside dimension {dim}.")

    sizes = [each.shape[dim] for each in parts]
    shape = (*before, sum(sizes), *after)
    storage = fitting_storage(plan, shape, dtype, first.storage)
    # Parts that share a texel are joined in a buffer first.
    shares_texels = storage != "buffer" and any(each.shape[-1] % 4 for each in parts)
    out = plan.empty(shape, dtype, "buffer" if shares_texels else storage)
    for target, each in zip(views.split(out, sizes, dim), parts, strict=True):
        copy_into(target, convert(each, dtype, "buffer" if each.storage == "texture2d" else None))
    return convert(out, dtype, storage)


@operator(_traits=Trait.MOVES)
def repeat(input: Value, repeats: Dims) -> Value:
    """Tile a tensor. More counts than dimensions add dimensions in front."""
    counts = as_sizes(repeats)
    if len(counts) < input.ndim or any(count < 0 for count in counts):
        raise ArgumentError(f"{counts} must give a count, not negative, for each of {input.shape}.")
    x = views.reshape(input, (1,) * (len(counts) - input.ndim) + input.shape)
    shape = [count * size for count, size in zip(counts, x.shape, strict=True)]
    if not math.prod(shape):
        return x.device.empty(shape, x.dtype, x.storage)
    tiled = [
        (length, step)
        for count, size, stride in zip(counts, x.shape, x.spec.strides, strict=True)
        for length, step in ((count, 0), (size, stride))
        if length > 1
    ]
    if len(tiled) <= MAX_RANK:
        return copy(x.strided([n for n, _ in tiled], [step for _, step in tiled])).strided(shape)
    for dim, count in enumerate(counts):
        x = cat([x] * count, dim)
    return x


@operator(_traits=Trait.MOVES)
def flip(input: Value, dims: Dims) -> Value:
    """Reverse dimensions."""
    return copy(views.reversed_view(input, wrap_dims(dims, input.ndim)))


@operator(_traits=Trait.FILLS)
def pad(
    input: Value, pad: Sequence[int], mode: str = "constant", value: Number | None = None
) -> Value:
    """Add (before, after) elements to the last dimensions, last first. A negative amount cuts."""
    if mode not in ("constant", "reflect", "replicate", "circular"):
        raise ArgumentError(f"mode is constant, reflect, replicate or circular, not {mode!r}.")
    if len(pad) % 2 or len(pad) > 2 * input.ndim:
        raise ArgumentError(f"{tuple(pad)} must be one pair for each of the last dimensions.")
    amounts = {input.ndim - 1 - n: (pad[2 * n], pad[2 * n + 1]) for n in range(len(pad) // 2)}
    if mode == "constant":
        return _pad_with_value(input, amounts, 0 if value is None else value)
    if value:
        raise ArgumentError(f"The mode '{mode}' takes no value.")
    if not amounts or input.ndim - len(amounts) not in (1, 2) or 0 in input.shape[1:]:
        raise ArgumentError(
            f"The mode '{mode}' pads all but the first one or two dimensions, none empty, "
            f"and got {tuple(pad)} for {input.shape}."
        )
    for dim, (before, after) in amounts.items():
        input = _pad_from_edges(input, dim, before, after, mode)
    return input if input.spec.is_dense else copy(input)


def _pad_with_value(x: Value, amounts: dict[int, tuple[int, int]], value: Number) -> Value:
    shape, storage = list(x.shape), x.storage
    for dim, (before, after) in amounts.items():
        start, end = maximum(-before, 0), shape[dim] - maximum(-after, 0)
        if start > end:
            raise ArgumentError(f"({before}, {after}) cuts more than a size of {shape[dim]}.")
        x = views.narrowed(x, dim, start, end - start)
        shape[dim] += before + after
    out = target = filled(x.device, tuple(shape), value, x.dtype, "buffer")
    for dim, (before, _) in amounts.items():
        target = views.narrowed(target, dim, maximum(before, 0), x.shape[dim])
    copy_into(target, x)
    return convert(out, x.dtype, storage)


def _pad_from_edges(x: Value, dim: int, before: int, after: int, mode: str) -> Value:
    size = x.shape[dim]
    limit = {"reflect": size - 1, "circular": size, "replicate": math.inf}[mode]
    if before > limit or after > limit or size + before + after < 1:
        raise ArgumentError(
            f"A size of {size} cannot be padded by ({before}, {after}) in '{mode}'."
        )
    if mode == "circular":
        x = views.slice(x, dim, maximum(-before, 0), size - maximum(-after, 0))
        size, before, after = x.shape[dim], maximum(before, 0), maximum(after, 0)
    left, right = maximum(before, 0), maximum(after, 0)

    def stretched(index: int, count: int) -> Value:
        shape = [count if d == dim else -1 for d in range(x.ndim)]
        return views.expand(views.slice(x, dim, index, index + 1), shape)

    if mode == "replicate":
        edges = stretched(0, left), stretched(size - 1, right)
    elif mode == "circular":
        edges = views.slice(x, dim, size - left, size), views.slice(x, dim, 0, right)
    else:
        mirror = views.reversed_view(x, [dim])
        edges = (
            views.slice(mirror, dim, size - 1 - left, size - 1),
            views.slice(mirror, dim, 1, right + 1),
        )
    joined = cat([edges[0], x, edges[1]], dim)
    return views.narrowed(joined, dim, left - before, before + size + after)


def _triangle(x: Value, diagonal: int, lower: bool) -> Value:
    if x.ndim < 2:
        raise ArgumentError(f"It needs at least two dimensions, and the shape is {x.shape}.")
    rows, columns = x.shape[-2:]
    diagonal = minimum(maximum(diagonal, -rows), columns)
    across = arange(columns, dtype=int32, device=x.device, storage=x.storage)
    down = arange(diagonal, diagonal + rows, dtype=int32, device=x.device, storage=x.storage)
    down = views.unsqueeze(down, 1)
    return masked_fill(x, binary("lt", down, across) if lower else binary("lt", across, down), 0)


@operator(_traits=Trait.MOVES)
def tril(input: Value, diagonal: int = 0) -> Value:
    """Zero what lies above a diagonal of the last two dimensions."""
    return _triangle(input, diagonal, lower=True)


@operator(_traits=Trait.MOVES)
def triu(input: Value, diagonal: int = 0) -> Value:
    """Zero what lies below a diagonal of the last two dimensions."""
    return _triangle(input, diagonal, lower=False)
