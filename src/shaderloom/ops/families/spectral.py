"""Fourier transforms. A complex tensor is float32 with a last dimension of 2, as in view_as_real.

`dim` never counts that last dimension.
"""

import math
from collections.abc import Sequence

from shaderloom.core.dtypes import float32
from shaderloom.core.errors import ArgumentError
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import ones
from shaderloom.ops.families.fft_kernels import resized, transformed
from shaderloom.ops.families.maps import convert, fitting_storage
from shaderloom.ops.families.movement import pad
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import Dims, as_sizes, wrap_dims

# ATen's codes for dividing by nothing, by the root of the length, and by the length.
_UNSCALED, _BY_ROOT, _BY_LENGTH = range(3)
_FORWARD_SCALINGS = {
    None: _UNSCALED,
    "backward": _UNSCALED,
    "ortho": _BY_ROOT,
    "forward": _BY_LENGTH,
}


def _scaling(norm: str | None, inverse: bool = False) -> int:
    if norm not in _FORWARD_SCALINGS:
        raise ArgumentError(f"norm is 'backward', 'ortho' or 'forward', not {norm!r}.")
    return _BY_LENGTH - _FORWARD_SCALINGS[norm] if inverse else _FORWARD_SCALINGS[norm]


def _along(
    x: Value,
    dim: int,
    n: int,
    scaling: int,
    *,
    inverse: bool = False,
    onesided: bool = False,
    to_real: bool = False,
) -> Value:
    """Transform n points of one dimension. The last dimension of x has one part if real, or two."""
    if n < 1:
        raise ArgumentError(f"A transform needs at least one point, and got {n}.")
    last, parts = x.ndim - 2, x.shape[-1]
    x = views.transpose(convert(x, float32, "buffer"), dim, last)
    rows = views.reshape(x, (math.prod(x.shape[:last]), *x.shape[last:]))
    rows = resized(
        transformed(resized(rows, n, hermitian=n if to_real else 0), inverse),
        n // 2 + 1 if onesided else n,
        out_parts=1 if to_real else 2,
        hermitian=n if parts == 1 else 0,
        divisor=1 if scaling == _UNSCALED else n,
        by_root=scaling == _BY_ROOT,
    )
    return views.transpose(views.reshape(rows, (*x.shape[:last], *rows.shape[1:])), dim, last)


def _stored_like(result: Value, x: Value) -> Value:
    return convert(result, float32, fitting_storage(x.device, result.shape, float32, x.storage))


def _dims(dim: Dims, ndim: int) -> list[int]:
    if not ndim or not as_sizes(dim):
        raise ArgumentError("It needs at least one dimension to transform.")
    return wrap_dims(dim, ndim)


def _complex_dims(z: Value, dim: Dims) -> list[int]:
    if z.shape[-1:] != (2,) or not z.dtype.is_floating_point:
        raise ArgumentError(
            "A complex tensor is floats with a last dimension of 2, as view_as_real gives, "
            f"and this is {z.shape} of {z.dtype}."
        )
    return _dims(dim, z.ndim - 1)


def _of_real(
    x: Value, dim: Dims, sizes: Sequence[int | None], scaling: int, onesided: bool
) -> Value:
    """A size of None is the dimension's own."""
    pairs = zip(_dims(dim, x.ndim), sizes, strict=True)
    *others, last = [(d, x.shape[d] if n is None else n) for d, n in pairs]
    z = _along(views.unsqueeze(x, -1), *last, scaling, onesided=onesided)
    for each in others:
        z = _along(z, *each, scaling)
    return _stored_like(z, x)


@operator
def fft(input: Value, n: int | None = None, dim: int = -1, norm: str | None = None) -> Value:
    """The whole spectrum of a real signal, which is first cut or padded to n points."""
    return _of_real(input, dim, [n], _scaling(norm), onesided=False)


@operator
def rfft(input: Value, n: int | None = None, dim: int = -1, norm: str | None = None) -> Value:
    """The first n // 2 + 1 frequencies of a real signal."""
    return _of_real(input, dim, [n], _scaling(norm), onesided=True)


