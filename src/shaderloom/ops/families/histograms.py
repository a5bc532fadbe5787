"""Counting elements by their values."""

import math

from shaderloom.core.domains import RANGE, RULES
from shaderloom.core.dtypes import float32, int32
from shaderloom.core.errors import ArgumentError
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import filled
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.movement import cat
from shaderloom.ops.families.reductions import amax, amin
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Number, Value
from shaderloom.ops.planning.promotion import cast_scalar


@operator(_traits=Trait.COUNTS)
def histc(input: Value, bins: int = 100, min: Number = 0, max: Number = 0) -> Value:
    """How many elements fall in each of equal bins. If min equals max, the data gives the range."""
    if not input.dtype.is_floating_point:
        raise ArgumentError(f"It needs a floating-point input, not {input.dtype}.")
    low, high = cast_scalar(min, float32), cast_scalar(max, float32)
    if bins < 1 or not -math.inf < low <= high < math.inf:
        raise ArgumentError(f"It needs bins and a finite range, not {bins} from {min} to {max}.")
    plan, limits = input.device, None
    counts = filled(plan, (bins,), 0, int32, "buffer")
    if input.size:
        x = dense(views.reshape(input, input.size), "buffer")
        if min == max:
            limits = cat([amin(x, 0, True), amax(x, 0, True)])
        settings = {"low": low, "high": high, "rule": RULES.index(RANGE)}
        plan.launch("histogram", {}, x=x, limits=limits, counts=counts, **settings)
    return convert(counts, input.dtype, input.storage)
