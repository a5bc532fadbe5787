"""A graph as plain data. Each tensor is assigned once, and nodes are in running order.

An argument is a `Ref`, a `Size`, a Python scalar, a string, a dtype, None, an ellipsis, or a tuple
or slice of arguments. Outputs nest in lists and dicts too.
"""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from shaderloom.core.dtypes import DType
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.graph.sizes import Size, Symbol
from shaderloom.registry import Kernel

Dimension = int | Size | None
"""None is a size that varies by a rule which recording could not spell."""

EMPTY = "empty"
"""The node that makes a tensor for a user's kernel to write. It takes `size` and `storage`."""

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

    def __repr__(self) -> str:
        return f"%{self.number}"


@dataclass(frozen=True, eq=False)
class Node:
    """A call of the operator `op`, with its arguments by name; or else of a kernel or a callback.

    Recording fills in the defaults, except those of `device` and `storage`.
    """

    op: str
    arguments: Mapping[str, Any]
    outputs: tuple[Ref, ...]
    kernel: Kernel | None = None
    """A user's kernel. It takes `groups` and its GLSL names, and has one output for each binding
    that it writes, in the order of its interface."""
    callback: Callable[..., Any] | None = None
    """A host function of the argument `args`, with NumPy arrays for tensors."""
    label: str = ""
    """Where it came from, for errors and `explain()`."""

    @property
    def is_operator(self) -> bool:
        return self.kernel is None and self.callback is None and self.op != EMPTY

    @property
    def inputs(self) -> list[Ref]:
        return refs_in(self.arguments)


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

    @property
    def results(self) -> list[Ref]:
        """The tensors that outlive the nodes: the outputs, and the states' final values."""
        return refs_in(self.outputs) + [state.final for state in self.states]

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
        )


def map_leaves(data: Any, change: Callable[[Any], Any]) -> Any:
    """Rebuild nested tuples, lists, dicts and slices around changed leaves. A size is a leaf."""
    if isinstance(data, tuple | list):
        items = [map_leaves(each, change) for each in data]
        return items if isinstance(data, list) else tuple(items)
    if isinstance(data, dict):
        return {key: map_leaves(each, change) for key, each in data.items()}
    if isinstance(data, slice):
        return slice(*map_leaves((data.start, data.stop, data.step), change))
    return change(data)


def leaves(data: Any) -> list[Any]:
    found: list[Any] = []
    map_leaves(data, found.append)
    return found


def map_refs(data: Any, change: Callable[[Ref], Any]) -> Any:
    """Replace each reference, even one whose shape alone is read."""

    def visit(leaf: Any) -> Any:
        if isinstance(leaf, Size):
            return Size(leaf.op, tuple(map(visit, leaf.operands)))
        return change(leaf) if isinstance(leaf, Ref) else leaf

    return map_leaves(data, visit)


def refs_in(data: Any) -> list[Ref]:
    found: list[Ref] = []
    map_refs(data, found.append)
    return found


def rename(data: Any, names: Mapping[Ref, Ref]) -> Any:
    return map_refs(data, lambda ref: names.get(ref, ref))


def exact_key(data: Any) -> Hashable:
    """Stand for arguments exactly, so that 0, 0.0, -0.0 and False differ and NaN equals itself."""
    if isinstance(data, dict):
        return dict, *[(key, exact_key(each)) for key, each in data.items()]
    if isinstance(data, tuple | list):
        return tuple([exact_key(each) for each in data])
    if isinstance(data, slice):
        return slice, exact_key((data.start, data.stop, data.step))
    if isinstance(data, float):
        return struct.pack("d", data)
    kind: Any = type(data)
    return kind, getattr(data, "spec", data)
