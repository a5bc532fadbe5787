"""Launchers of the random kernels. Their results are float32 or integers, in buffers."""

import math

from shaderloom.core.domains import RULES, Rule
from shaderloom.core.dtypes import float32, int32, int64
from shaderloom.core.specs import Shape
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.planning.draws import Draw
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.promotion import require_held


def random_floats(draw: Draw, shape: Shape, distribution: str, bits: int = 24) -> Value:
    plan, selectors = draw.generator.device, {"distribution": distribution}
    out = plan.empty(shape)
    flat = out.strided((out.size,))
    plan.launch("random_floats", selectors, **draw._asdict(), count=out.size, bits=bits, out=flat)
    return out


def random_integers(draw: Draw, shape: Shape, first: int, last: int) -> Value:
    """int32 wherever it holds the range, so that devices without int64 draw the same numbers."""
    plan, count = draw.generator.device, math.prod(shape)
    dtype = int32 if int32.bounds[0] <= first and last <= int32.bounds[1] else int64
    for each in (first, last):
        require_held(each, plan.capabilities.physical_dtype(dtype))
    out = plan.empty(shape, dtype)
    bounds = {"count": count, "first": first, "last": last}
    flat = out.strided((count,))
    plan.launch("random_integers", {"dtype": dtype}, **draw._asdict(), **bounds, out=flat)
    return out


def random_categories(draw: Draw, sums: Value, samples: int) -> Value:
    arguments = {"sums": dense(sums), "samples": samples}
    return sums.device.launch("random_categories", {}, **draw._asdict(), **arguments).outputs["out"]


def checked(x: Value, rule: Rule) -> Value:
    """x as float32. Reading what is computed from it raises, if an element breaks the rule."""
    bounds = {"least": rule.least, "greatest": rule.greatest, "rule": RULES.index(rule)}
    x = dense(convert(x, float32, "buffer"))
    return x.device.launch("random_parameters", {}, x=x, **bounds).outputs["out"]


@operator(_traits=Trait.INTERNAL)
def advanced_generator(generator: Value, draws: int) -> Value:
    launched = generator.device.launch("random_advance", {}, generator=generator, draw=draws)
    return launched.outputs["out"]
