"""Puts on the device what stays there: constants, what is folded from them, and states."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from shaderloom.eager import Device, PreparedCall, Tensor
from shaderloom.graph.ir import IR, Node, Ref, State, map_leaves
from shaderloom.graph.operators import blank, call_operator, find_operator
from shaderloom.graph.passes import foldable
from shaderloom.graph.schedule import blamed_on
from shaderloom.ops.planning.plan import Plan


def fold_constants(
    ir: IR, device: Device, plan: Plan, storage: str
) -> tuple[IR, dict[Ref, Tensor]]:
    """Run the nodes that need only constants. Return the rest, and the constants that it reads.

    A weight is uploaded when first needed, and let go once nothing reads it as it is.
    """
    folded = foldable(ir)
    done = set(folded)
    rest = replace(ir, nodes=tuple(node for node in ir.nodes if node not in done))
    kept = rest.users()
    last_user = {ref: node for node in folded for ref in node.inputs}
    tensors: dict[Ref, Tensor] = {}

    def fetch(ref: Ref) -> Tensor:
        if ref not in tensors:
            _, array, own = ir.constants[ref]
            tensors[ref] = device.tensor(array, own or storage, ref.dtype)
        return tensors[ref]

    for node in folded:
        with blamed_on(node, {}):
            results = _run(node, {ref: fetch(ref) for ref in node.inputs}, device, plan, storage)
        tensors.update(zip(node.outputs, results, strict=True))
        for ref in {*node.inputs, *node.outputs}:
            if ref not in kept and last_user.get(ref, node) is node:
                del tensors[ref]
    for ref in ir.constants:
        if ref in kept:
            fetch(ref)
    device.wait()
    return replace(rest, constants={}), tensors


def _run(
    node: Node, tensors: Mapping[Ref, Tensor], device: Device, like: Plan, storage: str
) -> tuple[Tensor, ...]:
    plan, inputs = blank(like), []

    def as_input(leaf: Any) -> Any:
        if not isinstance(leaf, Ref):
            return leaf
        inputs.append(tensor := tensors[leaf])
        return plan.input(tensor.spec, tensor.memory.nbytes)

    op = find_operator(node.op, plan.registry)
    result = call_operator(plan, op, map_leaves(node.arguments, as_input), storage)
    results = PreparedCall.of(device, plan, result).run(device, inputs, device.allocate)
    return results if isinstance(results, tuple) else (results,)


def reset_state(state: State, tensor: Tensor) -> None:
    zeros = np.broadcast_to(np.zeros((), tensor.dtype.numpy), tensor.shape)
    tensor.write(zeros if state.initial is None else state.initial)
