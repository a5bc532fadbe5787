"""Boolean masks that compare each query's position with the keys' indices.

The attention kernel computes these itself, and reads only the keys that they leave.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from shaderloom.core.dtypes import DType, bool_, int32, int64
from shaderloom.graph.fusion.editor import Editor
from shaderloom.graph.ir import Dimension, Node, Ref
from shaderloom.ops.families.attention import attention
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value

# Sums of a few such numbers and a key's index stay within the kernel's 32 bits.
_MAX_CONSTANT = 1 << 26
_MAX_DEPTH = 12
# Each comparison of a and b, as sign * (a - b) >= least.
_COMPARISONS = {"ge": (1, 0), "gt": (1, 1), "le": (-1, 0), "lt": (-1, 1)}
# A 0-dim int64 is narrowed to meet an int32 that has dimensions.
_NARROWING = {(int64, False), (int32, True)}


@operator(_traits=Trait.INTERNAL)
def attention_by_position(
    query: Value,
    key: Value,
    value: Value,
    positions: Value,
    scale: float | None,
    enable_gqa: bool,
    constants: dict[str, Any],
) -> Value:
    constants = {**constants, "position_bits": 8 * positions.dtype.itemsize}
    return attention(query, key, value, positions, False, scale, enable_gqa, **constants)


@dataclass(frozen=True)
class _Sum:
    """sign * wrapped(positions + offset) + key_sign * key + constant. A condition is sum >= 0."""

    positions: Ref | None = None
    shape: tuple[Dimension, ...] = ()
    """That in which the positions broadcast. It ends in 1."""
    offset: int = 0
    sign: int = 0
    key_sign: int = 0
    constant: int = 0
    difference: int = 0
    """Whether position - key (1) or key - position (-1) wraps around too."""

    def times(self, by: int) -> _Sum:
        return replace(
            self, sign=by * self.sign, key_sign=by * self.key_sign, constant=by * self.constant
        )

    def plus(self, other: _Sum) -> _Sum | None:
        own, constant = self if self.positions else other, self.constant + other.constant
        if (self.positions and other.positions) or (self.key_sign and other.key_sign):
            return None
        total = replace(own, key_sign=self.key_sign + other.key_sign, constant=constant)
        return total if abs(constant) + abs(own.offset) <= _MAX_CONSTANT else None

    def computed_in(self, dtype: DType) -> _Sum | None:
        """The sum as that dtype holds it, if it still has this form."""
        if not self.positions or dtype.itemsize > self.positions.dtype.itemsize:
            return self
        if dtype is not self.positions.dtype or (self.sign < 0 and not self.key_sign):
            return None
        offset, difference = self.offset + self.sign * self.constant, self.sign * abs(self.key_sign)
        return replace(self, offset=offset, constant=0, difference=difference)


def compute_mask(graph: Editor, node: Node) -> Ref | None:
    if node.op not in ("scaled_dot_product_attention", "soft_capped_attention"):
        return None
    given, (out,) = node.arguments, node.outputs
    mask, queries, keys = given["attn_mask"], out.shape[-2], given["key"].shape[-2]
    if mask is None or mask.dtype is not bool_:
        return None
    conditions = _Reader(graph, keys).conditions(mask)
    constants = _kernel_constants(conditions) if conditions else None
    if conditions and constants:
        causal = _is_causal(graph, conditions[0], constants, queries)
    else:
        causal = _is_lower_triangle(graph, mask, (queries, keys))
    if causal or conditions == []:
        return graph.call(node.op, out, **{**given, "attn_mask": None, "is_causal": causal})
    if not (conditions and constants and conditions[0].positions):
        return None
    return graph.call(
        "attention_by_position",
        out,
        **{name: given[name] for name in ("query", "key", "value", "scale", "enable_gqa")},
        positions=graph.reshaped(conditions[0].positions, conditions[0].shape),
        constants=constants | {name: given[name] for name in ("softcap",) if name in given},
    )


def _kernel_constants(conditions: list[_Sum]) -> dict[str, int] | None:
    """Those of attention/masks.glsl, for a bound on the last key and perhaps one on the first."""
    last, *others = sorted(conditions, key=lambda each: each.key_sign)
    if (last.sign, last.key_sign) != (1, -1) or len(others) > 1:
        return None
    constants = {"position_offset": last.offset, "lag": -last.constant}
    if not others:
        return {**constants, "difference": last.difference}
    (first,) = others
    if (first.sign, first.key_sign) != (-1, 1) or first.positions is not last.positions:
        return None
    window = last.offset + last.constant - first.offset + first.constant + 1
    # Wherever either bound wraps around, the two together must leave no key.
    if last.difference:
        agree = (first.difference, first.offset) == (last.difference, last.offset)
    else:
        agree = first.offset <= last.offset
    alike = _trimmed(first.shape) == _trimmed(last.shape)
    return {**constants, "window": window} if agree and alike and window > 0 else None


def _is_causal(graph: Editor, bound: _Sum, constants: dict[str, int], queries: Dimension) -> bool:
    start = _arange_start(graph, bound.positions)
    if start is None or "window" in constants or _trimmed(bound.shape) != _trimmed((queries, 1)):
        return False
    return start + bound.offset + bound.constant == 0


def _is_lower_triangle(graph: Editor, mask: Ref, shape: tuple[Dimension, ...]) -> bool:
    if mask.ndim < 2 or mask.shape[-2:] != shape:
        return False
    while (node := graph.producer(mask)) and _keeps_triangle(graph, node):
        mask = node.arguments["input"]
    if node := graph.producer(mask, "tril"):
        diagonal = node.arguments["diagonal"]
        return _is_small(diagonal) and not diagonal and _is_true(graph, node.arguments["input"])
    stored = graph.stored(mask)
    return stored is not None and bool((stored == np.tri(*stored.shape[-2:], dtype=np.bool_)).all())


def _keeps_triangle(graph: Editor, node: Node) -> bool:
    """Whether each matrix of its result is one of its input's, or the top left corner of one."""
    given, out = node.arguments, node.outputs[0]
    if node.op == "slice":
        return _is_from_start(slice(given["start"], None, given["step"]))
    if node.op == "getitem" and all(x is ... or _is_from_start(x) for x in given["key"]):
        return True
    is_alike = node.matches("expand", "to") or _reshaping(graph, out)
    return bool(is_alike and given["input"].shape[-2:] == out.shape[-2:])


