"""embedding_bag: the sum, the mean or the greatest of the rows that each bag names."""

import math

from shaderloom.core.dtypes import float32, int32
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import arange, filled
from shaderloom.ops.families.elementwise import where
from shaderloom.ops.families.indexing import embedding, require_index, take_slices
from shaderloom.ops.families.maps import convert
from shaderloom.ops.families.movement import cat, pad
from shaderloom.ops.families.reduce_kernels import reduce_segments, widened
from shaderloom.ops.families.rows import binary
from shaderloom.ops.planning.operator import operator
from shaderloom.ops.planning.plan import Value

MODES = ("sum", "mean", "max")


@operator
def embedding_bag(
    input: Value,
    weight: Value,
    offsets: Value | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Value | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
) -> Value:
    """A bag is a row of input, or the part of a vector from one offset to the next."""
    if mode not in MODES or not weight.dtype.is_floating_point:
        raise ArgumentError(
            f"It takes the {', '.join(MODES)} of floats, not {mode!r} of {weight.dtype}."
        )
    if mode == "max" and (scale_grad_by_freq or sparse):
        raise ArgumentError("The mode 'max' takes neither scale_grad_by_freq nor sparse.")
    if max_norm is not None:
        raise UnsupportedError("max_norm rewrites the weight. Apply renorm to it beforehand.")
    bounds, ids = _bounds(input, offsets, include_last_offset), views.reshape(input, input.size)
    terms = convert(embedding(ids, weight, padding_idx), float32, "buffer")
    if (scales := per_sample_weights) is not None:
        if mode != "sum" or (scales.shape, scales.dtype) != (input.shape, weight.dtype):
            raise ArgumentError(
                f"per_sample_weights need the mode 'sum', and {weight.dtype} of {input.shape}."
            )
        terms = terms * views.reshape(scales, (input.size, 1))

    # An offset that decreases, or a first one that is not 0, is an index out of range.
    lengths = cat([-bounds[:1], bounds[1:] - bounds[:-1]])
    counts = take_slices(arange(ids.size + 1, dtype=int32, device=ids.device), 0, lengths)[1:, None]
    kept = None
    if padding_idx is not None:
        kept = views.unsqueeze(ids != padding_idx + weight.shape[0] * (padding_idx < 0), 1)
        terms = where(kept, terms, -math.inf if mode == "max" else 0.0)
        counts = where(counts > 0, _reduced("sum", kept, bounds), 0)
    bags = _greatest(terms, bounds, kept) if mode == "max" else _reduced("sum", terms, bounds)
    bags = where(counts > 0, bags / counts if mode == "mean" else bags, 0.0)
    return convert(bags, weight.dtype, weight.storage)


def _bounds(ids: Value, offsets: Value | None, has_last: bool) -> Value:
    """Where each bag starts, and where the last ends."""
    plan = ids.device
    if ids.ndim == 2 and offsets is None:
        return binary("mul", arange(ids.shape[0] + 1, dtype=int32, device=plan), ids.shape[1])
    if ids.ndim != 1 or offsets is None or offsets.ndim != 1 or offsets.size < has_last:
        raise ArgumentError("It takes a matrix of indices, or a vector and a vector of offsets.")
    require_index(offsets)
    bounds = take_slices(arange(ids.size + 1, dtype=int32, device=plan), 0, offsets)
    return convert(bounds if has_last else pad(bounds, (0, 1), value=ids.size), int32, "buffer")


def _greatest(terms: Value, bounds: Value, kept: Value | None) -> Value:
    """ATen passes over a NaN, unless it is in a bag's first row."""
    rows = arange(terms.shape[0], dtype=int32, device=terms.device)[:, None]
    firsts = _reduced("amin", rows if kept is None else where(kept, rows, terms.shape[0]), bounds)
    first = take_slices(pad(terms, (0, 0, 0, 1)), 0, firsts[:, 0])
    others = _reduced("amax", where(terms.isnan(), -math.inf, terms), bounds)
    return where(first.isnan(), first, others)


def _reduced(op: str, terms: Value, bounds: Value) -> Value:
    x, shape = widened(terms), (bounds.size - 1, terms.shape[1])
    zeros = filled(x.device, (1, *shape), 0, x.dtype, "buffer")
    return reduce_segments(op, x.strided((1, *x.shape)), bounds, zeros, False).strided(shape)
