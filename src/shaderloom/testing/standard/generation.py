"""Cases of token sampling, judged by a sort in float64 with the same random numbers."""

from collections.abc import Iterator

import numpy as np

from shaderloom.ops.families.token_sampling import packed_settings
from shaderloom.testing.compare import Array
from shaderloom.testing.trial import Case, Trial

_SEED = 0xFEDCBA9876543210
# The temperature, top-k and top-p of each row.
_SETTINGS = [
    (0.0, 5, 0.5),
    (1.0, 1 << 20, 1.0),
    (1e-45, 1 << 20, 0.9),
    (0.7, 1, 1.0),
    (50.0, 7, 1.0),
    (50.0, 1 << 20, 0.31),
    (1.5, 40, 0.83),
    (1.0, 1 << 20, 0.0),
]


def _gumbel_noise(count: int, counters: tuple[int, int]) -> Array:
    """From Philox4x32-10."""
    blocks: Array = np.arange(-(-count // 4), dtype=np.uint64)
    a, b, c, d = blocks, *(np.full_like(blocks, each) for each in (*counters, 0))
    for step in range(10):
        low, high = (_SEED + step * 0x9E3779B9) % 2**32, ((_SEED >> 32) + step * 0xBB67AE85) % 2**32
        first, second = a * 0xD2511F53, c * 0xCD9E8D57
        a, b, c, d = second >> 32 ^ b ^ low, second % 2**32, first >> 32 ^ d ^ high, first % 2**32
    uniform = (np.stack([a, b, c, d], 1).ravel()[:count] + 0.5) / 2**32
    return np.asarray(-np.log(-np.log1p(-uniform)))


def _drawn(logits: Array, temperature: float, top_k: int, top_p: float, noise: Array) -> int:
    if not np.isfinite(logits.max()):
        return -1
    if not temperature:
        return int(logits.argmax())
    order = np.argsort(logits, kind="stable")[::-1]
    order = order[logits[order] >= logits[order[:top_k][-1]]]
    scores = (logits[order] - logits.max()) / temperature
    mass = np.cumsum(np.exp(scores))
    kept = 1 + np.searchsorted(mass, top_p * mass[-1])
    return int(order[(scores + noise[order])[:kept].argmax()])


def _case(logits: Array, label: str) -> Case:
    rows = [(_SETTINGS[n % len(_SETTINGS)], (3 * n, n)) for n in range(len(logits))]
    settings = np.concatenate([packed_settings(*own, _SEED, [counters]) for own, counters in rows])
    expected = [
        _drawn(row.astype(np.float64), *own, _gumbel_noise(len(row), counters))
        for row, (own, counters) in zip(logits, rows, strict=True)
    ]
    return Case({"logits": logits, "settings": settings}, np.array(expected, np.int32), label=label)


def sample_token(trial: Trial) -> Iterator[Case]:
    dtype, rows = trial.dtype.numpy, len(_SETTINGS)
    for size in (1, 6, 4099):
        yield _case(trial.values((rows, size), special=False), f"{size} tokens")
    tied = trial.rng.choice([-np.inf, -1.0, -0.0, 0.0], (rows, 2501))
    yield _case(tied.astype(dtype), "ties")
    special = np.full((6, 9), -np.inf)
    special[0, 3], special[1, 8], special[2, :2], special[4:, 5] = np.nan, np.inf, (1, -np.nan), -7
    yield _case(special.astype(dtype), "few finite logits")
