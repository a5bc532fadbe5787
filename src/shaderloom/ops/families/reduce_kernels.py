"""Launchers of the reduce and scan templates, which see a tensor as [outer, size, inner]."""

import math
from collections.abc import Sequence

from shaderloom.core.dtypes import DType, float32, int32, int64
from shaderloom.core.specs import ceil_div
from shaderloom.ops.families import views
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.movement import pad
from shaderloom.ops.planning.plan import Value

GROUP = 128
# Enough invocations to fill a large GPU.
_FULL_DEVICE = 1 << 18
# Short serial runs keep rounding errors small, and loops within what software drivers allow.
_MAX_STEPS, _FEWEST_STEPS = 256, 16
_SCAN_CHUNK = 32


def thread_group_size(steps: int, steps_each: int) -> int:
    """The fewest lanes that cover so many steps, or else a whole workgroup."""
    return next((lanes for lanes in (1, 8, 32) if lanes * steps_each >= steps), GROUP)


def as_three_dims(x: Value, dims: Sequence[int]) -> Value:
    """Return x dense, with `dims` in the middle, and the other dimensions in order around them."""
    named = sorted(dim for dim in dims if x.ndim and x.shape[dim] != 1)
    kept = [dim for dim in range(x.ndim) if dim not in named]
    size = math.prod(x.shape[dim] for dim in named)
    adjacent = not named or all(x.shape[d] == 1 for d in kept if named[0] < d < named[-1])
    if adjacent and named and x.spec.is_contiguous:
        shape = math.prod(x.shape[: named[0]]), size, math.prod(x.shape[named[-1] + 1 :])
        return dense(x).strided(shape)
    moved = dense(views.permute(x, kept + named))
    return moved.strided((math.prod(x.shape[dim] for dim in kept), size, 1))


def accumulator(dtype: DType) -> DType:
    return float32 if dtype.is_floating_point else int64 if dtype is int64 else int32


def reduce_middle(op: str, x: Value, *, centres: Value | None = None, divisor: float = 1) -> Value:
    """Reduce a dense [outer, size, inner] to [outer, 1, inner] accumulators in a buffer."""
    plan, (outer, size, inner) = x.device, x.shape
    kernel = plan.kernel("reduce", op=op, dtype=x.spec.physical, storage=x.storage)
    along_rows = inner == 1
    jobs = outer * ceil_div(inner, 4)
    steps = ceil_div(size, 4) if along_rows else size
    # Down columns, neighbouring teams read neighbouring texels, so a workgroup holds many.
    lanes = (
        thread_group_size(steps, 8)
        if along_rows or jobs < 16
        else min(thread_group_size(steps, 8), 8)
    )
    wanted = min(ceil_div(_FULL_DEVICE, max(jobs * lanes, 1)), steps // (lanes * _FEWEST_STEPS))
    chunks = max(wanted, ceil_div(steps, lanes * _MAX_STEPS), 1)
    chunk_size = ceil_div(steps, chunks) * (4 if along_rows else 1)
    chunks = ceil_div(size, chunk_size) if size else 1

    dtype = kernel.parameters["result_dtype"] or accumulator(x.dtype)
    out = plan.empty((outer, chunks, inner), dtype, "buffer")
    plan.dispatch(
        kernel,
        ceil_div(jobs * chunks * lanes, GROUP),
        x=x,
        out=out,
        lanes=lanes,
        along_rows=along_rows,
        whole_texels=(size if along_rows else inner) % 4 == 0,
        outer=outer,
        size=size,
        inner=inner,
        chunks=chunks,
        chunk_size=chunk_size,
        divisor=divisor if chunks == 1 else 1,
        **({} if centres is None else {"centres": centres}),
    )
    return out if chunks == 1 else reduce_middle(kernel.parameters["then"], out, divisor=divisor)


def scan_middle(x: Value) -> Value:
    """Return the running sums of a dense [outer, size, inner], as accumulators in a buffer."""
    plan, (outer, size, inner) = x.device, x.shape
    chunks = ceil_div(size, _SCAN_CHUNK)
    if chunks > 1:
        spare = chunks * _SCAN_CHUNK - size
        padded = pad(convert(x, x.dtype, "buffer"), (0, 0, 0, spare)) if spare else x
        totals = reduce_middle("sum", padded.strided((outer * chunks, _SCAN_CHUNK, inner)))
        carries = scan_middle(totals.strided((outer, chunks, inner)))
    else:
        carries = plan.empty((1,), accumulator(x.dtype), "buffer")
    out = plan.empty(x.shape, carries.dtype, "buffer")
    plan.dispatch(
        plan.kernel("scan", dtype=x.spec.physical, storage=x.storage),
        ceil_div(outer * chunks * inner, GROUP),
        x=x,
        carries=carries,
        out=out,
        outer=outer,
        size=size,
        inner=inner,
        chunks=chunks,
        chunk_size=_SCAN_CHUNK,
    )
    return out
