"""An encoder-decoder as two modules: one runs once for a source, and the other for each token."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.export import Dim, ExportedProgram
from torch.nn.functional import embedding, scaled_dot_product_attention

from shaderloom.core.errors import ArgumentError
from shaderloom.generation.decoder import CROSS_CACHES, SOURCE_LENGTH
from shaderloom.torch.cached_attention import (
    KINDS,
    Caches,
    caches_of,
    new_caches,
    register_caches,
    self_attention,
)
from shaderloom.torch.decoder_checks import (
    Layer,
    Refusal,
    probing,
    refusing,
    replaced_attention,
    require_model,
    require_same_logits,
    require_size,
    sample_integers,
)
from shaderloom.torch.decoder_export import export_decoder, export_module

_OWNER = "CachedEncoderDecoder"
_SERVED = ("whisper", "t5", "bart")
_PROBE_TOKENS, _PROBE_SOURCE, _USUAL_LENGTH = 6, 3, 512


class CachedEncoderDecoder:
    """Splits Whisper, T5 or BART into an encoder and a decoder that share its weights.

    The encoder takes a source, and returns the keys and values of each cross-attention. The decoder
    is called as a `CachedDecoder` is, and holds those beside its own cache.
    """

    def __init__(
        self, model: Any, max_length: int | None = None, *, max_source_length: int | None = None
    ) -> None:
        require_model(_OWNER, model)
        config = model.eval().config
        with refusing(model, "Reading it", _OWNER):
            if config.model_type not in _SERVED or not config.is_encoder_decoder:
                raise Refusal("It takes Whisper, T5 and BART. CachedDecoder takes causal models.")
            if model.get_output_embeddings() is None:
                raise Refusal("It gives no logits. Load the class ...ForConditionalGeneration.")
        self._model, self._is_speech = model, config.model_type == "whisper"
        if self._is_speech:
            limits = config.max_target_positions, config.max_source_positions
            if max_source_length is not None:
                raise ArgumentError("Whisper's source has one length: omit max_source_length.")
        else:
            limits = (config.max_position_embeddings if config.model_type == "bart" else None,) * 2
        self.max_length = _length("max_length", max_length, limits[0])
        self.max_source_length = _length("max_source_length", max_source_length, limits[1])
        with probing(model, _OWNER) as bound:
            self._layers = _proven_layers(model, min(_PROBE_TOKENS, self.max_length), bound)

    def export(self, max_tokens: int | None = None) -> tuple[ExportedProgram, ExportedProgram]:
        """The encoder and the decoder. `max_tokens` is as for `CachedDecoder.export`."""
        model, length = self._model, self.max_source_length
        if self._is_speech:
            # Its convolutions halve the frames.
            source = torch.zeros(1, model.config.num_mel_bins, 2 * length, dtype=model.dtype)
            sizes = None
        else:
            source = torch.zeros(1, 2, dtype=torch.int64)
            sizes = ({1: Dim("source", min=1, max=length)},)
        decoder = _Decoder(model, self._layers, self.max_length, length)
        return (
            export_module(_Encoder(model), (source,), sizes, _OWNER),
            export_decoder(decoder, self.max_length, max_tokens, 1, _OWNER),
        )


def _length(name: str, given: int | None, limit: int | None) -> int:
    if given is None:
        return limit or _USUAL_LENGTH
    require_size(name, given, 2)
    if limit and given > limit:
        raise ArgumentError(f"{name} is {given}, and the model has only {limit} positions.")
    return int(given)


class _Encoder(torch.nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, source: Tensor) -> dict[str, Tensor]:
        hidden = self.model.get_encoder()(source)[0]
        return {
            f"{CROSS_CACHES}{kind}{layer}": x
            for layer, pair in enumerate(_keys_and_values(self.model, hidden)[1::2])
            for kind, x in zip(KINDS, pair, strict=True)
        }


class _Decoder(torch.nn.Module):
    def __init__(self, model: Any, layers: list[Layer], length: int, source_length: int) -> None:
        super().__init__()
        self.model, self._layers = model, layers[::2]
        register_caches(self, new_caches(layers[::2], length, model.dtype))
        register_caches(self, new_caches(layers[1::2], source_length, model.dtype), CROSS_CACHES)
        self.register_buffer(SOURCE_LENGTH, torch.zeros(1, dtype=torch.int64), persistent=False)

    def forward(self, tokens: Tensor, positions: Tensor) -> tuple[Tensor, Tensor]:
        count = len(self._layers)
        cross = [list(map(_as_state, pair)) for pair in caches_of(self, count, CROSS_CACHES)]
        source_length = _as_state(self.get_buffer(SOURCE_LENGTH))
        caches = caches_of(self, count)
        logits = _last_logits(
            self.model, self._layers, caches, cross, source_length, tokens, positions
        )
        return logits.argmax(-1, keepdim=True), logits


def _as_state(buffer: Tensor) -> Tensor:
    """Write no elements to it. A buffer that is only read would become a constant."""
    nowhere = torch.zeros(0, dtype=torch.int64)
    return buffer.index_copy_(0, nowhere, buffer.new_zeros(0, *buffer.shape[1:]))


def _decode(model: Any, hidden: Tensor, tokens: Tensor) -> Tensor:
    output = model(encoder_outputs=(hidden,), decoder_input_ids=tokens, use_cache=False)
    logits: Tensor = output.logits
    return logits


def _keys_and_values(model: Any, hidden: Tensor) -> list[tuple[Tensor, Tensor]]:
    """Those of each attention in the decoder: self-attention and cross-attention, by turns."""
    found = []

    def attend(_: Any, query: Tensor, key: Tensor, value: Tensor, *__: Any, **___: Any) -> Any:
        found.append((key, value))
        return query.transpose(1, 2), None

    with replaced_attention(model, attend):
        _decode(model, hidden, torch.zeros(1, 1, dtype=torch.int64))
    return found


def _last_logits(
    model: Any,
    layers: list[Layer],
    caches: Caches,
    cross: Caches,
    source_length: Tensor,
    tokens: Tensor,
    positions: Tensor,
) -> Tensor:
    bias = _relative_bias(model, positions, caches[0][0].shape[2])
    in_source = source_length[:, None] > torch.arange(cross[0][0].shape[2])

    def over_source(keys: Tensor, values: Tensor) -> Callable[..., Any]:
        def attend(_: Any, query: Tensor, *__: Any, **settings: Any) -> Any:
            scale = settings.get("scaling")
            heads = scaled_dot_product_attention(query, keys, values, in_source, scale=scale)
            return heads.transpose(1, 2), None

        return attend

    over_text = self_attention(layers, caches, positions, bias)
    turns = iter([attend for pair in cross for attend in (over_text, over_source(*pair))])
    # What the model makes of this is never read, so the program drops it with its weights.
    unread = torch.zeros(1, 1, model.config.d_model, dtype=model.dtype)
    with (
        replaced_attention(model, lambda *args, **settings: next(turns)(*args, **settings)),
        _embedding_positions(model, positions),
        model.get_output_embeddings().register_forward_pre_hook(lambda _, args: args[0][:, -1:]),
    ):
        return _decode(model, unread, tokens)[:, -1]


@contextmanager
def _embedding_positions(model: Any, positions: Tensor) -> Iterator[None]:
    """Without a cache of their own, Whisper and BART would count from 0."""
    table = getattr(model.get_decoder(), "embed_positions", None)
    if table is None:
        yield
        return
    table.forward = lambda *_, **__: embedding(
        positions[None] + getattr(table, "offset", 0), table.weight
    )
    try:
        yield
    finally:
        del table.forward


def _relative_bias(model: Any, positions: Tensor, length: int) -> Tensor | None:
    """T5 adds to each score a bias that goes by the distance."""
    if model.config.model_type != "t5":
        return None
    first = model.get_decoder().block[0].layer[0].SelfAttention
    by_age = first.compute_bias(length, 1)[0, :, :, 0]
    ages = (positions[:, None] - torch.arange(length)).clamp(0, length - 1)
    bias: Tensor = by_age[:, ages]
    return bias


def _proven_layers(model: Any, count: int, bound: float) -> list[Layer]:
    """Every attention of the decoder, once the caches have given the model's own logits."""
    size = model.config.d_model
    hidden = (sample_integers(200, _PROBE_SOURCE * size).view(1, -1, size) - 100) / 100
    hidden = hidden.to(model.dtype)
    found = _keys_and_values(model, hidden)
    if not found or [key.shape[2] for key, _ in found] != [1, _PROBE_SOURCE] * (len(found) // 2):
        raise Refusal(
            "Its layers do not call self-attention and then cross-attention through transformers' "
            "AttentionInterface. A later release of transformers may."
        )
    layers = [Layer((key.shape, value.shape), None) for key, value in found]
    tokens = sample_integers(model.config.vocab_size, count)[None]
    caches = new_caches(layers[::2], count, model.dtype)
    step = partial(
        _last_logits, model, layers[::2], caches, found[1::2], torch.tensor([_PROBE_SOURCE])
    )
    require_same_logits(step, tokens, _decode(model, hidden, tokens), bound)
    return layers
