"""The settings that choose each token, and the choice, which the device makes."""

import math
import operator
import secrets
from collections.abc import Iterable, Sequence
from inspect import signature
from numbers import Integral, Real
from typing import Any, Self

import numpy as np

from shaderloom.core.errors import ArgumentError, IndexOutOfRangeError, did_you_mean
from shaderloom.eager import Tensor
from shaderloom.ops.families.token_sampling import MAX_VOCABULARY, packed_settings, sample_token

TokenIds = int | Iterable[int] | None


class Sampler:
    """Greedy, unless temperature, top_k or top_p is given. docs/generation.md has the rules."""

    def __init__(
        self,
        vocabulary: int | None,
        /,
        *,
        temperature: float | None = None,
        top_k: int | None = None,
        top_p: float | None = None,
        seed: int | None = None,
        stop: TokenIds = None,
        suppress: TokenIds = None,
        suppress_first: TokenIds = None,
    ) -> None:
        require_number("temperature", temperature, Real, 0, math.inf, "a finite number, 0 or more")
        require_number("top_k", top_k, Integral, 1, math.inf, "an integer of 1 or more")
        fraction = math.nextafter(0, 1), math.nextafter(1, 2)
        require_number("top_p", top_p, Real, *fraction, "above 0 and at most 1")
        require_number("seed", seed, Integral, 0, 2**64, "an integer from 0 to 2**64 - 1")
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        self._settings = (
            float(temperature),
            int(top_k or MAX_VOCABULARY),
            float(top_p or 1),
            secrets.randbits(64) if seed is None else int(seed),
        )
        self.stop = _token_set("stop", stop, vocabulary)
        always = _token_set("suppress", suppress, vocabulary)
        first = always | _token_set("suppress_first", suppress_first, vocabulary)
        self._suppressed = {False: always, True: first}
        self._masks: dict[bool, Any] = {}

    @classmethod
    def of(cls, vocabulary: int | None, settings: dict[str, Any]) -> Self:
        known = [*signature(cls).parameters][1:]
        for name in settings.keys() - known:
            hint = did_you_mean(name, known) or f" They are count, {', '.join(known)}."
            raise ArgumentError(f"There is no setting '{name}'.{hint}")
        return cls(vocabulary, **settings)

    def needs_logits(self, is_first: bool) -> bool:
        """Otherwise the decoder's own likeliest token is the choice."""
        return bool(self._settings[0] or self._suppressed[is_first])

    def choose(
        self, logits: Tensor, is_first: bool, counters: Sequence[tuple[int, int]]
    ) -> list[int]:
        """A token for each of the first rows, or -1 where none can be drawn."""
        device = logits.device
        rows: Any = logits if len(counters) == logits.shape[0] else logits[: len(counters)]
        if suppressed := self._suppressed[is_first]:
            if is_first not in self._masks:
                mask = np.isin(np.arange(logits.shape[1]), [*suppressed])
                self._masks[is_first] = device.tensor(mask)
            rows = rows.masked_fill(self._masks[is_first], -math.inf)
        settings: Any = device.tensor(packed_settings(*self._settings, counters))
        return list(sample_token(rows, settings).tolist())


def require_number(name: str, value: Any, kind: type, least: float, end: float, rule: str) -> None:
    """None passes, and `end` does not."""
    is_number = isinstance(value, kind) and not isinstance(value, bool)
    if value is not None and not (is_number and least <= value < end):
        raise ArgumentError(f"{name} must be {rule}, not {value!r}.")


def token_list(name: str, given: Any, vocabulary: int | None) -> list[int]:
    try:
        tokens = [operator.index(each) for each in given]
    except TypeError:
        raise ArgumentError(f"{name} must be a list of token ids, not {given!r:.60}.") from None
    for token in tokens:
        if token < 0 or (vocabulary and token >= vocabulary):
            size = f" of {vocabulary}" if vocabulary else ""
            raise TokenError(f"{name} has the token {token}, outside the vocabulary{size}.")
    return tokens


class TokenError(IndexOutOfRangeError, ArgumentError):
    """The embedding would raise the former."""


def _token_set(name: str, given: TokenIds, vocabulary: int | None) -> set[int]:
    listed = () if given is None else [given] if isinstance(given, Integral) else given
    return set(token_list(name, listed, vocabulary))
