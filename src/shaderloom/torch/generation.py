"""Text generation for transformers' causal language models, with the cache on the device."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch.nn.functional import scaled_dot_product_attention

from shaderloom.core.errors import ArgumentError
from shaderloom.torch.decoder_checks import Layer, proven_layers, refusing, replaced_attention

__all__ = ["CachedDecoder", "generate"]

_KINDS = ("keys", "values")


class CachedDecoder(torch.nn.Module):
    """Gives a model a key-value cache of `max_length` positions, as buffers.

    It takes tokens, [1, n], and their positions, [n]. It returns the likeliest next token, [1, 1],
    and that step's logits, [1, vocabulary]. Starting again at position 0 begins a new text.

    The model first runs on a few tokens, and is refused unless that cache is all of its state.
    """

    def __init__(self, model: Any, max_length: int = 512) -> None:
        super().__init__()
        if not isinstance(max_length, int) or max_length < 2:
            raise ArgumentError(f"max_length must be an integer of 2 or more, not {max_length!r}.")
        if not all(hasattr(model, name) for name in ("config", "get_input_embeddings")):
            raise ArgumentError(
                f"CachedDecoder takes a model of transformers, not a {type(model).__name__}."
            )
        self.model, self.max_length = model.eval(), max_length

        def trial(layers: list[Layer], length: int) -> Callable[..., Tensor]:
            return partial(_last_logits, model, layers, _caches(layers, length, model.dtype))

        self._layers = proven_layers(model, max_length, trial)
        for layer, pair in enumerate(_caches(self._layers, max_length, model.dtype)):
            for kind, cache in zip(_KINDS, pair, strict=True):
                self.register_buffer(f"{kind}{layer}", cache, persistent=False)

    def forward(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        caches = [
            [self.get_buffer(f"{kind}{layer}") for kind in _KINDS]
            for layer in range(len(self._layers))
        ]
        logits = _last_logits(self.model, self._layers, caches, tokens, positions)
        return logits.argmax(-1, keepdim=True), logits

    def export(self, max_tokens: int | None = None) -> ExportedProgram:
        """Export it for 1 to `max_tokens` tokens a call, by default as many as the cache holds."""
        count = Dim("tokens", min=1, max=max_tokens or self.max_length)
        example = (torch.zeros(1, 2, dtype=torch.int64), torch.arange(2))
        with torch.no_grad(), refusing(self.model, "torch.export"):
            return torch.export.export(self, example, dynamic_shapes=({1: count}, {0: count}))


def _caches(layers: list[Layer], length: int, dtype: torch.dtype) -> list[list[Tensor]]:
    return [
        [torch.zeros(1, heads, length, size, dtype=dtype) for _, heads, _, size in layer.shapes]
        for layer in layers
    ]


def _last_logits(
    model: Any, layers: list[Layer], caches: list[list[Tensor]], tokens: Tensor, positions: Tensor
) -> Tensor:
    ages = positions[:, None] - torch.arange(caches[0][0].shape[2], device=positions.device)
    causal = ages >= 0
    # Caches go by the order of the calls, since a model may call one module several times.
    waiting = zip(layers, caches, strict=True)

    def attend(_: Any, query: Tensor, key: Tensor, value: Tensor, *__: Any, **settings: Any) -> Any:
        layer, (keys, values) = next(waiting)
        heads = scaled_dot_product_attention(
            query,
            keys.index_copy_(2, positions, key),
            values.index_copy_(2, positions, value),
            causal & (ages < layer.window) if layer.window else causal,
            scale=settings.get("scaling"),
            enable_gqa=True,
        )
        return heads.transpose(1, 2), None

    with replaced_attention(model, attend):
        output = model(
            input_ids=tokens, position_ids=positions[None], use_cache=False, logits_to_keep=1
        )
    logits: Tensor = output.logits[:, -1]
    return logits


def generate(decoder: Callable[..., Any], prompt: Sequence[int], count: int) -> Iterator[int]:
    """Yield the `count` likeliest tokens after a prompt, from a `CachedDecoder` or its program."""
    tokens, end = torch.tensor([list(prompt)], dtype=torch.int64), len(prompt)
    positions = torch.arange(end + count)
    for step in range(end, end + count):
        tokens, _ = decoder(tokens, positions[step - tokens.shape[1] : step])
        yield int(tokens)
