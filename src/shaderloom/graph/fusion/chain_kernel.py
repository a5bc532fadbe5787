"""The launcher of elementwise/chain.glsl."""

import struct
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from shaderloom.core.dtypes import DType, float32
from shaderloom.core.specs import ceil_div
from shaderloom.graph.fusion.terms import CAST, Term
from shaderloom.graph.operators import internal_operator
from shaderloom.ops.families.maps import common_storage, convert, dense, in_storage
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.ops.planning.shapes import broadcast_shapes, broadcast_to
from shaderloom.ops.planning.strided import strided_arguments, strided_rank
from shaderloom.registry import Kernel

_GROUP = 128


@dataclass(frozen=True)
class Chain:
    """The specialization constants that spell a term, and the dtype of its result."""

    constants: tuple[tuple[str, int], ...]
    dtype: DType


def buffer_kernel(plan: Plan) -> Kernel:
    return plan.kernel("chain", dtype=float32, storage="buffer")


def encode(term: Term, kernel: Kernel) -> tuple[Chain, list[Any]] | None:
    """Return a term's chain and its tensors, unless it is beyond what the kernel takes."""
    most_inputs, most_scalars, most_steps = (
        kernel.parameters[f"max_{name}"] for name in ("inputs", "scalars", "steps")
    )
    tensors: dict[int, Any] = {}
    scalars: dict[int, int] = {}
    steps: dict[Term, int] = {}
    constants: dict[str, int] = {}

    def register(each: Any) -> int:
        if isinstance(each, float):
            (bits,) = struct.unpack("I", struct.pack("f", each))
            return int(most_inputs + scalars.setdefault(bits, len(scalars)))
        if not isinstance(each, Term):
            tensors[id(each)] = each
            return list(tensors).index(id(each))
        if each not in steps:
            code = sum(register(operand) << 8 * n for n, operand in enumerate(each.operands))
            step = steps[each] = len(steps)
            constants[f"step{step}"] = code | each.dtype.code << 24
            if each.row != CAST:
                name = f"{each.row}_steps"
                constants[name] = constants.get(name, 0) | 1 << step
        return int(most_inputs + most_scalars + steps[each])

    register(term)
    constants |= {f"scalar{number}_bits": bits for bits, number in scalars.items()}
    declared = {each.name for each in kernel.interface.constants}
    if len(tensors) > most_inputs or len(steps) > most_steps or not declared >= constants.keys():
        return None
    constants |= {"inputs": len(tensors), "steps": len(steps)}
    return Chain(tuple(constants.items()), term.dtype), list(tensors.values())


def suits_textures(plan: Plan, *dtypes: DType) -> bool:
    """A texture's format is part of a module, so all must be held as one float dtype."""
    first, *others = {plan.capabilities.physical_dtype(dtype) for dtype in dtypes}
    return first.is_floating_point and not others


@internal_operator
def chain(tensors: Sequence[Value], steps: Chain) -> Value:
    plan, dtype = tensors[0].device, steps.dtype
    shape = broadcast_shapes(*(each.shape for each in tensors))
    wanted = common_storage(plan, shape, dtype, *tensors)
    storage = wanted if suits_textures(plan, dtype, *(x.dtype for x in tensors)) else "buffer"
    out = plan.empty(shape, dtype, storage)
    if not out.size:
        return out
    held = out.spec.physical if storage == "texture" else float32
    kernel = plan.kernel("chain", dtype=held, storage=storage)
    max_rank = kernel.parameters["max_rank"]

    views = {f"x{n}": broadcast_to(in_storage(x, storage), shape) for n, x in enumerate(tensors)}
    if strided_rank(shape, views) > max_rank:
        views = {name: dense(view) for name, view in views.items()}
    # The bindings past the last input are never read.
    names = [f"x{n}" for n in range(kernel.parameters["max_inputs"])]
    views = {name: views.get(name, views["x0"]).bindable() for name in names}
    arguments = strided_arguments(shape, views, max_rank) | dict(steps.constants)
    if storage == "buffer":
        arguments |= {
            f"{name}_dtype": x.spec.physical for name, x in (views | {"out": out}).items()
        }
    plan.dispatch(kernel, ceil_div(out.size, 4 * _GROUP), out=out, zero=0, **arguments)
    return convert(out, dtype, wanted)


def run_term(plan: Plan, term: Term) -> Value:
    """Dispatch a term of values, which must be within the kernel's limits."""
    encoded = encode(term, buffer_kernel(plan))
    assert encoded
    return chain(encoded[1], encoded[0])
