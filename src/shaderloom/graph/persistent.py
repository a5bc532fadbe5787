"""Puts on the device what stays there: constants, what is folded from them, and states."""

from dataclasses import replace

import numpy as np

from shaderloom.core.errors import Error
from shaderloom.core.sizes import Evaluator
from shaderloom.eager import Device, PreparedCall, Tensor
from shaderloom.graph.calls import View, trace
from shaderloom.graph.ir import IR, Ref, State, map_refs
from shaderloom.graph.passes import foldable
from shaderloom.graph.schedule import located
from shaderloom.ops.planning.plan import Plan


def fold_constants(
    ir: IR, device: Device, plan: Plan, storage: str
) -> tuple[IR, dict[Ref, Tensor]]:
    """Run the nodes that need only constants. Return the rest, and the constants that it reads.

    A weight is uploaded when first needed, and let go once nothing reads it as it is.
    """
    with device.own_faults():
        return _folded(ir, device, plan, storage)


def _folded(ir: IR, device: Device, plan: Plan, storage: str) -> tuple[IR, dict[Ref, Tensor]]:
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
        assert node.operator
        try:
            views = map_refs(node.arguments, lambda ref: view_of(ref, fetch(ref)))
            traced = trace(plan, node.operator, views, Evaluator({}), storage)
            call = PreparedCall.of(device, traced.plan, traced.results)
            results = call.run(device, list(map(fetch, node.inputs)), device.allocate)
        except Error as error:
            raise located(error, node, {}) from None
        tensors.update(zip(node.outputs, results, strict=True))
        for ref in {*node.inputs, *node.outputs}:
            if ref not in kept and last_user.get(ref, node) is node:
                del tensors[ref]
    for ref in ir.constants:
        if ref in kept:
            fetch(ref)
    return replace(rest, constants={}), tensors


def view_of(ref: Ref, tensor: Tensor) -> View:
    return View(ref, tensor.spec, tensor.memory.nbytes)


def reset_state(state: State, tensor: Tensor) -> None:
    zeros = np.broadcast_to(np.zeros((), tensor.dtype.numpy), tensor.shape)
    tensor.write(zeros if state.initial is None else state.initial)