@operator
def rfftn(
    input: Value, s: Dims | None = None, dim: Dims | None = None, norm: str | None = None
) -> Value:
    """rfft along the last of several dimensions, and the whole transform along the others."""
    if dim is None:
        dim = tuple(range(-(input.ndim if s is None else len(as_sizes(s))), 0))
    sizes = (-1,) * len(as_sizes(dim)) if s is None else as_sizes(s)
    if len(sizes) != len(as_sizes(dim)):
        raise ArgumentError(f"s and dim must be equally long, and are {s} and {dim}.")
    points = [None if n == -1 else n for n in sizes]
    return _of_real(input, dim, points, _scaling(norm), onesided=True)


@operator
def rfft2(
    input: Value, s: Dims | None = None, dim: Dims | None = (-2, -1), norm: str | None = None
) -> Value:
    """rfftn, by default of the last two dimensions."""
    return rfftn(input, s, dim, norm)


@operator
def irfft(input: Value, n: int | None = None, dim: int = -1, norm: str | None = None) -> Value:
    """The real signal of n points, by default an even number, whose rfft is the input."""
    (dim,) = _complex_dims(input, dim)
    points = 2 * (input.shape[dim] - 1) if n is None else n
    return fft_c2r(input, dim, _scaling(norm, inverse=True), points)


@operator(_traits=Trait.INTERNAL)
def fft_r2c(input: Value, dim: Dims, normalization: int, onesided: bool) -> Value:
    return _of_real(input, dim, [None] * len(as_sizes(dim)), normalization, onesided)


@operator(_traits=Trait.INTERNAL)
def fft_c2c(input: Value, dim: Dims, normalization: int, forward: bool) -> Value:
    z = input
    for each in _complex_dims(input, dim):
        z = _along(z, each, z.shape[each], normalization, inverse=not forward)
    return _stored_like(z, input)


@operator(_traits=Trait.INTERNAL)
def fft_c2r(input: Value, dim: Dims, normalization: int, last_dim_size: int) -> Value:
    z, (*others, last) = input, _complex_dims(input, dim)
    for each in others:
        z = _along(z, each, z.shape[each], normalization, inverse=True)
    x = _along(z, last, last_dim_size, normalization, inverse=True, to_real=True)
    return _stored_like(views.select(x, -1, 0), input)


@operator
def stft(
    input: Value,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Value | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Value:
    """The spectra of windowed frames: [batch, frequencies, frames, 2], whatever return_complex."""
    hop = n_fft // 4 if hop_length is None else hop_length
    width = n_fft if win_length is None else win_length
    if input.ndim not in (1, 2) or not input.dtype.is_floating_point:
        raise ArgumentError(
            f"It takes floats of [time] or [batch, time], not {input.shape} of {input.dtype}."
        )
    if hop < 1 or not 0 < width <= n_fft:
        raise ArgumentError(
            "It needs hop_length > 0 and 0 < win_length <= n_fft, "
            f"and got {hop}, {width} and {n_fft}."
        )
    if window is not None and window.shape != (width,):
        raise ArgumentError(f"The window must be win_length, {width}, long, and is {window.shape}.")
    if center and align_to_window is not None:
        raise ArgumentError("align_to_window goes only with center=False.")

    x = convert(input, float32, "buffer")
    if center:
        x = views.select(pad(views.unsqueeze(x, 0), (n_fft // 2,) * 2, pad_mode), 0, 0)
    if x.shape[-1] < n_fft:
        raise ArgumentError(f"A signal of {x.shape[-1]} points is shorter than n_fft, {n_fft}.")
    if width != n_fft:
        margins = (n_fft - width) // 2, (n_fft - width + 1) // 2
        window = pad(ones(width, device=x.device) if window is None else window, margins)
        x = pad(x, margins) if align_to_window else x

    *outer, step = x.spec.strides
    count = 1 + (x.shape[-1] - n_fft) // hop
    frames = x.strided((*x.shape[:-1], count, n_fft), (*outer, hop * step, step))
    if window is not None:
        frames = frames * convert(window, float32, "buffer")
    spectra = fft_r2c(frames, -1, _BY_ROOT if normalized else _UNSCALED, onesided is not False)
    return _stored_like(views.transpose(spectra, -2, -3), input)
