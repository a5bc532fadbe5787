"""Gives a graph's outputs the aliasing and the strides that they have in eager torch."""

import operator
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch.fx import Graph, GraphModule, Node
from torch.fx.node import map_arg


class OutputViews:
    """Takes the views at the end of a functional graph out of it, to be made on the host.

    The graph then returns what they are views of, each once.
    """

    def __init__(self, module: GraphModule, force_fp16: bool) -> None:
        is_view = partial(_is_host_view, force_fp16=force_fp16)
        graph, output = module.graph, module.graph.output_node()
        needed = dict.fromkeys(output.all_input_nodes)
        for node in reversed(graph.nodes):
            if node in needed and is_view(node):
                needed |= dict.fromkeys(node.all_input_nodes)
        views = [node for node in graph.nodes if node in needed and is_view(node)]
        given = {x: n for n, x in enumerate(graph.find_nodes(op="placeholder")) if x in needed}
        bases = [node for node in needed if node not in given and not is_view(node)]

        host = Graph()
        copies = {node: host.placeholder(node.name) for node in (*given, *bases)}
        for node in views:
            copies[node] = host.node_copy(node, copies.__getitem__)
        host.output(map_arg(output.args[0], copies.__getitem__))
        self._given, self._make = list(given.values()), GraphModule(torch.nn.Module(), host).forward

        output.args = (bases,)
        for node in reversed(views):
            if not node.users:
                graph.erase_node(node)

    def __call__(self, args: Sequence[Any], bases: Sequence[Any]) -> Any:
        return self._make(*[args[n] for n in self._given], *bases)


def laid_out(tensor: Any, strides: Sequence[int] | None, fake: Any) -> Any:
    """A result with these strides, on the device where torch expects it."""
    if strides is None or (tensor.stride() == tuple(strides) and tensor.device == fake.device):
        return tensor
    result = torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=fake.device)
    # torch refuses to write along a stride of 0.
    once = tuple(slice(None if stride else 1) for stride in strides)
    result[once] = tensor[once]
    return result


def _is_host_view(node: Node, force_fp16: bool) -> bool:
    source: Any = node.args[0] if node.args else None
    if node.target is operator.getitem:
        return isinstance(source, Node) and _is_host_view(source, force_fp16)
    if node.target is torch.ops.aten.view.dtype:
        # The program may hold its source in fewer bits than were traced.
        return not force_fp16 and source.meta["val"].dtype is not torch.float64
    return isinstance(node.target, torch._ops.OpOverload) and bool(node.target.is_view)
