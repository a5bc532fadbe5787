"""Fused scaled dot-product attention."""

import math
from contextlib import suppress
from typing import Any

from shaderloom.core.dtypes import bool_, float32
from shaderloom.core.errors import ArgumentError, KernelLookupError, UnsupportedError
from shaderloom.core.specs import Shape, ceil_div
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import filled
from shaderloom.ops.families.gemm import in_storage_of, output_selectors, require_floats
from shaderloom.ops.families.gemm_operands import Matrices
from shaderloom.ops.families.maps import in_storage, storage_for_rows
from shaderloom.ops.families.matrix_hardware import holds_subgroups, matrix_arguments, matrix_for
from shaderloom.ops.planning.operator import operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import broadcast_shapes, broadcast_to, moving_strides
from shaderloom.registry import Kernel

DECODING, MANY_QUERIES, WIDE_HEADS, STACKED = range(4)
"""The size classes of variants/attention.yaml."""

MAX_HEAD_SIZE = 256
_WIDE_HEAD = 128
_MANY_ROWS = 1 << 15
_MAX_DECODED = 4
_PORTABLE_GROUP, _MERGE_GROUP = 128, 64
# lavapipe ends a shader's loops after 65,535 turns in all.
MAX_KEYS_EACH = 1 << 15
_ENOUGH_GROUPS = 256


@operator
def scaled_dot_product_attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Value:
    """softmax(scale * query @ key.T + mask) @ value. A fully masked row gives 0."""
    if dropout_p:
        raise UnsupportedError("Attention runs in inference mode only: dropout_p must be 0.")
    return attention(query, key, value, attn_mask, is_causal, scale, enable_gqa)


def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    **constants: Any,
) -> Value:
    """`constants` are further specialization constants of attention/attention.glsl."""
    plan, dtype = query.device, require_floats(query, key, value)
    batch = _batch(query, key, value, enable_gqa)
    (queries, key_size), (keys, value_size) = query.shape[-2:], value.shape[-2:]
    if attn_mask is not None:
        if is_causal:
            raise ArgumentError("Give attn_mask or is_causal, not both.")
        if attn_mask.dtype not in (bool_, float32, dtype):
            raise ArgumentError(f"A mask is bool, float32 or {dtype}, not {attn_mask.dtype}.")
        attn_mask = broadcast_to(in_storage(attn_mask, "buffer"), (*batch, queries, keys))
    if max(key_size, value_size) > MAX_HEAD_SIZE:
        raise UnsupportedError(
            f"Heads may have up to {MAX_HEAD_SIZE} elements, not {max(key_size, value_size)}."
        )
    shape = (*batch, queries, value_size)
    if not (keys and math.prod(shape)):
        return filled(plan, shape, 0, dtype, query.storage)
    if not key_size:
        query, key = (filled(plan, (*x.shape[:-1], 1), 0, dtype, x.storage) for x in (query, key))
    if scale is None:
        scale = max(key_size, 1) ** -0.5

    whole = query.shape[-1] % 4 == 0
    given = {"query": query, "key": key, "value": value}
    # An operand that broadcasts over a part of the batch is copied, and that copy must fit too.
    spread = [_over_batch(x, batch, enable_gqa) for x in given.values()]
    storage = storage_for_rows(shape, value_size, *spread) if whole else "buffer"
    operands = {n: _by_head(in_storage(x, storage), batch, enable_gqa) for n, x in given.items()}
    mask = None if attn_mask is None else _by_head(attn_mask, batch, False)
    out = _attend(operands, mask, causal=is_causal, scale=scale, **constants)
    return in_storage_of(query, views.reshape(out, shape))


def _batch(query: Value, key: Value, value: Value, grouped: bool) -> Shape:
    shapes = f"{query.shape}, {key.shape} and {value.shape}"
    if min(query.ndim, key.ndim, value.ndim) < (3 if grouped else 2):
        raise ArgumentError(f"The shapes {shapes} have too few dimensions.")
    if query.shape[-1] != key.shape[-1] or key.shape[-2] != value.shape[-2]:
        raise ArgumentError(f"The shapes {shapes} are not [..., L, E], [..., S, E], [..., S, V].")
    if not grouped:
        return broadcast_shapes(*(x.shape[:-2] for x in (query, key, value)))
    heads = query.shape[-3]
    if any(not x.shape[-3] or heads % x.shape[-3] for x in (key, value)):
        raise ArgumentError(f"In {shapes}, the heads of key and value must divide those of query.")
    return (*broadcast_shapes(*(x.shape[:-3] for x in (query, key, value))), heads)


def _over_batch(x: Value, batch: Shape, grouped: bool) -> Value:
    heads = x.shape[-3:-2] if grouped else batch[-1:]
    return broadcast_to(x, (*batch[:-1], *heads, *x.shape[-2:]))


def _by_head(x: Value, batch: Shape, grouped: bool) -> Value:
    """View x as (batches, heads, rows, columns), with contiguous rows."""
    spread = _over_batch(x, batch, grouped)
    shape = (math.prod(batch[:-1]), math.prod(spread.shape[-3:-2]), *x.shape[-2:])
    return Matrices(views.reshape(spread, shape)).laid_along_k().view.bindable()


def _layout(x: Value) -> list[int]:
    return [x.spec.offset, *moving_strides(x)[:3]]


