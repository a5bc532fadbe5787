"""Calls of operators that mutate their arguments, which torch wraps in `auto_functionalized`.

The wrapper returns the operator's results, and then the new values. Its first form takes the
mutated arguments as they are. Its second takes their bases, and says which view of one each is.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch.utils import _pytree as pytree

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.graph.recorder import GraphTensor
from shaderloom.torch.rules import Call
from shaderloom.torch.rules.movement import places_of, put
from shaderloom.torch.rules.strides import strided


def inner_operator(node: torch.fx.Node) -> Any:
    """The operator that a node calls, with or without the wrapper."""
    is_higher = isinstance(node.target, torch._ops.HigherOrderOperator)
    wraps = is_higher and getattr(node.target, "__name__", "").startswith("auto_functionalized")
    return node.args[0] if wraps else node.target


class Mutated:
    """The operator's own arguments, of which `tensors` may be written in place."""

    def __init__(self, call: Call, kwargs: Mapping[str, Any]) -> None:
        schema = inner_operator(call.node)._schema.arguments
        names = [each.name for each in schema if each.alias_info and each.alias_info.is_write]
        self.names = " or ".join(map(repr, names))
        self.arguments = {each.name: kwargs[each.name] for each in schema if each.name in kwargs}
        self._call, self._kwargs = call, kwargs
        self._gathered: list[tuple[int, Any, Any]] = []
        self._prefixes: dict[int, list[str]] = {}
        if "_all_bases" in kwargs:
            self._bases = list(kwargs["_all_bases"])
            self.arguments |= {name: self._view(f"_{name}") for name in names}
            for index in {index for index, _, _ in self._gathered}:
                self._require_apart(index)
        else:
            self._bases = [kwargs[name] for name in names]
        leaves = pytree.tree_leaves([self.arguments[name] for name in names])
        self.tensors = [each for each in leaves if isinstance(each, GraphTensor)]
        self._before = [each.ref for each in self.tensors]

    def own_results(self, results: Any) -> list[Any]:
        return list(results[: len(results) - len(self._bases)])

    def any_written(self) -> bool:
        return not self.tensors or self._before != [each.ref for each in self.tensors]

    def new_values(self) -> list[Any]:
        values = list(self._bases)
        for index, places, view in self._gathered:
            values[index] = put(values[index], places, view)
        return values

    def _view(self, prefix: str) -> Any:
        def given(aspect: str) -> Any:
            return self._kwargs.get(f"{prefix}_{aspect}")

        if f"{prefix}_length" in self._kwargs:
            count = given("length")
            return None if count is None else [self._view(f"{prefix}_{n}") for n in range(count)]
        if f"{prefix}_base_index" not in self._kwargs:
            raise UnsupportedError("An out= operator cannot be served.")
        if (index := given("base_index")) is None:
            return None
        base = self._bases[index]
        self._prefixes.setdefault(index, []).append(prefix)
        if given("slice_dim") is not None:
            return ops.slice(base, given("slice_dim"), given("slice_start"), given("slice_end"))
        if given("storage_offset") is None:
            return base
        layout = self._fake_base(index), given("size"), given("stride"), given("storage_offset")
        view, places = (strided(self._call, each, *layout) for each in (base, places_of(base)))
        self._gathered.append((index, places, view))
        return view

    def _fake_base(self, index: int) -> Any:
        nodes: Any = self._call.node.kwargs["_all_bases"]
        return nodes[index].meta["val"]

    def _require_apart(self, index: int) -> None:
        """A gathered view is a copy, which would not see a write through another view."""
        if len(prefixes := self._prefixes[index]) == 1:
            return
        symbols, fake = self._call.lowering.symbols, self._fake_base(index)
        example = {
            name: symbols.examples(list(value) if isinstance(value, list) else value)
            for name, value in self._kwargs.items()
        }
        layout = ([symbols.value(n) for n in each] for each in (fake.shape, fake.stride()))
        taken = torch.empty_strided(*map(symbols.examples, layout), dtype=torch.bool).fill_(False)
        for prefix in prefixes:
            view = taken
            if (dim := example.get(f"{prefix}_slice_dim")) is not None:
                ends = example[f"{prefix}_slice_start"], example[f"{prefix}_slice_end"]
                view = torch.ops.aten.slice(taken, dim, *ends)
            elif (offset := example.get(f"{prefix}_storage_offset")) is not None:
                size, stride = example[f"{prefix}_size"], example[f"{prefix}_stride"]
                view = taken.as_strided(size, stride, offset)
            if view.any():
                raise UnsupportedError(f"The tensors that it writes, {self.names}, overlap.")
            view.fill_(True)
