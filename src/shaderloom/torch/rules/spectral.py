"""Rules for `stft` and its windows. Those for complex tensors are in complex_numbers.py."""

import math
from collections.abc import Callable
from typing import Any

from shaderloom import ops
from shaderloom.torch.rules.table import Call, lowers


@lowers("stft.default")
def uncentered_stft(call: Call, *args: Any) -> Any:
    """`torch.stft` has padded the signal already."""
    return ops.stft(*args[:5], False, "constant", *args[5:])


@lowers("hann_window")
def hann(call: Call, n: int, periodic: bool = True, **_: Any) -> Any:
    return hamming(call, n, periodic, 0.5, 0.5)


@lowers("hamming_window")
def hamming(
    call: Call, n: int, periodic: bool = True, alpha: float = 0.54, beta: float = 0.46, **_: Any
) -> Any:
    return _window(n, periodic, lambda t: alpha - beta * ops.cos(2 * math.pi * t))


@lowers("blackman_window")
def blackman(call: Call, n: int, periodic: bool = True, **_: Any) -> Any:
    def shape(t: Any) -> Any:
        return 0.42 - 0.5 * ops.cos(2 * math.pi * t) + 0.08 * ops.cos(4 * math.pi * t)

    return _window(n, periodic, shape)


@lowers("bartlett_window")
def bartlett(call: Call, n: int, periodic: bool = True, **_: Any) -> Any:
    return _window(n, periodic, lambda t: 1 - abs(2 * t - 1))


def _window(n: int, periodic: bool, shape: Callable[[Any], Any]) -> Any:
    """`shape` is a function on [0, 1]."""
    return ops.ones(1) if n == 1 else shape(ops.arange(n) / (n if periodic else n - 1))


@lowers("fft_fftfreq")
def frequencies(call: Call, n: int, spacing: float, **_: Any) -> Any:
    steps = ops.arange(n)
    return ops.where(steps < (n + 1) // 2, steps, steps - n) / n / spacing


@lowers("fft_rfftfreq")
def real_frequencies(call: Call, n: int, spacing: float, **_: Any) -> Any:
    return ops.arange(n // 2 + 1) / n / spacing


@lowers("_neg_view")
def negated(call: Call, x: Any) -> Any:
    """torch takes the imaginary part of a conjugate with it."""
    return -x