def _attend(operands: dict[str, Value], mask: Value | None, **arguments: Any) -> Value:
    query, key, value = operands.values()
    plan, (batches, heads, queries, key_size) = query.device, query.shape
    keys, value_size = value.shape[2:]
    run = math.gcd(8, key_size, value_size, *(n for x in operands.values() for n in _layout(x)))
    own: dict[str, Any]
    kernel, own = _cooperative(query, value_size) if run == 8 else (None, {})
    if kernel is None:
        size_class = DECODING if queries <= _MAX_DECODED else MANY_QUERIES
        selectors = output_selectors(query)
        kernel = plan.kernel("attention", path="portable", size_class=size_class, **selectors)
    tile_queries = own.get("tile_queries") or int(kernel.constants["tile_queries"])
    groups = batches * heads * ceil_div(queries, tile_queries)
    rows, width = batches * heads * queries, ceil_div(value_size, 4)
    most_splits = plan.most_bytes // (16 * rows * (width + 1))
    splits = 1 if own else _splits(groups, keys, value_size, most_splits)
    keys_each = ceil_div(keys, splits * _PORTABLE_GROUP) * _PORTABLE_GROUP
    splits = ceil_div(keys, keys_each)

    # As in torch, heads that lie side by side in query do so in the result, to be joined freely.
    side_by_side = splits == 1 and query.spec.strides[1] < query.spec.strides[2]
    order = (0, 2, 1, 3) if side_by_side and query.storage == "buffer" else (0, 1, 2, 3)
    sizes = (batches, heads, queries, value_size)
    out = views.permute(plan.empty([sizes[d] for d in order], query.dtype, query.storage), order)
    partials = plan.empty((splits * rows if splits > 1 else 1, width + 1, 4), float32, "buffer")
    if not own:
        own = {"partials": partials, "splits_keys": splits > 1, "whole_texels": run >= 4}
    elif mask is not None:
        own["mask_by_texel"] = math.gcd(4, keys, *_layout(mask)) == 4
    unread = query if query.storage == "buffer" else partials
    bound = {**operands, "mask": unread if mask is None else mask, "out": out}
    plan.dispatch(
        kernel,
        groups * splits,
        queries=queries,
        keys=keys,
        heads=heads,
        batches=batches,
        keys_each=keys_each,
        key_size=key_size,
        value_size=value_size,
        heads_per_key=heads // key.shape[1],
        heads_per_value=heads // value.shape[1],
        has_mask=mask is not None,
        mask_dtype=float32 if mask is None else mask.spec.physical,
        **{f"{name}_layout": _layout(x) for name, x in bound.items()},
        **bound,
        **own,
        **arguments,
    )
    if splits > 1:
        merge = plan.kernel("attention_merge", **output_selectors(out))
        groups = ceil_div(rows * width, _MERGE_GROUP)
        plan.dispatch(
            merge,
            groups,
            partials=partials,
            out=out,
            rows=rows,
            width=width,
            splits=splits,
            zero_if_masked=arguments.get("zero_if_masked", True),
        )
    return out


def _splits(groups: int, keys: int, value_size: int, most: int) -> int:
    """Few workgroups share many keys out, at the cost of a second dispatch."""
    if value_size % 4:
        if keys > MAX_KEYS_EACH:
            raise UnsupportedError(
                f"With over {MAX_KEYS_EACH} keys, a value's size must be a multiple of 4."
            )
        return 1
    tiles = ceil_div(keys, _PORTABLE_GROUP)
    wanted = min(_ENOUGH_GROUPS // groups, tiles, most, 32) if tiles > 2 else 1
    return max(wanted, ceil_div(keys, MAX_KEYS_EACH))


def _cooperative(query: Value, value_size: int) -> tuple[Kernel | None, dict[str, int]]:
    """The variant on matrix hardware and its arguments, if one suits the device and the sizes."""
    plan, (queries, key_size) = query.device, query.shape[2:]
    device = plan.capabilities
    matrix = matrix_for(device, query.spec.physical)
    if not matrix or queries <= _MAX_DECODED or key_size % matrix.k or value_size % matrix.n:
        return None, {}
    # A stack of two needs the registers that small heads leave, and enough queries to fill a GPU.
    roomy = key_size + value_size <= _WIDE_HEAD and device.subgroup_sizes[0] >= 2 * matrix.m
    stacks = roomy and math.prod(query.shape[:3]) >= _MANY_ROWS
    best = STACKED if stacks else WIDE_HEADS if key_size >= _WIDE_HEAD else MANY_QUERIES
    for size_class in dict.fromkeys((best, MANY_QUERIES)):
        with suppress(KernelLookupError):
            selectors = {"size_class": size_class, **output_selectors(query)}
            kernel = plan.kernel("attention", path="cooperative", **selectors)
            subgroups, tile_keys = (int(kernel.constants[n]) for n in ("subgroups", "tile_keys"))
            stack = 2 if size_class == STACKED else 1
            tile_queries = subgroups * stack * matrix.m
            runs = tile_keys * ((key_size + value_size) // 8 + 2)
            runs += tile_queries * (tile_keys // 4 + 1)
            if (
                16 * runs <= device.limits["maxComputeSharedMemorySize"]
                and tile_keys % (8 * device.subgroup_sizes[0] // (stack * matrix.m)) == 0
                and holds_subgroups(device, subgroups)
            ):
                arguments = matrix_arguments(device, matrix, subgroups)
                return kernel, {**arguments, "tile_queries": tile_queries, "stack": stack}
    return None, {}
