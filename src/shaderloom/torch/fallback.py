"""Calls that torch makes on the CPU, in the middle of a program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.fx.node import map_aggregate

from shaderloom.core.errors import UnsupportedError
from shaderloom.core.sizes import Size
from shaderloom.graph.recorder import Graph, GraphTensor
from shaderloom.torch.arrays import to_numpy, to_torch

# The operators whose values depend on the strides and the offset of their first argument.
_READ_MEMORY = {"as_strided", "as_strided_copy", "as_strided_scatter", "resize", "resize_as"}
_READ_MEMORY |= {"_reshape_alias", "_reshape_alias_copy", "_reinterpret_tensor"}


@dataclass(frozen=True, eq=False)
class HostValue:
    """The result of a call on the host, which is made when a callback needs it.

    It stands for what no device tensor can: a sparse tensor, or one whose size depends on values.
    """

    function: Callable[..., Any]
    arguments: Any = ((), {})
    name: str = ""


def host_function(node: Node, place: str) -> Callable[..., Any]:
    """What makes a call on the host, where tensors have other strides than in eager."""
    op: Any = node.target
    name = op._schema.name.partition("::")[2] if isinstance(op, torch._ops.OpOverload) else ""
    if op in (torch.ops.aten.view.default, torch.ops.aten._unsafe_view.default):
        return torch.reshape
    if name not in _READ_MEMORY:
        return op  # type: ignore[no-any-return]
    fake = node.all_input_nodes[0].meta["val"]
    is_whole = fake.untyped_storage().nbytes() == fake.numel() * fake.element_size()
    if not (statically_known_true(is_whole) and is_contiguous_or_false(fake)):
        raise UnsupportedError(
            f"{op}, at {place}, reads the memory of a tensor that is permuted, has gaps or is "
            "part of another. Not even fallback=True keeps that layout. Give it a contiguous clone."
        )
    return lambda x, *args, **kwargs: op(
        x.clone(memory_format=torch.contiguous_format), *args, **kwargs
    )


def record_callback(
    graph: Graph,
    value: HostValue,
    results: Sequence[tuple[Any, object]],
    deliver: Callable[[Any], Sequence[Any]],
) -> tuple[GraphTensor, ...]:
    """Compute `value` in each call. `deliver` makes of it one tensor for each of `results`."""
    steps: dict[HostValue, None] = {}
    given: dict[int, Any] = {}

    def visit(leaf: Any) -> None:
        if isinstance(leaf, GraphTensor | Size):
            given[id(leaf)] = leaf
        elif isinstance(leaf, HostValue) and leaf not in steps:
            map_aggregate(leaf.arguments, visit)
            steps[leaf] = None

    def run(*arrays: Any) -> list[Any]:
        known = dict(zip(given, map(to_torch, arrays), strict=True))
        with torch.no_grad():
            for step in steps:
                args, kwargs = map_aggregate(step.arguments, lambda x: known.get(id(x), x))
                known[id(step)] = step.function(*args, **kwargs)
        return [to_numpy(each) for each in deliver(known[id(value)])]

    visit(value)
    name = ", ".join(dict.fromkeys(step.name for step in steps if step.name))
    return graph.callback(name, run, list(given.values()), results)
