"""Launchers of the templates that reduce and scan, which see a tensor as [outer, size, inner]."""

import math
from collections.abc import Sequence
from typing import Any

from shaderloom.core.dtypes import DType, float32, int32, int64
from shaderloom.core.specs import ceil_div
from shaderloom.ops.families import views
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.movement import pad
from shaderloom.ops.planning.plan import Value

_SCAN_CHUNK, _SEGMENT_CHUNK = 32, 128


def as_three_dims(x: Value, dims: Sequence[int]) -> Value:
    """Return x dense, with `dims` in the middle, and the other dimensions in order around them."""
    named = sorted(dim for dim in dims if x.ndim and x.shape[dim] != 1)
    kept = [dim for dim in range(x.ndim) if dim not in named]
    sizes = [x.shape[dim] for dim in kept]
    # Memory may hold them anywhere among the others, as a channels-last image does.
    # If not, the last order tried is copied, which puts them along rows.
    own = sum(dim < named[0] for dim in kept) if named else len(kept)
    for at in (own, *range(len(kept) + 1)):
        moved = views.permute(x, kept[:at] + named + kept[at:])
        if moved.spec.is_contiguous:
            break
    size = math.prod(x.shape[dim] for dim in named)
    return dense(moved).strided((math.prod(sizes[:at]), size, math.prod(sizes[at:])))


def accumulator(dtype: DType) -> DType:
    return float32 if dtype.is_floating_point else int64 if dtype is int64 else int32


def reduce_middle(op: str, x: Value, dtype: DType, **options: Any) -> Value:
    """Reduce a dense [outer, size, inner] to [outer, 1, inner] of `dtype`, in a buffer."""
    plan, (outer, _, inner) = x.device, x.shape
    loaded = x.dtype
    if not loaded.is_floating_point:
        loaded = int64 if x.dtype is int64 or (dtype is int64 and op != "position") else int32
        # Only a buffer's integers are widened as they are read.
        x = x if x.storage == "buffer" else convert(x, loaded)
    part = int32 if op == "position" and loaded.is_floating_point else accumulator(loaded)
    selectors = {"op": op, "dtype": plan.capabilities.physical_dtype(loaded), "storage": x.storage}
    source = {"x": x}
    while (scope := plan.choose("reduce", selectors, **source))["writes_partials"]:
        partials = plan.empty(scope.shape_of("out"), part)
        plan.launch("reduce", selectors, **source, **options, out=partials)
        source, selectors = {"partials": partials}, selectors | {"storage": "buffer"}
    out = plan.empty((outer, 1, inner, 1), dtype)
    plan.launch("reduce", selectors, **source, **options, out=out)
    return out.strided((outer, 1, inner))


def widened(x: Value) -> Value:
    """x with the same values: dense, in a buffer, and as accumulators."""
    return dense(convert(x, accumulator(x.dtype), "buffer"))


def scan_middle(x: Value, op: str = "sum") -> Value:
    """The running "sum" or "prod" of a dense [outer, size, inner], as accumulators in a buffer."""
    plan, (outer, size, inner) = x.device, x.shape
    chunks, carries = ceil_div(size, _SCAN_CHUNK), None
    if chunks > 1:
        spare = chunks * _SCAN_CHUNK - size
        padded = pad(convert(x, x.dtype, "buffer"), (0, 0, 0, spare)) if spare else x
        pieces = padded.strided((outer * chunks, _SCAN_CHUNK, inner))
        totals = reduce_middle(op, pieces, accumulator(x.dtype))
        carries = scan_middle(totals.strided((outer, chunks, inner)), op)
    out = plan.empty(x.shape, accumulator(x.dtype))
    settings = {"chunk_size": _SCAN_CHUNK, "multiplies": op == "prod"}
    plan.launch("scan", {}, x=x, carries=carries, out=out, **settings)
    return out


def reduce_segments(
    op: str, x: Value, bounds: Value, initial: Value, includes_initial: bool = True
) -> Value:
    """Reduce x[:, bounds[n] : bounds[n + 1]] into initial[:, n]. Both are `widened`."""
    if not x.size or not initial.size:
        return initial
    plan, unit, chunk = x.device, 1, _SEGMENT_CHUNK
    whole = ("extreme", {"least": op == "amin"}) if op in ("amax", "amin") else (op, {})
    while True:
        outer, size, inner = x.shape
        settings = {"unit": unit, "chunk": chunk, "is_top": size <= 2 * chunk}
        settings["includes_initial"] = includes_initial or unit > 1
        launched = plan.launch(
            "segments", {"op": op}, x=x, bounds=bounds, initial=initial, **settings
        )
        initial = launched.outputs["out"]
        if settings["is_top"]:
            return initial
        chunks = size // chunk
        pieces = dense(views.narrowed(x, 1, 0, chunks * chunk)).strided(
            (outer * chunks, chunk, inner)
        )
        x = reduce_middle(whole[0], pieces, x.dtype, **whole[1]).strided((outer, chunks, inner))
        unit *= chunk