def _is_from_start(cut: Any) -> bool:
    return isinstance(cut, slice) and cut.start in (None, 0) and cut.step in (None, 1)


class _Reader:
    """Reads tensors whose last dimension is 1, or runs over the keys."""

    def __init__(self, graph: Editor, keys: Dimension) -> None:
        self._graph, self._keys = graph, keys

    def conditions(self, x: Any, depth: int = _MAX_DEPTH) -> list[_Sum] | None:
        """Sums that are all 0 or more just where the mask holds."""
        if _is_true(self._graph, x):
            return []
        if not depth or not (node := self._graph.producer(x)) or x.dtype is not bool_:
            return None
        a, b = node.arguments.get("input"), node.arguments.get("other")
        if node.op in _COMPARISONS:
            return self._comparison(a, b, *_COMPARISONS[node.op], depth - 1)
        if node.op in ("bitwise_and", "logical_and"):
            left, right = self.conditions(a, depth - 1), self.conditions(b, depth - 1)
            return None if left is None or right is None else left + right
        if node.op == "expand" or _reshaping(self._graph, x):
            inner = self.conditions(a, depth - 1)
            viewed = [each for own in inner or () if (each := _viewed(own, node))]
            return viewed if inner is not None and len(viewed) == len(inner) else None
        return None

    def _comparison(self, a: Any, b: Any, sign: int, least: int, depth: int) -> list[_Sum] | None:
        left, right = self._sum(a, depth), self._sum(b, depth)
        if not (left and right and (total := left.times(sign).plus(right.times(-sign)))):
            return None
        if {(x.dtype, x.ndim > 0) for x in (a, b) if isinstance(x, Ref)} == _NARROWING:
            return None
        total = replace(total, constant=total.constant - least)
        start = _arange_start(self._graph, total.positions) if total.positions else 0
        never_falls = start is not None and min(total.sign, total.key_sign) >= 0
        lowest = total.sign * ((start or 0) + total.offset) + total.constant
        return [] if never_falls and lowest >= 0 else [total]

    def _sum(self, x: Any, depth: int) -> _Sum | None:
        if not isinstance(x, Ref):
            return _Sum(constant=x) if _is_small(x) else None
        if x.dtype not in (int32, int64):
            return None
        start = _arange_start(self._graph, x)
        if start is not None and x.shape == (self._keys,):
            return _Sum(key_sign=1, constant=start)
        found = self._computed(x, depth - 1) if depth else None
        if x.shape[-1:] in ((), (1,)) and not (found and found.positions):
            return found or _Sum(x, x.shape or (1,), sign=1)
        return found

    def _computed(self, x: Ref, depth: int) -> _Sum | None:
        if not (node := self._graph.producer(x)):
            return None
        given = node.arguments
        if node.op in ("add", "sub") and _is_small(given["alpha"]) and given["alpha"] == 1:
            left, right = self._sum(given["input"], depth), self._sum(given["other"], depth)
            total = left and right and left.plus(right.times(1 if node.op == "add" else -1))
            return total and total.computed_in(x.dtype)
        if node.op == "to" and x.dtype is int64:
            return self._sum(given["input"], depth)
        if _reshaping(self._graph, x) and x.shape[-1:] == (1,):
            return self._column(x)
        if node.op == "expand" or _reshaping(self._graph, x):
            inner = self._sum(given["input"], depth)
            return inner and _viewed(inner, node)
        return None

    def _column(self, x: Ref) -> _Sum:
        """Positions, from before they were reshaped and offset."""
        source, offset = x, 0
        while node := self._graph.producer(source):
            if node.op in ("add", "sub"):
                inner, other, alpha = (node.arguments[k] for k in ("input", "other", "alpha"))
                if not (_is_small(other) and _is_small(alpha) and inner.dtype is x.dtype):
                    break
                offset += other * alpha * (1 if node.op == "add" else -1)
            elif not _reshaping(self._graph, source):
                break
            source = node.arguments["input"]
        return _Sum(source, x.shape, offset, sign=1)


