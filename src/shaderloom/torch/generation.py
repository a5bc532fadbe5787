"""Text generation for transformers' causal language models, with the cache on the device."""

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch.nn.functional import scaled_dot_product_attention

from shaderloom.core.errors import ArgumentError, UnsupportedError

__all__ = ["CachedDecoder", "generate"]

_ATTENTION = "shaderloom_cached"
_attend: ContextVar[Callable[..., Any]] = ContextVar("attend")


class CachedDecoder(torch.nn.Module):
    """Gives a model a key-value cache of `max_length` positions, as buffers.

    It takes tokens, [1, n], and their positions, [n]. It returns the likeliest next token, [1, 1],
    and that step's logits, [1, vocabulary]. Starting again at position 0 begins a new text.
    """

    def __init__(self, model: Any, max_length: int = 512) -> None:
        from transformers import AttentionInterface

        super().__init__()
        if not isinstance(max_length, int) or max_length < 2:
            raise ArgumentError(f"max_length must be an integer of 2 or more, not {max_length!r}.")
        # Of transformers' hooks, this one changes least between its releases.
        AttentionInterface.register(_ATTENTION, lambda *a, **named: _attend.get()(*a, **named))
        self.model, self.max_length = model.eval(), max_length
        config = model.config
        heads = getattr(config, "num_key_value_heads", None) or config.num_attention_heads
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        for layer in range(config.num_hidden_layers):
            for name in ("keys", "values"):
                cache = torch.zeros(1, heads, max_length, size, dtype=model.dtype)
                self.register_buffer(f"{name}{layer}", cache, persistent=False)

    def forward(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        config = self.model.config
        ages = positions[:, None] - torch.arange(self.max_length, device=positions.device)
        usual, config._attn_implementation = config._attn_implementation, _ATTENTION
        previous = _attend.set(partial(self._attention, positions, ages, ages >= 0))
        try:
            output = self.model(
                input_ids=tokens, position_ids=positions[None], use_cache=False, logits_to_keep=1
            )
        finally:
            _attend.reset(previous)
            config._attn_implementation = usual
        logits = output.logits[:, -1]
        return logits.argmax(-1, keepdim=True), logits

    def export(self, max_tokens: int | None = None) -> ExportedProgram:
        """Export it for 1 to `max_tokens` tokens a call, by default as many as the cache holds."""
        count = Dim("tokens", min=1, max=max_tokens or self.max_length)
        example = (torch.zeros(1, 2, dtype=torch.int64), torch.arange(2))
        with torch.no_grad():
            return torch.export.export(self, example, dynamic_shapes=({1: count}, {0: count}))

    def _attention(
        self,
        positions: Tensor,
        ages: Tensor,
        mask: Tensor,
        module: Any,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        *_: Any,
        **settings: Any,
    ) -> tuple[Tensor, None]:
        for name in ("softcap", "s_aux", "position_bias"):
            if settings.get(name) is not None:
                raise UnsupportedError(f"CachedDecoder does not take attention with {name}.")
        if window := settings.get("sliding_window"):
            mask = mask & (ages < window)
        keys = self.get_buffer(f"keys{module.layer_idx}").index_copy_(2, positions, key)
        values = self.get_buffer(f"values{module.layer_idx}").index_copy_(2, positions, value)
        heads = scaled_dot_product_attention(
            query, keys, values, mask, scale=settings.get("scaling"), enable_gqa=True
        )
        return heads.transpose(1, 2), None


def generate(decoder: Callable[..., Any], prompt: Sequence[int], count: int) -> Iterator[int]:
    """Yield the `count` likeliest tokens after a prompt, from a `CachedDecoder` or its program."""
    tokens, end = torch.tensor([list(prompt)], dtype=torch.int64), len(prompt)
    positions = torch.arange(end + count)
    for step in range(end, end + count):
        tokens, _ = decoder(tokens, positions[step - tokens.shape[1] : step])
        yield int(tokens)
