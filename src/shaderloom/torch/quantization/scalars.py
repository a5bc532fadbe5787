"""Makes tensors of Python scalars, so that they can be observed, where that changes no result."""

from typing import Any

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e.utils import create_getattr_from_value

from shaderloom.torch.quantized_lowering import LIFTED_SCALAR

_aten = torch.ops.aten
_PACKETS = (_aten.add, _aten.add_, _aten.mul, _aten.mul_)
_TENSOR_FORMS = {op: each.Tensor for each in _PACKETS for op in (each.Tensor, each.Scalar)}


def is_float32_arithmetic(node: Node) -> bool:
    dtype = getattr(node.meta.get("val"), "dtype", None)
    return node.target in _TENSOR_FORMS and dtype is torch.float32


def lift_scalars(model: GraphModule) -> None:
    """Only for float32 results. As float16, 100000.0 is infinite; as any float, an index rounds."""
    for node in filter(is_float32_arithmetic, list(model.graph.nodes)):
        operands: list[Any] = list(node.args[:2])
        places = [n for n, each in enumerate(operands) if isinstance(each, bool | int | float)]
        if not places:
            continue
        like = node.meta["val"]
        for place in places:
            # Multiplying converts the scalar exactly as the call itself would.
            value = torch.ones((), dtype=torch.float32, device=like.device) * operands[place]
            with model.graph.inserting_before(node):
                held = create_getattr_from_value(model, model.graph, LIFTED_SCALAR, value)
            held.meta["val"], operands[place] = like.new_empty(()), held
        if len(node.args) > 2:
            node.update_kwarg("alpha", node.args[2])
        node.target, node.args = _TENSOR_FORMS[node.target], tuple(operands)
    model.recompile()
