"""A graph as plain data. Each tensor is assigned once, and nodes are in running order.

An argument is a `Ref`, a `Size`, a Python scalar, a string, a dtype, None, an ellipsis, or a tuple
or slice of arguments. Outputs nest in lists and dicts too.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

from numpy.typing import NDArray

from shaderloom.core.dtypes import DType
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.core.sizes import Size, Symbol, symbols_in
from shaderloom.ops.planning.arguments import exact_key, leaves, map_leaves
from shaderloom.ops.planning.operator import Operator, Trait, operator
from shaderloom.ops.planning.plan import Value

Dimension = int | Size

_numbers = itertools.count()


@dataclass(frozen=True, eq=False, repr=False)
class Ref:
    """A tensor. It equals only itself."""

    dtype: DType
    shape: tuple[Dimension, ...]
    number: int = field(default_factory=_numbers.__next__)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dimension:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"%{self.number}"


@dataclass(frozen=True, eq=False)
class Node:
    """A call of an operator, with its arguments by name; or else of a callback.

    Recording fills in the defaults, except those of `device` and `storage`.
    """

    op: str
    arguments: Mapping[str, Any]
    outputs: tuple[Ref, ...]
    operator: Operator | None = None
    callback: Callable[..., Any] | None = None
    """A host function of the argument `args`, with NumPy arrays for tensors."""
    label: str = ""
    """Where it came from, for errors and `explain()`."""

    @cached_property
    def is_operator(self) -> bool:
        """Whether passes may merge it with an equal node, fold it and rewrite it."""
        return self.operator is not None and Trait.RAW not in self.operator.traits

    @cached_property
    def inputs(self) -> list[Ref]:
        return refs_in(self.arguments)

    @cached_property
    def symbols(self) -> set[str]:
        """The names of those in its arguments, and in its results' shapes."""
        return symbol_names([self.arguments, [ref.shape for ref in self.outputs]])

    def matches(self, *kinds: str | Trait) -> bool:
        """Whether it calls an operator that has one of these names or traits."""
        if self.operator is None:
            return False
        own = self.operator.traits
        return any(kind & own if isinstance(kind, Trait) else kind == self.op for kind in kinds)


@operator(_traits=Trait.INTERNAL | Trait.RAW | Trait.FIXED_DTYPES)
def empty(size: Any, dtype: DType, storage: str, device: Any) -> Value:
    """A tensor for a user's kernel to write."""
    made: Value = device.empty(size, dtype, storage)
    return made


class Input(NamedTuple):
    name: str
    value: Ref | Size
    """A tensor, or a symbol whose value is passed as an integer."""
    storage: str | None = None


class Constant(NamedTuple):
    name: str
    array: NDArray[Any]
    """Not copied. It is rounded to its reference's dtype on the way to the device."""
    storage: str | None = None


class State(NamedTuple):
    """A tensor kept on the device. `ref` is its value as a call starts, `final` as it ends."""

    name: str
    ref: Ref
    final: Ref
    initial: NDArray[Any] | None
    """None stands for zeros."""
    storage: str | None = None


@dataclass(frozen=True)
class Options:
    storage: str = "buffer"
    rounding: str = "eager"
    fp32_precision: str = "ieee"
    force_fp16: bool = False
    fuse: bool = True
    reserved_size: int | None = None
    """Memory is reserved for symbols up to this. It grows if a call goes beyond."""

    def __post_init__(self) -> None:
        allowed = {
            "storage": ("buffer", "texture"),
            "rounding": ("eager", "boundary"),
            "fp32_precision": ("ieee", "bf16"),
            "force_fp16": (False, True),
            "fuse": (False, True),
        }
        for name, choices in allowed.items():
            if (value := getattr(self, name)) not in choices:
                raise ArgumentError(
                    f"{name} is {choices[0]!r} or {choices[1]!r}, not {value!r}."
                    f"{did_you_mean(value, choices)}"
                )


@dataclass(frozen=True, eq=False)
class IR:
    symbols: tuple[Symbol, ...]
    inputs: tuple[Input, ...]
    constants: Mapping[Ref, Constant]
    states: tuple[State, ...]
    nodes: tuple[Node, ...]
    outputs: Any
    guards: tuple[Size, ...] = ()
    """Conditions on the sizes, outside which the graph is not the model that it was made from."""
    reads: Mapping[str, Ref] = field(default_factory=dict)
    """The symbols that no input settles, each with the 0-dim integer tensor that holds it."""

    @property
    def results(self) -> list[Ref]:
        """The tensors that outlive the nodes: outputs, states' final values, and sizes."""
        return [*refs_in(self.outputs), *(x.final for x in self.states), *self.reads.values()]

    def producers(self) -> dict[Ref, Node]:
        return {ref: node for node in self.nodes for ref in node.outputs}

    def users(self) -> dict[Ref, list[Node | None]]:
        """The nodes that read each tensor, once for each use. None is a use as a result."""
        users: dict[Ref, list[Node | None]] = {}
        for node in self.nodes:
            for ref in node.inputs:
                users.setdefault(ref, []).append(node)
        for ref in self.results:
            users.setdefault(ref, []).append(None)
        return users

    def renamed(self, names: Mapping[Ref, Ref]) -> IR:
        """Read `names[ref]` wherever `ref` was read."""
        return replace(
            self,
            nodes=tuple(replace(n, arguments=rename(n.arguments, names)) for n in self.nodes),
            states=tuple(s._replace(final=names.get(s.final, s.final)) for s in self.states),
            outputs=rename(self.outputs, names),
            reads=rename(self.reads, names),
        )


def map_refs(data: Any, change: Callable[[Ref], Any]) -> Any:
    return map_leaves(data, lambda leaf: change(leaf) if type(leaf) is Ref else leaf)


def refs_in(data: Any) -> list[Ref]:
    return [leaf for leaf in leaves(data) if type(leaf) is Ref]


def named_leaves(data: Any, path: str = "") -> list[tuple[str, Any]]:
    """The tensors and numbers among nested outputs, with names such as "hidden.0"."""
    if isinstance(data, tuple | list | dict):
        items = data.items() if isinstance(data, dict) else enumerate(data)
        prefix = f"{path}." * bool(path)
        return [leaf for key, each in items for leaf in named_leaves(each, f"{prefix}{key}")]
    return [(path or "0", data)] if isinstance(data, Ref | Size | int | float) else []


def symbol_names(data: Any) -> set[str]:
    return {symbol.name for symbol in symbols_in(*leaves(data))}


def rename(data: Any, names: Mapping[Ref, Ref]) -> Any:
    return map_refs(data, lambda ref: names.get(ref, ref))


def arguments_key(arguments: Mapping[str, Any]) -> Hashable:
    """Equal for calls that differ only in which tensors they take."""
    return exact_key(map_refs(arguments, lambda _: Ref))


def split_listed(op: Operator, arguments: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return a node's arguments as a call takes them: `zeros(*sizes)` has no name for its sizes."""
    named, listed = dict(arguments), list[Any]()
    for name, each in op.signature.parameters.items():
        if each.kind > each.VAR_POSITIONAL or name not in named:
            break
        listed += named.pop(name) if each.kind is each.VAR_POSITIONAL else [named.pop(name)]
    return listed, named
