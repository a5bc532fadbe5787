"""The discrete Fourier transform of rows, [rows, length, parts]: one part if real, or two."""

from typing import Any

from shaderloom.core.errors import UnsupportedError
from shaderloom.ops.planning.plan import Plan, Value

_RADICES = (8, 4, 2, 3, 5, 7, 11, 13)
_MAX_LENGTH = 1 << 28
# Dynamic lengths share a plan up to each power of two, from this one on.
_MIN_CONVOLUTION = 64


def resized(x: Value, width: int, **options: Any) -> Value:
    """Dense rows of `width` elements. The options are the arguments of `fft_resize`."""
    return x.device.launch("fft_resize", {}, x=x.bindable(), width=width, **options).outputs["out"]


def transformed(z: Value, inverse: bool) -> Value:
    """The unscaled transform of dense complex rows."""
    n = z.shape[1]
    if n > _MAX_LENGTH:
        raise UnsupportedError(f"It transforms at most {_MAX_LENGTH} points, not {n}.")
    if not isinstance(n, int) or _radices(n) is None:
        return _bluestein(z, inverse)
    return _stockham(z, _roots(z.device, n, n), inverse)


def _radices(n: int) -> list[int] | None:
    """The radix of each pass, unless n has a large prime factor."""
    found = []
    for radix in _RADICES:
        while n % radix == 0:
            found.append(radix)
            n //= radix
    return found if n == 1 else None


def _roots(plan: Plan, count: int, n: int, **options: bool) -> Value:
    return plan.launch("fft_roots", {}, count=count, n=n, **options).outputs["result"]


def _stockham(z: Value, roots: Value, inverse: bool) -> Value:
    span = 1
    for radix in _radices(z.shape[1]) or ():
        how = {"radix": radix, "span": span, "inverse": inverse}
        z = z.device.launch("fft_pass", {}, x=z, roots=roots, **how).outputs["result"]
        span *= radix
    return z


def _bluestein(z: Value, inverse: bool) -> Value:
    """Since 2jk = j^2 + k^2 - (k - j)^2, any transform is a convolution with a chirp."""
    plan, n, size = z.device, z.shape[1], _MIN_CONVOLUTION
    while size < 2 * n - 1:
        size *= 2
    roots = _roots(plan, size, size)
    chirp, taps = (_roots(plan, size, n, chirp=True, inverse=x) for x in (inverse, not inverse))
    response = _stockham(taps.strided((1, size, 2)), roots, False)
    spectrum = _stockham(resized(z, size, factors=chirp), roots, False)
    filtered = resized(spectrum, size, factors=response, divisor=size)
    return resized(_stockham(filtered, roots, True), n, factors=chirp)
