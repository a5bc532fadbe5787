"""Keeps the work of a branch that is not taken from raising. A recording runs every branch."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shaderloom.core.dtypes import DType, int32, int64
from shaderloom.ops.families.random import checked_deviations
from shaderloom.ops.fusion.kernels import base_of
from shaderloom.ops.planning.arguments import map_leaves
from shaderloom.ops.planning.draws import DRAW
from shaderloom.ops.planning.operand import Operand
from shaderloom.ops.planning.operator import Operator, Trait
from shaderloom.ops.planning.plan import Plan
from shaderloom.registry.bindings import FAULT_BINDING


def may_fault(plan: Plan) -> bool:
    kernels = (base_of(each.kernel) for each in plan.dispatches)
    bindings = (binding for each in kernels for binding in each.interface.bindings)
    return any(FAULT_BINDING in (binding.name, *binding.aliases) for binding in bindings)


def harmless(op: Operator, arguments: Mapping[str, Any], taken: Any) -> dict[str, Any]:
    """Unless the branch is taken, divisors and checked floats are 1, and indices are 0."""
    divides = Trait.ELEMENTWISE in op.traits
    checks_floats = DRAW in arguments or op is checked_deviations or Trait.COUNTS in op.traits
    if "source" in arguments and "mask" in arguments:
        # The mask says how much of the source is read.
        return {**arguments, "mask": arguments["mask"] & taken}

    def change(x: Any) -> Any:
        if not isinstance(x, Operand):
            return x
        if x.dtype.is_floating_point:
            return x.where(taken, 1) if checks_floats else x
        if divides:
            return x.where(taken, True)
        return x.where(taken, 0) if x.dtype in (int32, int64) else x

    return {k: x if k in op.writes else map_leaves(x, change) for k, x in arguments.items()}


def skippable(function: Callable[..., Any], dtypes: Sequence[DType]) -> Callable[..., Any]:
    """A callback that first takes whether to run, and the shapes of the zeros to give if not."""

    def call(taken: Any, shapes: Any, *args: Any) -> Any:
        if taken:
            return function(*args)
        return [np.zeros(shape, dtype.numpy) for shape, dtype in zip(shapes, dtypes, strict=True)]

    return call
