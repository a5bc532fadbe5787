"""The loop that continues texts, one token at a time."""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping
from numbers import Integral
from typing import Any

from shaderloom.core.errors import ArgumentError, Error
from shaderloom.generation.decoder import Decoder, ProgramDecoder, Texts
from shaderloom.generation.sampling import Sampler, require_number, token_list
from shaderloom.graph.program import Program


def generate(
    decoder: Program,
    prompt: Iterable[int],
    count: int | None = None,
    *,
    encoded: Mapping[str, Any] | None = None,
    **settings: Any,
) -> Iterator[int]:
    """Yield up to `count` tokens after a prompt, each as soon as it is chosen.

    The settings are temperature, top_k, top_p, seed, stop, suppress and suppress_first. Without
    the first three it is greedy. A token in `stop` ends the text, and is not yielded.
    """
    return stream(ProgramDecoder(decoder, encoded), [], prompt, count, settings)


def generate_batch(
    decoder: Program, prompts: Iterable[Iterable[int]], count: int | None = None, **settings: Any
) -> list[list[int]]:
    """The tokens after each prompt, as many at once as the decoder's batch size allows."""
    reader = ProgramDecoder(decoder, None)
    sampler, steps = Sampler.of(reader.vocabulary, settings), _steps(count)
    if not isinstance(prompts, Iterable):
        raise ArgumentError(f"prompts must be a list of lists of token ids, not {prompts!r}.")
    texts = [_started(reader, [], each) for each in prompts]
    answers: list[list[int]] = [[] for _ in texts]
    for first in range(0, len(texts), reader.batch_size):
        batch = texts[first : first + reader.batch_size]
        for row, token in _extend(reader, sampler, batch, steps, first):
            answers[first + row].append(token)
    return answers


class Conversation:
    """A text that grows by turns. The decoder reads only what its cache does not hold."""

    def __init__(self, decoder: Program, *, encoded: Mapping[str, Any] | None = None) -> None:
        self._reader = ProgramDecoder(decoder, encoded)
        self.tokens: list[int] = []
        """Every prompt and answer so far, with their stop tokens. It may be edited."""

    def generate(
        self, prompt: Iterable[int], count: int | None = None, **settings: Any
    ) -> Iterator[int]:
        """Add a prompt to the text, and continue it as `generate` does."""
        if not isinstance(self.tokens, list):
            self.tokens = token_list("tokens", self.tokens, None)
        return stream(self._reader, self.tokens, prompt, count, settings)


def stream(
    reader: Decoder, text: list[int], prompt: Any, count: int | None, settings: dict[str, Any]
) -> Iterator[int]:
    """Check the arguments now. Then the text grows in place, as the tokens are taken."""
    sampler, steps = Sampler.of(reader.vocabulary, settings), _steps(count)
    text[:] = _started(reader, text, prompt)
    return (token for _, token in _extend(reader, sampler, [text], steps))


def _steps(count: int | None) -> range:
    require_number("count", count, Integral, 0, math.inf, "an integer of 0 or more")
    return range(sys.maxsize if count is None else count)


def _started(reader: Decoder, earlier: list[int], prompt: Any) -> list[int]:
    text = token_list("The text", earlier, reader.vocabulary)
    text += token_list("A prompt", prompt, reader.vocabulary)
    if not text:
        raise ArgumentError("A prompt needs at least one token.")
    reader.require_room(len(text))
    return text


def _extend(
    reader: Decoder, sampler: Sampler, texts: Texts, steps: range, first_number: int = 0
) -> Iterator[tuple[int, int]]:
    """Append tokens to the texts, and yield each with its row."""
    rows, running = list(texts), list(range(len(texts)))
    for step in steps:
        needs_logits = sampler.needs_logits(step == 0)
        likeliest, logits = reader.read(rows, needs_logits)
        if needs_logits:
            # Random numbers go by the position in the text and the number of the prompt.
            counters = [(len(text), first_number + row) for row, text in enumerate(rows)]
            tokens = sampler.choose(logits, step == 0, counters)
        else:
            tokens = [token for (token,) in likeliest.tolist()]
        for row in running.copy():
            if (token := tokens[row]) < 0:
                raise Error(
                    f"No token can be drawn at position {len(rows[row])}: the logits have a NaN "
                    "or +inf, or every token is suppressed."
                )
            texts[row].append(token)
            if token in sampler.stop:
                running.remove(row)
                # The row idles on a text that cannot fill the cache.
                rows[row] = texts[row][:1]
            else:
                yield row, token
        if not running:
            return
