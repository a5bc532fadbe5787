"""Writes in place, in a graph whose tensors are each assigned once.

A write gives a tensor a new reference. If it is a view, its base gets one too, and the base's other
views are recorded again when they are next read.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from shaderloom.core.errors import Error, UnsupportedError
from shaderloom.graph.ir import Node, Ref, rename
from shaderloom.ops.catalog import defined
from shaderloom.ops.planning.operator import Operator

Record = Callable[[Operator, Mapping[str, Any]], tuple[Ref, ...]]
"""Adds a node to the graph, with defaults for the arguments not given. Returns its outputs."""


@dataclass(eq=False)
class Derivation:
    """How a view was made of its base. With `sometimes_copies`, it is one only at some sizes."""

    base: Variable
    base_ref: Ref
    node: Node
    output: int
    keeps_order: bool
    sometimes_copies: bool

    def applied(self, record: Record, ref: Ref) -> Ref:
        if self.sometimes_copies or not self.node.operator:
            raise _undecided(self.node)
        arguments = rename(self.node.arguments, {self.base_ref: ref})
        return record(self.node.operator, arguments)[self.output]


class Variable:
    """What a graph's tensor stands for at present."""

    def __init__(self, ref: Ref, derivation: Derivation | None = None) -> None:
        self._ref, self._derivation = ref, derivation
        self._seen = derivation and derivation.base_ref
        self._maybe_written: Node | None = None

    def read(self, record: Record) -> Ref:
        views, variable = [], self
        while variable._derivation:
            views.append((variable, variable._derivation))
            variable = variable._derivation.base
        if variable._maybe_written:
            raise _undecided(variable._maybe_written)
        for view, derivation in reversed(views):
            if view._seen is not (base := derivation.base._ref):
                view._ref, view._seen = derivation.applied(record, base), base
        return self._ref

    def write(self, record: Record, ref: Ref) -> None:
        if (derivation := self._derivation) and derivation.sometimes_copies:
            self._derivation, root = None, derivation.base
            while root._derivation:
                root = root._derivation.base
            root._maybe_written = derivation.node
        elif derivation:
            self._seen = _written_through(record, derivation, ref)
            derivation.base.write(record, self._seen)
        self._ref = ref


def _undecided(node: Node) -> Error:
    return UnsupportedError(
        f"{node.op} gives a view at some sizes and a copy at others, so a write to its input or "
        "its result may or may not reach this tensor. Clone the one that is written."
    )


def _written_through(record: Record, derivation: Derivation, elements: Ref) -> Ref:
    """The base, with new elements in the view's places."""

    def call(name: str, **arguments: Any) -> Ref:
        return record(defined()[name], arguments)[0]

    def flat(ref: Ref) -> Ref:
        return call("reshape", input=ref, shape=(ref.size,))

    base = derivation.base.read(record)
    if not derivation.keeps_order:
        places = call("reshape", input=call("arange", start=base.size), shape=base.shape)
        index = flat(derivation.applied(record, places))
        elements = call("index_copy", input=flat(base), dim=0, index=index, source=flat(elements))
    return call("reshape", input=elements, shape=base.shape)
