"""Feeds texts to a decoder in chunks, and knows which tokens its cache holds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shaderloom.core.errors import ArgumentError, IndexOutOfRangeError
from shaderloom.core.sizes import symbols_in
from shaderloom.eager import Device, Tensor
from shaderloom.graph.program import Program
from shaderloom.ops.families.maps import convert, overwrite
from shaderloom.ops.planning.operator import Operator
from shaderloom.ops.planning.plan import Value

CHUNK = 256
"""The tokens of a prompt that one call reads, unless the export says otherwise."""
FIRST_CACHE, CROSS_CACHES, SOURCE_LENGTH = "keys0", "cross_", "source_length"
"""Names of states, or how they begin."""

Texts = Sequence[list[int]]


class CacheFullError(IndexOutOfRangeError, ArgumentError):
    """The text has more tokens than the decoder's key-value cache holds."""


class Decoder:
    """A limit is None where it is unknown."""

    def __init__(
        self, batch_size: int, chunk: int | None, max_length: int | None, vocabulary: int | None
    ) -> None:
        self.batch_size, self.chunk = batch_size, chunk
        self.max_length, self.vocabulary = max_length, vocabulary
        self._cached: list[list[int]] = [[] for _ in range(batch_size)]

    def require_room(self, length: int) -> None:
        if self.max_length and length > self.max_length:
            raise CacheFullError(
                f"The cache is full: it holds {self.max_length} tokens, and the text has {length}. "
                "Shorten the text, or export the decoder with a larger max_length."
            )

    def read(self, texts: Texts, on_device: bool) -> tuple[Any, Any]:
        """Return the likeliest token after each text, and its logits."""
        self.require_room(max(map(len, texts)))
        rows = [*texts, *[[0]] * (self.batch_size - len(texts))]
        # Until the calls have succeeded, nothing is known of the cache.
        cached, self._cached = self._cached, [[] for _ in rows]
        # The logits need at least the last token.
        starts = [min(_shared(a, b), len(b) - 1) for a, b in zip(cached, rows, strict=True)]
        longest = max(len(row) - start for row, start in zip(rows, starts, strict=True))
        chunk = self.chunk or longest
        for first in range(0, longest, chunk):
            steps = range(first, min(first + chunk, longest))
            # A row that has run out repeats its last token, at the same position.
            places = [
                [min(start + step, len(row) - 1) for step in steps]
                for row, start in zip(rows, starts, strict=True)
            ]
            tokens = [[row[n] for n in own] for row, own in zip(rows, places, strict=True)]
            positions = np.array(places if self.batch_size > 1 else places[0], np.int64)
            token, logits = self._call(np.array(tokens, np.int64), positions, on_device)
        self._cached = [row.copy() for row in rows]
        return token, logits

    def _call(self, tokens: Any, positions: Any, on_device: bool) -> Any:
        raise NotImplementedError


def _shared(cached: list[int], text: list[int]) -> int:
    """The length of the start that both have."""
    if text[: len(cached)] == cached:
        return len(cached)
    pairs = enumerate(zip(cached, text, strict=False))
    return next((n for n, (old, new) in pairs if old != new), len(text))


class ProgramDecoder(Decoder):
    """Finds the limits in the program's shapes."""

    def __init__(self, program: Program, encoded: Mapping[str, Any] | None) -> None:
        if not is_decoder(program):
            raise ArgumentError(
                "Generating takes the program of a CachedDecoder, or the decoder's program of a "
                f"CachedEncoderDecoder, compiled or loaded. {_described(program)} is neither."
            )
        batch_size, count = next(iter(program.inputs.values())).shape
        bound = min((each.max or CHUNK for each in symbols_in(count)), default=count)
        cache = program.states[FIRST_CACHE].shape
        # A batch's caches lie end to end, before one spare slot.
        max_length = cache[2] if batch_size == 1 else cache[0] // batch_size
        chunk = min(bound, program.options.reserved_size or bound)
        super().__init__(batch_size, chunk, max_length, program.outputs[1].shape[-1])
        self._program, self._version = program, -1
        self._encoded = _checked(encoded, program.states, program.device)

    def read(self, texts: Texts, on_device: bool) -> tuple[Any, Any]:
        program = self._program
        with program._lock:
            # Another text may have used the cache since.
            if program._version != self._version:
                self._cached = [[] for _ in self._cached]
                self._store_encoded()
            results = super().read(texts, on_device)
            self._version = program._version
            return results

    def _call(self, tokens: Any, positions: Any, on_device: bool) -> Any:
        return (self._program.on_device if on_device else self._program)(tokens, positions)

    def _store_encoded(self) -> None:
        if self._encoded:
            self._program.reset(SOURCE_LENGTH)
            states = self._program.states
            for name, tensor in self._encoded.items():
                _copy(states[name][:, :, : tensor.shape[2]], tensor)
            states[SOURCE_LENGTH].write(np.array([tensor.shape[2]]))


@Operator
def _copy(target: Value, value: Value) -> None:
    overwrite(target, convert(value, target.dtype))


def is_decoder(program: object) -> bool:
    return (
        isinstance(program, Program)
        and FIRST_CACHE in program.states
        and len(program.inputs) == 2
        and isinstance(program.outputs, tuple)
        and len(program.outputs) == 2
    )


def _described(given: object) -> str:
    return repr(given) if isinstance(given, Program) else f"A {type(given).__name__}"


def _checked(
    encoded: Mapping[str, Any] | None, states: Mapping[str, Tensor], device: Device
) -> dict[str, Tensor]:
    """The encoder's results, as tensors that fit the decoder's cross-attention caches."""
    names = {name for name in states if name.startswith(CROSS_CACHES)}
    if not names:
        if encoded is not None:
            raise ArgumentError("This decoder has no encoder, so it takes no encoded=.")
        return {}
    if not isinstance(encoded, Mapping) or encoded.keys() != names:
        raise ArgumentError(
            "This decoder reads what its own encoder gives. Pass encoded=encoder.on_device(source) "
            "to generate or to Conversation(), one source at a time."
        )
    tensors = {k: x if isinstance(x, Tensor) else device.tensor(x) for k, x in encoded.items()}
    lengths = {x.shape[2:3] for x in tensors.values()}
    for name, x in tensors.items():
        room = states[name].shape
        if x.device is not device:
            raise ArgumentError("The encoder and the decoder must be on one device.")
        is_alike = (*x.shape[:2], *x.shape[3:]) == (*room[:2], *room[3:]) and len(lengths) == 1
        if not is_alike or not 0 < x.shape[2] <= room[2]:
            raise ArgumentError(f"encoded['{name}'] is {x.shape}, and does not fit in {room}.")
    return tensors
