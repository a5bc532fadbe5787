"""Cases of the Fourier transform's kernels, against NumPy in float64."""

from collections.abc import Iterator
from itertools import product

import numpy as np

from shaderloom.testing.compare import Array
from shaderloom.testing.standard.contract import FLOAT32_STEP
from shaderloom.testing.trial import Case, Trial


def _pairs(z: Array) -> Array:
    return np.stack([z.real, z.imag], -1).astype(np.float32)


def _complex(pairs: Array) -> Array:
    return np.asarray(pairs.astype(np.float64) @ np.array([1, 1j][: pairs.shape[-1]]))


def roots(trial: Trial) -> Iterator[Case]:
    # The squares of the last length overflow 32 bits.
    for n, inverse in product((*trial.sizes(64), 400, 70001), (False, True)):
        half_turn, k = (1j if inverse else -1j) * np.pi / n, np.arange(2 * n + 3)
        j = np.minimum(k, k.size - k)
        twiddles = np.exp(2 * half_turn * k[:n])
        chirp = np.where(j < n, np.exp(half_turn * (j * j % (2 * n))), 0)
        for table in (twiddles, chirp):
            inputs = {"count": table.size, "n": n, "chirp": table is chirp, "inverse": inverse}
            yield Case(inputs, _pairs(table), atol=2 * FLOAT32_STEP)


def stockham_pass(trial: Trial) -> Iterator[Case]:
    for radix, span, n, inverse in ((2, 1, 2, False), (5, 8, 400, True), (8, 3, 24, False)):
        signal = _complex(trial.values((3, n, 2), special=False))

        def blocks(length: int, signal: Array = signal, inverse: bool = inverse) -> Array:
            decimated = signal.reshape(3, length, -1).swapaxes(1, 2)
            spectra = length * np.fft.ifft(decimated) if inverse else np.fft.fft(decimated)
            return _pairs(spectra.reshape(3, -1))

        table, expected = _pairs(np.exp(-2j * np.pi * np.arange(n) / n)), blocks(span * radix)
        inputs = {"x": blocks(span), "roots": table, "radix": radix, "span": span}
        atol = 8 * FLOAT32_STEP * abs(expected).max()
        yield Case(inputs | {"inverse": inverse}, expected, atol=atol)


def resize(trial: Trial) -> Iterator[Case]:
    for width, parts in product(trial.sizes(64), (1, 2)):
        x, factors = (trial.values(shape, special=False) for shape in ((3, 64, parts), (width, 2)))
        padded = np.pad(_complex(x), ((0, 0), (0, width)))[:, :width]
        yield Case({"x": x, "width": width}, _pairs(padded), ulp=0)

        expected = _pairs(padded * _complex(factors) / 7)[..., :1]
        inputs = {"x": x, "factors": factors, "width": width, "out_parts": 1, "divisor": 7}
        yield Case(inputs, expected, atol=8 * FLOAT32_STEP * abs(expected).max())

        expected = _pairs(np.fft.fft(np.fft.irfft(_complex(x), width)) / 3)
        inputs = {"x": x, "width": width, "hermitian": width, "divisor": 9, "by_root": True}
        yield Case(inputs, expected, atol=1e-12)
