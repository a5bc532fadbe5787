"""Calls that torch makes on the CPU, in the middle of a program."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.fx.node import map_aggregate

from shaderloom.core.sizes import Size
from shaderloom.graph.recorder import Graph, GraphTensor
from shaderloom.torch.arrays import to_numpy, to_torch


@dataclass(frozen=True, eq=False)
class HostValue:
    """The result of a call on the host, which is made when a callback needs it.

    It stands for what no device tensor can: a complex tensor, or one whose size depends on values.
    """

    function: Callable[..., Any]
    arguments: Any = ((), {})
    name: str = ""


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
