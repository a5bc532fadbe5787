"""A device's generator of random numbers. It is counter-based, so the host need only count."""

import hashlib
import operator
import secrets

import numpy as np
from numpy.typing import NDArray

from shaderloom.core.errors import ArgumentError
from shaderloom.core.locks import fork_safe_lock

_lock = fork_safe_lock()


def generator_state(seed: int, draws: int = 0) -> NDArray[np.int32]:
    """The words that kernels read. As in torch, a seed is any signed or unsigned 64-bit integer."""
    if not hasattr(seed, "__index__") or not -(2**63) <= operator.index(seed) < 2**64:
        raise ArgumentError(f"A seed is an integer of at most 64 bits, not {seed!r}.")
    return np.array([operator.index(seed) % 2**64, draws], "<u8").view("<i4")


class Generator:
    def __init__(self, seed: int | None = None) -> None:
        self._seed, self._draws = secrets.randbits(64) if seed is None else seed, 0
        generator_state(self._seed)

    def take(self, draws: int) -> NDArray[np.int32]:
        """The state for so many draws, which no later call repeats."""
        with _lock:
            first, self._draws = self._draws, self._draws + draws
        return generator_state(self._seed, first)

    def spawn(self) -> int:
        """The seed of another generator, whose numbers are independent of these."""
        return int.from_bytes(hashlib.sha256(self.take(1).tobytes()).digest()[:8], "little")
