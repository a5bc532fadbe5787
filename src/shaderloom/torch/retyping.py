"""Mends the one dtype on which torch's tracing and its eager kernels disagree.

A norm of 16-bit input with float32 weights has float32 statistics, and tracing says 16 bits.
Whatever is computed from them may then have another dtype than was traced, too.
"""

import copy
import operator
import re
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from shaderloom.core.errors import UnsupportedError
from shaderloom.torch.functional import wrapped_call

_NORMS = re.compile(r"_?(native_(batch|layer|group)_norm|batch_norm_(with|no)_update)(?!_backward)")
_STATISTICS = (1, 2)


def _is_mixed_norm(node: Any, key: str = "val") -> bool:
    if not isinstance(node, Node) or not _NORMS.match(getattr(node.target, "__name__", "")):
        return False
    dtypes = {getattr(each.meta.get(key), "dtype", None) for each in node.all_input_nodes}
    return torch.float32 in dtypes and not dtypes.isdisjoint((torch.float16, torch.bfloat16))


def _statistics(module: Any, key: str = "val") -> list[Node]:
    """Those of such norms, if something reads them."""
    items = module.graph.find_nodes(op="call_function", target=operator.getitem)
    norms = [node for node in items if node.users and _is_mixed_norm(node.args[0], key)]
    return [node for node in norms if node.args[1] in _STATISTICS]


def widen_statistics(module: GraphModule) -> None:
    """Add casts to a graph of Dynamo's, so that tracing it keeps any later cast to 16 bits."""
    for node in _statistics(module, "example_value"):
        users = list(node.users)
        with module.graph.inserting_after(node):
            cast = module.graph.call_method("float", (node,))
        for user in users:
            user.replace_input_with(node, cast)
        module.recompile()


def with_eager_dtypes(module: GraphModule) -> GraphModule:
    """The graph, or a copy of it in which each value is described as eager has it."""
    if any(_statistics(each) for each in module.modules() if isinstance(each, GraphModule)):
        return _retyped(
            module, [x.meta.get("val") for x in module.graph.find_nodes(op="placeholder")]
        )
    return module


def _retyped(module: GraphModule, inputs: Sequence[Any]) -> GraphModule:
    module = GraphModule(module, copy.deepcopy(module.graph))
    given, changed = iter(inputs), set[Node]()
    for node in module.graph.nodes:
        traced = node.meta.get("val")
        if node.op == "placeholder":
            fake = next(given)
        elif node.op == "call_function" and traced is not None:
            fake = _result(module, node, not changed.isdisjoint(node.all_input_nodes))
        else:
            continue
        if _dtypes(fake) != _dtypes(traced):
            node.meta["val"] = fake
            changed.add(node)
    return module


def _result(module: GraphModule, node: Node, is_stale: bool) -> Any:
    fake, op = node.meta["val"], node.target
    args, kwargs = map_arg((node.args, node.kwargs), lambda each: each.meta.get("val"))
    if isinstance(op, torch._ops.HigherOrderOperator):
        if not (wrapped := wrapped_call(op, node.args)):
            inner = [
                getattr(module, str(x.target)) for x in node.all_input_nodes if x.op == "get_attr"
            ]
            if is_stale or any(
                _statistics(each) for each in inner if isinstance(each, GraphModule)
            ):
                raise UnsupportedError(
                    f"torch traced {node.name} with 16-bit statistics of a norm, which are "
                    "float32 in eager. Give the norm a float32 input."
                )
            return fake
        body, operands = wrapped
        retyped = _retyped(getattr(module, body.target), [x.meta.get("val") for x in operands])
        setattr(module, body.target, retyped)
        return map_arg(retyped.graph.output_node().args[0], lambda each: each.meta.get("val"))
    with detect_fake_mode([args, fake]) or nullcontext(), enable_python_dispatcher():
        if is_stale:
            assert callable(op)
            fake = op(*args, **kwargs)
        if _is_mixed_norm(node):
            fake = tuple(x.float() if n in _STATISTICS else x for n, x in enumerate(fake))
    return fake


def _dtypes(fake: Any) -> list[Any]:
    return [getattr(each, "dtype", None) for each in pytree.tree_leaves(fake)]
