"""Launchers of the reduce and scan templates, which see a tensor as [outer, size, inner]."""

import math
from collections.abc import Sequence

from shaderloom.core.dtypes import DType, float32, int32, int64
from shaderloom.core.specs import ceil_div
from shaderloom.ops.families import views
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.movement import pad
from shaderloom.ops.planning.plan import Value

_SCAN_CHUNK = 32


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
    launched = x.device.launch("reduce", {"op": op}, x=x, centres=centres, final_divisor=divisor)
    row = launched.dispatch.kernel.parameters
    out = launched.outputs["out"].read_as(row["result_dtype"] or accumulator(x.dtype))
    return out if out.shape[1] == 1 else reduce_middle(row["then"], out, divisor=divisor)


def scan_middle(x: Value) -> Value:
    """Return the running sums of a dense [outer, size, inner], as accumulators in a buffer."""
    plan, (outer, size, inner) = x.device, x.shape
    chunks, carries = ceil_div(size, _SCAN_CHUNK), None
    if chunks > 1:
        spare = chunks * _SCAN_CHUNK - size
        padded = pad(convert(x, x.dtype, "buffer"), (0, 0, 0, spare)) if spare else x
        totals = reduce_middle("sum", padded.strided((outer * chunks, _SCAN_CHUNK, inner)))
        carries = scan_middle(totals.strided((outer, chunks, inner)))
    out = plan.empty(x.shape, accumulator(x.dtype))
    plan.launch("scan", {}, x=x, carries=carries, out=out, chunk_size=_SCAN_CHUNK)
    return out
