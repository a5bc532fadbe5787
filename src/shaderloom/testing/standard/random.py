"""Cases of the random kernels, against Philox in NumPy."""

from collections.abc import Iterator

import numpy as np

from shaderloom.eager.generator import generator_state
from shaderloom.testing.compare import Array
from shaderloom.testing.trial import Case, Trial

_WORD = 0xFFFFFFFF
# Adding the draw carries into the count's upper word.
_SEED, _COUNT, _DRAW = 0x0123456789ABCDEF, _WORD - 1, 3
_INPUTS = {"generator": generator_state(_SEED, _COUNT), "draw": _DRAW}


def philox(counter: Array, key: int) -> Array:
    """Philox4x32-10 of counters [..., 4], with words held as uint64."""
    a, b, c, d = np.moveaxis(counter.astype(np.uint64), -1, 0)
    for step in range(10):
        low_key, high_key = key + step * 0x9E3779B9, (key >> 32) + step * 0xBB67AE85
        first, second = a * np.uint64(0xD2511F53), c * np.uint64(0xCD9E8D57)
        a, c = (second >> 32) ^ b ^ (low_key & _WORD), (first >> 32) ^ d ^ (high_key & _WORD)
        b, d = second & _WORD, first & _WORD
    return np.stack([a, b, c, d], -1)


def _words(count: int, attempt: int = 0) -> Array:
    total = _COUNT + _DRAW
    parts = np.broadcast_arrays(np.arange(count), attempt, total & _WORD, total >> 32)
    return philox(np.stack(parts, -1), _SEED)


def floats(trial: Trial) -> Iterator[Case]:
    for count in trial.sizes(256):
        words, inputs = _words(count).ravel(), _INPUTS | {"count": count}
        exponentials = -np.log1p(-(words + 0.5) / 2**32)
        if trial.kernel.axes["distribution"] == "uniform":
            for bits in (24, 11, 8):
                expected = (words[:count] >> 32 - bits) / 2**bits
                yield Case(inputs | {"bits": bits}, expected.astype(np.float32), ulp=0)
        elif trial.kernel.axes["distribution"] == "exponential":
            yield Case(inputs, exponentials[:count].astype(np.float32))
        else:
            pairs = np.sqrt(2 * exponentials[::2]) * np.exp(1j * np.pi * words[1::2] / 2**31)
            yield Case(inputs, pairs.view(np.float64)[:count].astype(np.float32), atol=2e-6)


def integers(trial: Trial) -> Iterator[Case]:
    least, greatest = trial.dtype.bounds
    ranges = (5, 5), (-3, 5), (0, 255), (least, greatest), (least // 2 - 9, greatest // 2)
    for count, (first, last) in zip(trial.sizes(64), ranges, strict=True):
        mask, picks = (1 << (last - first).bit_length()) - 1, dict[int, int]()
        for attempt in range(64):
            for i, (low, high) in enumerate(_words(count, attempt)[:, :2].tolist()):
                if (value := first + ((high << 32 | low) & mask)) <= last:
                    picks.setdefault(i, value)
        expected = np.array([picks[i] for i in range(count)], trial.dtype.numpy)
        yield Case(_INPUTS | {"count": count, "first": first, "last": last}, expected)


def categories(trial: Trial) -> Iterator[Case]:
    for samples, count, scale in ((1, 7, 1), (21, 1, 1), (22, 2, 9), (64, 99, 1 << 23)):
        weights = trial.rng.integers(0, 3, (3, count))
        weights[:, count // 2] = 1
        sums, words = (weights * scale).cumsum(1), _words(3 * samples).reshape(3, samples, 4)
        expected = [
            np.searchsorted(row, [(x[1] << 32 | x[0]) * row[-1] >> 64 for x in own], "right")
            for row, own in zip(sums.tolist(), words.tolist(), strict=True)
        ]
        inputs = _INPUTS | {"sums": sums.astype(np.int32), "samples": samples}
        yield Case(inputs, np.array(expected, np.int32))


def advance(trial: Trial) -> Iterator[Case]:
    for draw in (0, 1, _DRAW):
        yield Case(_INPUTS | {"draw": draw}, generator_state(_SEED, _COUNT + draw))


def parameters(trial: Trial) -> Iterator[Case]:
    for count in trial.sizes(64):
        x = np.clip(trial.values(count, special=False), 0, 1)
        yield Case({"x": x, "least": 0.0, "greatest": 1.0, "rule": 2}, x, ulp=0)
