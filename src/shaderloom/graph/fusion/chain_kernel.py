"""The launcher of elementwise/chain.glsl."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shaderloom.core.dtypes import DType
from shaderloom.graph.fusion.terms import CAST, Term, added_rows
from shaderloom.ops.families.maps import (
    common_storage,
    convert,
    in_storage,
    launch_map,
    parameters_of,
)
from shaderloom.ops.families.rows import ROW_FAMILIES, rows_of, with_rows
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.ops.planning.shapes import broadcast_shapes, broadcast_to
from shaderloom.registry.bindings import tensor_bindings

# Sixteen steps over four inputs spill on Mali.
_MAX_STEPS_IN_FEW_REGISTERS = 10


@dataclass(frozen=True)
class Chain:
    """The specialization constants that spell a term, and the dtype of its result."""

    constants: tuple[tuple[str, int], ...]
    rows: tuple[tuple[str, int], ...]
    """Each row that it applies, with a bit for each step that does."""
    dtype: DType


def encode(term: Term, plan: Plan) -> tuple[Chain, list[Any]] | None:
    """Return a term's chain and its tensors, unless it is beyond what the kernel takes."""
    limits = parameters_of(plan, "chain")
    max_inputs, max_scalars, max_steps = (
        limits[f"max_{name}"] for name in ("inputs", "scalars", "steps")
    )
    if plan.capabilities.traits.registers < 128:
        max_steps = min(max_steps, _MAX_STEPS_IN_FEW_REGISTERS)
    tensors: dict[int, Any] = {}
    scalars: dict[int, int] = {}
    steps: dict[Term, int] = {}
    constants: dict[str, int] = {}
    rows: dict[str, int] = {}

    def register(each: Any) -> int:
        if isinstance(each, float):
            (bits,) = struct.unpack("I", struct.pack("f", each))
            return int(max_inputs + scalars.setdefault(bits, len(scalars)))
        if not isinstance(each, Term):
            tensors[id(each)] = each
            return list(tensors).index(id(each))
        if each not in steps:
            code = sum(register(operand) << 8 * n for n, operand in enumerate(each.operands))
            step = steps[each] = len(steps)
            constants[f"step{step}"] = code | each.dtype.code << 24
            if each.row != CAST:
                rows[each.row] = rows.get(each.row, 0) | 1 << step
        return int(max_inputs + max_scalars + steps[each])

    register(term)
    constants |= {f"scalar{number}_bits": bits for bits, number in scalars.items()}
    if len(tensors) > max_tensors(plan) or len(scalars) > max_scalars or len(steps) > max_steps:
        return None
    if not all(_chains(plan, each) for each in steps):
        return None
    constants |= {"inputs": len(tensors), "steps": len(steps)}
    return Chain(tuple(constants.items()), tuple(rows.items()), term.dtype), list(tensors.values())


def max_tensors(plan: Plan) -> int:
    """How many inputs a chain can bind on this device."""
    kernel = plan.registry.lookup(
        "chain", device=plan.capabilities, storage="buffer", dtype="float32"
    )
    return len(tensor_bindings(kernel)) - 1


def _chains(plan: Plan, step: Term) -> bool:
    family, _, name = step.row.partition("_")
    row = rows_of(plan.registry, family)[name].parameters if family in ROW_FAMILIES else {}
    # Mesa unrolls no steps around a loop, and their results then outgrow 64 registers.
    if row.get("loops") and plan.capabilities.traits.registers < 128:
        return False
    # A step reads up to three registers.
    return bool(row.get("chains", True)) and len(step.operands) <= 3


def suits_textures(plan: Plan, *dtypes: DType) -> bool:
    """A texture's format is part of a module, so all must be held as one float dtype."""
    first, *others = {plan.capabilities.physical_dtype(dtype) for dtype in dtypes}
    return first.is_floating_point and not others


@operator(_traits=Trait.INTERNAL)
def chain(tensors: Sequence[Value], steps: Chain) -> Value:
    plan, dtype = tensors[0].device, steps.dtype
    shape = broadcast_shapes(*(each.shape for each in tensors))
    wanted = common_storage(plan, shape, dtype, *tensors)
    storage = wanted if suits_textures(plan, dtype, *(x.dtype for x in tensors)) else "buffer"
    out = plan.empty(shape, dtype, storage)
    views = {f"x{n}": broadcast_to(in_storage(x, storage), shape) for n, x in enumerate(tensors)}
    if launched := launch_map("chain", {}, views, out, **dict(steps.constants)):
        dispatch = launched.dispatch
        dispatch.kernel = with_rows(dispatch.kernel, added_rows(plan, dict(steps.rows)))
        dispatch.values |= {f"{row}_steps": bits for row, bits in steps.rows}
    return convert(out, dtype, wanted)


def run_term(plan: Plan, term: Term) -> Value:
    """Dispatch a term of values, which must be within the kernel's limits."""
    encoded = encode(term, plan)
    assert encoded
    return chain(encoded[1], encoded[0])