def _viewed(own: _Sum, node: Node) -> _Sum | None:
    """The sum after an `expand` or a reshape."""
    before, after = node.arguments["input"].shape, node.outputs[0].shape
    if node.op == "expand":
        return own
    if before[-1:] != after[-1:]:
        return None
    if not own.positions or _trimmed(before) == _trimmed(after):
        return replace(own, shape=own.shape[-len(after) :])
    whole = _trimmed(own.shape[:-1]) == _trimmed(before[:-1])
    return replace(own, shape=(*after[:-1], 1)) if whole else None


def _reshaping(graph: Editor, x: Ref) -> Node | None:
    """The node that gives a tensor, if it keeps all elements in their order."""
    node = graph.producer(x, Trait.RESHAPE, "getitem")
    if node and node.op == "getitem":
        parts = [each for each in node.arguments["key"] if each is not None and each is not ...]
        whole = all(isinstance(each, slice) and each == slice(None) for each in parts)
        return node if whole else None
    return node


def _arange_start(graph: Editor, x: Ref | None) -> int | None:
    """The first of the consecutive integers that a tensor holds."""
    if not (node := graph.producer(x, "arange")):
        return None
    start = 0 if node.arguments["end"] is None else node.arguments["start"]
    step = node.arguments["step"]
    return start if _is_small(start) and _is_small(step) and step == 1 else None


def _is_true(graph: Editor, x: Any) -> bool:
    return bool(graph.producer(x, "ones") or (isinstance(x, Ref) and graph.number(x) == 1))


def _is_small(number: Any) -> bool:
    return type(number) is int and abs(number) <= _MAX_CONSTANT


def _trimmed(shape: tuple[Dimension, ...]) -> tuple[Dimension, ...]:
    """Without its leading ones."""
    return _trimmed(shape[1:]) if shape[:1] == (1,) else shape
