"""Tables that a model computes in float64 from no input, such as position embeddings.

No device has float64, so torch works them out once, while compiling, and they become weights.
"""

import operator
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.fx.node import map_arg


def float64_tables(
    graph: Graph, weights: Mapping[Node, Any], is_held: Callable[[Any], Any]
) -> dict[Node, Any]:
    """The value of each call that ends such a computation, and None for the calls within one."""
    static = dict.fromkeys(weights)
    for node in graph.nodes:
        if _is_pure(node) and all(each in static for each in node.all_input_nodes):
            static[node] = None

    def is_wide(node: Node) -> bool:
        fake = node.meta.get("val")
        return getattr(fake, "dtype", None) is torch.float64 and not is_held(fake)

    @cache
    def value(node: Node) -> Any:
        if node in weights:
            return weights[node]
        args, kwargs = map_arg((node.args, node.kwargs), value)
        return node.target(*args, **kwargs)  # type: ignore[operator]

    found: dict[Node, Any] = {}
    for node in reversed([each for each in static if each not in weights]):
        fake = node.meta.get("val")
        if isinstance(fake, torch.Tensor) and is_held(fake):
            if any(map(is_wide, node.all_input_nodes)):
                with torch.no_grad():
                    found[node] = value(node).contiguous()
        elif node.users and all(user in found or _checks_metadata(user) for user in node.users):
            found[node] = None
    return found


def _is_pure(node: Node) -> bool:
    if not isinstance(op := node.target, torch._ops.OpOverload):
        return op is operator.getitem
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    return op.namespace in ("aten", "prims") and not op._schema.is_mutable and not is_random


def _checks_metadata(node: Node) -> bool:
    return str(node.target).startswith("aten._assert_tensor_metadata")
