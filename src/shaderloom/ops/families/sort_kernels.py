"""Launchers of the sort and search templates, which see a tensor as rows."""

import math

from shaderloom.core.dtypes import int32
from shaderloom.core.sizes import minimum
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import filled
from shaderloom.ops.families.maps import parameters_of
from shaderloom.ops.families.reduce_kernels import widened
from shaderloom.ops.planning.plan import Value


def sorted_positions(x: Value, k: int, descending: bool = False) -> Value:
    """Where the first k of each row's stable order are, as a view of int32. Rows are last."""
    plan, (*batch, size) = x.device, x.shape
    if not x.size or not k:
        return plan.empty((*batch, k), int32)
    rows = widened(x).strided((math.prod(batch), size))
    launched = plan.launch("sort_tiles", {}, x=rows, k=k, descending=descending)
    records, covered = launched.outputs["out"], launched.scope["tile"]
    words = records.shape[2]
    while covered < size:
        run = minimum(covered, k)
        records = plan.launch("sort_merge", {"words": words}, x=records, run=run, k=k).outputs[
            "out"
        ]
        covered *= parameters_of(plan, "sort_merge")["ways"]
    return views.select(records.strided((*batch, k, words)), -1, -1)


def search(sequence: Value, values: Value, right: bool = False) -> Value:
    """`searchsorted` as int32, for operands of one dtype. A vector serves every value."""
    plan, rows = values.device, math.prod(sequence.shape[:-1])
    if not sequence.size or not values.size:
        return filled(plan, values.shape, 0, int32, "buffer")
    count = values.size if sequence.ndim == 1 else values.shape[-1]
    operands = {
        "sequence": widened(sequence).strided((rows, sequence.shape[-1])),
        "values": widened(values).strided((rows, count)),
    }
    return plan.launch("search", {}, **operands, right=right).outputs["out"].strided(values.shape)
