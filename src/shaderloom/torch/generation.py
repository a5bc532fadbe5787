"""Gives transformers' language models key-value caches, which stay on the device."""

import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.export import ExportedProgram

from shaderloom import generation
from shaderloom.eager import chosen_device
from shaderloom.generation.decoder import CHUNK, Decoder, is_decoder
from shaderloom.generation.loop import stream
from shaderloom.graph.program import Program
from shaderloom.torch.arrays import to_numpy
from shaderloom.torch.cached_attention import (
    Caches,
    caches_of,
    new_caches,
    register_caches,
    self_attention,
)
from shaderloom.torch.decoder_checks import (
    Layer,
    proven_layers,
    replaced_attention,
    require_model,
    require_size,
)
from shaderloom.torch.decoder_export import export_decoder
from shaderloom.torch.encoder_decoder import CachedEncoderDecoder

__all__ = ["CachedDecoder", "CachedEncoderDecoder", "generate"]


class CachedDecoder(torch.nn.Module):
    """Gives a model a key-value cache of `max_length` positions, as buffers.

    It takes tokens, [1, n], and their positions, [n]. It returns the likeliest next token, [1, 1],
    and that step's logits, [1, vocabulary]. Starting again at position 0 begins a new text.
    With a `batch_size` above 1 both arguments are [batch_size, n], and each row is a text. A short
    row is padded by repeating its last token and position.

    The model first runs on a few tokens, and is refused unless that cache is all of its state.
    """

    def __init__(self, model: Any, max_length: int = 512, *, batch_size: int = 1) -> None:
        super().__init__()
        require_size("max_length", max_length, 2)
        require_size("batch_size", batch_size, 1)
        require_model("CachedDecoder", model)
        max_length, batch_size = int(max_length), int(batch_size)
        self.model, self.max_length, self.batch_size = model.eval(), max_length, batch_size

        def trial(layers: list[Layer], length: int, batch: int) -> Callable[..., Tensor]:
            caches = new_caches(layers, length, model.dtype, batch)
            return partial(_last_logits, model, layers, caches)

        self._layers = proven_layers(model, max_length, batch_size > 1, trial)
        register_caches(self, new_caches(self._layers, max_length, model.dtype, batch_size))

    def forward(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        caches = caches_of(self, len(self._layers))
        logits = _last_logits(self.model, self._layers, caches, tokens, positions)
        return logits.argmax(-1, keepdim=True), logits

    def export(self, max_tokens: int | None = None) -> ExportedProgram:
        """Export it for 1 to `max_tokens` tokens a call: the chunk in which prompts are read.

        By default a call takes as many as the cache holds, but memory is reserved for 256.
        """
        return export_decoder(self, self.max_length, max_tokens, self.batch_size, "CachedDecoder")


def _last_logits(
    model: Any, layers: list[Layer], caches: Caches, tokens: Tensor, positions: Tensor
) -> Tensor:
    by_row = positions[None] if positions.ndim == 1 else positions
    with replaced_attention(model, self_attention(layers, caches, positions)):
        output = model(input_ids=tokens, position_ids=by_row, use_cache=False, logits_to_keep=1)
    logits: Tensor = output.logits[:, -1]
    return logits


def generate(
    decoder: Callable[..., Any], prompt: Sequence[int], count: int, **settings: Any
) -> Iterator[int]:
    """`shaderloom.generation.generate`, which here also takes a `CachedDecoder` itself."""
    count = count and max(operator.index(count), 0)
    if is_decoder(decoder):
        return generation.generate(cast(Program, decoder), prompt, count, **settings)
    return stream(_CalledDecoder(decoder), [], prompt, count, settings)


class _CalledDecoder(Decoder):
    """A module or a function that is called as a `CachedDecoder` is."""

    def __init__(self, function: Callable[..., Any]) -> None:
        if isinstance(function, CachedDecoder):
            super().__init__(function.batch_size, CHUNK, function.max_length, None)
        else:
            super().__init__(1, None, None, None)
        self._function = function

    def _call(self, tokens: Any, positions: Any, on_device: bool) -> Any:
        with torch.no_grad():
            token, logits = self._function(torch.from_numpy(tokens), torch.from_numpy(positions))
        return token, chosen_device(None).tensor(to_numpy(logits)) if on_device else logits
