"""Launches the pairwise template, which meets each row of one matrix with each of another."""

import math
from typing import Any

from shaderloom.ops.families import views
from shaderloom.ops.families.maps import in_storage
from shaderloom.ops.families.reduce_kernels import accumulator
from shaderloom.ops.families.reductions import amax, sum
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import broadcast_shapes, broadcast_to


def pairwise(op: str, a: Value, b: Value, **options: Any) -> Value:
    """Take [..., rows, K] and [..., columns, K], neither empty. Return [batches, pairs]."""
    plan, dtype = a.device, accumulator(a.dtype)
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])

    def batched(x: Value) -> Value:
        spread = broadcast_to(in_storage(x, "buffer"), (*batch, *x.shape[-2:]))
        return views.reshape(spread, (math.prod(batch), *x.shape[-2:])).bindable()

    selectors = {"op": op, "dtype": plan.capabilities.physical_dtype(dtype)}
    given = {"a": batched(a), "b": batched(b), **options}
    out = plan.empty(plan.choose("pairwise", selectors, **given).shape_of("out"), dtype)
    plan.launch("pairwise", selectors, **given, out=out)
    if out.shape[1] == 1:
        return views.squeeze(out, 1)
    return amax(out, 1) if op == "greatest" else sum(out, 1, dtype=dtype)
