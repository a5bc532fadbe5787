"""Fused scaled dot-product attention."""

import math
from typing import Any

from shaderloom.core.dtypes import bool_, float32
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.specs import Shape
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import filled
from shaderloom.ops.families.gemm import require_floats
from shaderloom.ops.families.gemm_operands import Matrices
from shaderloom.ops.families.maps import copy, in_storage, storage_for_rows
from shaderloom.ops.families.movement import cat
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.ops.planning.shapes import broadcast_shapes, broadcast_to, moving_strides

MAX_HEAD_SIZE = 256
# lavapipe ends a shader's loops after 65,535 iterations in all.
MAX_KEYS_PER_SPLIT = 1 << 15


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


@operator(_traits=Trait.INTERNAL)
def soft_capped_attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    scale: float | None,
    softcap: float,
    is_causal: bool = False,
    enable_gqa: bool = True,
) -> Value:
    """Attention whose scaled scores become softcap * tanh(score / softcap) before the mask."""
    return attention(query, key, value, attn_mask, is_causal, scale, enable_gqa, softcap=softcap)


def attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    is_causal: bool,
    scale: float | None,
    enable_gqa: bool,
    fill_mask: Value | None = None,
    **constants: Any,
) -> Value:
    """`fill_mask` and the specialization `constants` are as in attention/masks.glsl.

    With `position_bits`, `attn_mask` holds the queries' positions, as [..., L, 1].
    """
    plan, dtype = query.device, require_floats(query, key, value)
    batch = _batch(query, key, value, enable_gqa)
    (queries, key_size), (keys, value_size) = query.shape[-2:], value.shape[-2:]
    if attn_mask is not None and "position_bits" not in constants:
        if is_causal:
            raise ArgumentError("Give attn_mask or is_causal, not both.")
        if attn_mask.dtype not in (bool_, float32, dtype):
            raise ArgumentError(f"A mask is bool, float32 or {dtype}, not {attn_mask.dtype}.")
    masks = {
        name: broadcast_to(in_storage(mask, "buffer"), (*batch, queries, keys))
        for name, mask in (("mask", attn_mask), ("fill_mask", fill_mask))
        if mask is not None
    }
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

    in_textures = needs_textures(plan)
    if in_textures and value_size % 4:
        # A result in a texture is made of whole vec4s.
        padding = filled(plan, (*value.shape[:-1], -value_size % 4), 0, dtype, value.storage)
        arguments = attn_mask, is_causal, scale, enable_gqa, fill_mask
        wider = attention(query, key, cat([value, padding], -1), *arguments, **constants)
        return copy(views.slice(wider, -1, 0, value_size))

    whole = query.shape[-1] % 4 == 0
    given = {"query": query, "key": key, "value": value}
    # An operand that broadcasts over a part of the batch is copied, and that copy must fit too.
    spread = [_over_batch(x, batch, enable_gqa) for x in given.values()]
    storage = storage_for_rows(shape, value_size, *spread) if whole else "buffer"
    storage = "texture" if in_textures else storage
    operands = {n: _by_head(in_storage(x, storage), batch, enable_gqa) for n, x in given.items()}
    operands |= {name: _mask_by_head(mask, batch) for name, mask in masks.items()}
    out = _attend(operands, causal=is_causal, scale=scale, **constants)
    return in_storage(
        views.reshape(out, shape), "buffer" if query.storage == "buffer" else "texture"
    )


def needs_textures(plan: Plan) -> bool:
    """Whether the device binds too few storage buffers for the variants that take them."""
    best = plan.registry.lookup("attention", device=plan.capabilities, path="portable")
    return best.axes["storage"] != "buffer"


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


def _mask_by_head(mask: Value, batch: Shape) -> Value:
    """As `_by_head`, but a mask that is broadcast along the keys stays so."""
    if mask.spec.strides[-1]:
        return _by_head(mask, batch, False)
    column = _by_head(mask.strided((*mask.shape[:-1], 1), mask.spec.strides), batch, False)
    return broadcast_to(column, (*column.shape[:3], mask.shape[-1]))


def _attend(operands: dict[str, Value], **arguments: Any) -> Value:
    query, value = operands["query"], operands["value"]
    plan, sizes = query.device, (*query.shape[:3], value.shape[3])
    if sizes[3] % 4 and value.shape[2] > MAX_KEYS_PER_SPLIT:
        raise UnsupportedError(
            f"With over {MAX_KEYS_PER_SPLIT} keys, a value's size must be a multiple of 4."
        )
    arguments |= {name: x.strided(x.shape, moving_strides(x)) for name, x in operands.items()}
    arguments["max_keys_per_split"] = MAX_KEYS_PER_SPLIT
    splits = plan.choose("attention", {}, **arguments)["splits"]

    # As in torch, heads that lie side by side in query do so in the result, to be joined freely.
    side_by_side = splits == 1 and query.spec.strides[1] < query.spec.strides[2]
    order = (0, 2, 1, 3) if side_by_side and query.storage == "buffer" else (0, 1, 2, 3)
    out = views.permute(plan.empty([sizes[d] for d in order], query.dtype, query.storage), order)
    outputs, scope, _ = plan.launch("attention", {}, out=out, **arguments)
    if splits > 1:
        merging = {"splits": splits, "zero_if_masked": arguments.get("zero_if_masked")}
        merge = scope.launcher.fixed["merged_by"]
        plan.launch(merge, {}, partials=outputs["partials"], out=out, **merging)
    return out
