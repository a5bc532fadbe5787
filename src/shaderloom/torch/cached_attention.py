"""Attention over key-value caches, in the torch calls that become fused kernels."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention

from shaderloom.ops.families import attention
from shaderloom.torch.decoder_checks import Layer
from shaderloom.torch.served import lower

KINDS = ("keys", "values")
Caches = Sequence[Sequence[Tensor]]
"""The keys and the values of each layer."""


def new_caches(layers: Sequence[Layer], length: int, dtype: torch.dtype, batch: int = 1) -> Caches:
    """One text has [1, heads, length, size]. Several have [batch * length + 1, heads, size]."""

    def zeros(heads: int, size: int) -> Tensor:
        shape = (1, heads, length, size) if batch == 1 else (batch * length + 1, heads, size)
        return torch.zeros(shape, dtype=dtype)

    return [[zeros(heads, size) for _, heads, _, size in layer.shapes] for layer in layers]


def register_caches(module: torch.nn.Module, caches: Caches, prefix: str = "") -> None:
    for layer, pair in enumerate(caches):
        for kind, cache in zip(KINDS, pair, strict=True):
            module.register_buffer(f"{prefix}{kind}{layer}", cache, persistent=False)


def caches_of(module: torch.nn.Module, layers: int, prefix: str = "") -> Caches:
    return [[module.get_buffer(f"{prefix}{kind}{n}") for kind in KINDS] for n in range(layers)]


def self_attention(
    layers: Sequence[Layer], caches: Caches, positions: Tensor, bias: Tensor | None = None
) -> Callable[..., Any]:
    """A function for transformers' `AttentionInterface`. Positions are [n], or [batch, n]."""
    first = caches[0][0]
    if positions.ndim == 1:
        length, queries = first.shape[2], positions[:, None]

        def updated(cache: Tensor, new: Tensor) -> Tensor:
            return cache.index_copy_(2, positions, new)
    else:
        length, queries = len(first) // len(positions), positions[:, None, :, None]
        slots = _slots(positions, length)

        def updated(cache: Tensor, new: Tensor) -> Tensor:
            written = cache.index_copy_(0, slots, new.transpose(1, 2).flatten(0, 1))
            return torch.unflatten(written[:-1], 0, (-1, length)).transpose(1, 2)

    ages = queries - torch.arange(length, device=positions.device)
    causal = ages >= 0
    # Caches go by the order of the calls, since a model may call one module several times.
    waiting = zip(layers, caches, strict=True)

    def attend(_: Any, query: Tensor, key: Tensor, value: Tensor, *__: Any, **settings: Any) -> Any:
        layer, (keys, values) = next(waiting)
        keys, values = updated(keys, key), updated(values, value)
        mask = causal & (ages < layer.window) if layer.window else causal
        if bias is not None:
            mask = bias.masked_fill(~mask, -torch.inf)
        scale = settings.get("scaling")
        if layer.softcap:
            heads = soft_capped_attention(query, keys, values, mask, scale, layer.softcap)
        else:
            heads = scaled_dot_product_attention(
                query, keys, values, mask, scale=scale, enable_gqa=True
            )
        return heads.transpose(1, 2), None

    return attend


def _slots(positions: Tensor, length: int) -> Tensor:
    """Where each token's key goes. Padding repeats a position, and goes to the spare slot."""
    batch = len(positions)
    spare, starts = batch * length, torch.arange(batch, device=positions.device)[:, None] * length
    before = torch.cat([positions[:, :1] - 1, positions], 1)[:, :-1]
    slots = (positions + starts).masked_fill(positions == before, spare)
    # A position outside the cache must raise, and not reach another row's.
    return slots.masked_fill((positions < 0) | (positions >= length), spare + 1).flatten()


@torch.library.custom_op("shaderloom::soft_capped_attention", mutates_args=())
def soft_capped_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor,
    scale: float | None,
    softcap: float,
) -> Tensor:
    """`scaled_dot_product_attention` has no cap, and decomposed attention would read every key."""
    keys, values = (
        x.float().repeat_interleave(query.shape[1] // x.shape[1], 1) for x in (key, value)
    )
    scores = query.float() @ keys.mT * (query.shape[-1] ** -0.5 if scale is None else scale)
    capped = (scores / softcap).tanh() * softcap
    return (capped.masked_fill(~attn_mask, -torch.inf).softmax(-1) @ values).to(query.dtype)


@soft_capped_attention.register_fake
def _(query: Tensor, key: Tensor, value: Tensor, *_: Any) -> Tensor:
    return query.new_empty(*query.shape[:-1], value.shape[-1])


lower(soft_capped_attention, attention.soft_capped_attention)
