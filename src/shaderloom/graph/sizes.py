"""Symbolic sizes: integer expressions over bounded symbols, as plain data."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

from shaderloom.core.errors import ArgumentError

ARITHMETIC: dict[str, Callable[[int, int], int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
}
_IDENTITY = {"+": 0, "-": 0, "*": 1, "//": 1}


@dataclass(frozen=True)
class Symbol:
    """A size that each call chooses. Without a `max`, memory grows as calls need it."""

    name: str
    min: int
    max: int | None
    example: int
    """A value at which every operator of the graph works."""


def _method(op: str, reflected: bool = False) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        if isinstance(other, float):
            raise ArgumentError(
                f"The size {self} takes integers, not {other}. "
                "For other arithmetic, make it a tensor with scalar_tensor."
            )
        if not isinstance(other, Size) and not hasattr(type(other), "__index__"):
            return NotImplemented
        other = other if isinstance(other, Size) else operator.index(other)
        return combine(op, other, self) if reflected else combine(op, self, other)

    return method


@dataclass(frozen=True, repr=False)
class Size:
    """An integer that is known only in a call. `==` compares the expressions, not their values.

    `op` is a key of `ARITHMETIC` with two operands, "symbol" with a name, or "dim" with a tensor's
    reference and an axis.
    """

    op: str
    operands: tuple[Any, ...]

    __add__, __radd__ = _method("+"), _method("+", True)
    __sub__, __rsub__ = _method("-"), _method("-", True)
    __mul__, __rmul__ = _method("*"), _method("*", True)
    __floordiv__, __rfloordiv__ = _method("//"), _method("//", True)
    __mod__, __rmod__ = _method("%"), _method("%", True)
    min, max = _method("min"), _method("max")

    def __neg__(self) -> Size | int:
        return combine("*", self, -1)

    def _unknown(self, *_: object) -> NoReturn:
        raise ArgumentError(
            f"The size {self} has no value while a graph is recorded. "
            "It takes + - * // %, .min() and .max()."
        )

    __bool__ = __int__ = __float__ = __lt__ = __le__ = __gt__ = __ge__ = _unknown

    def leaves(self) -> Iterator[Size]:
        if self.op not in ARITHMETIC:
            yield self
            return
        for each in self.operands:
            if isinstance(each, Size):
                yield from each.leaves()

    def __repr__(self) -> str:
        if self.op == "symbol":
            return str(self.operands[0])
        a, b = self.operands
        if self.op == "dim":
            return f"{a}.shape[{b}]"
        return f"{self.op}({a}, {b})" if self.op in ("min", "max") else f"({a} {self.op} {b})"


def combine(op: str, a: Size | int, b: Size | int) -> Size | int:
    """Apply one of `ARITHMETIC` to sizes or integers."""
    if op in ("//", "%") and b == 0:
        raise ArgumentError(f"The size {a} is divided by zero.")
    if isinstance(a, int) and isinstance(b, int):
        return ARITHMETIC[op](a, b)
    if isinstance(a, int) and op in ("+", "*"):
        a, b = b, a
    return a if b == _IDENTITY.get(op) else Size(op, (a, b))


def evaluate(
    size: Size | int, binding: Mapping[str, int], tensors: Mapping[Any, Any] | None = None
) -> int:
    """The value of a size. `tensors` has, by reference, the tensors that a "dim" may name."""
    if not isinstance(size, Size):
        return size
    if size.op == "symbol":
        return binding[size.operands[0]]
    a, b = size.operands
    if size.op == "dim":
        return int((tensors or {})[a].shape[b])
    value = combine(size.op, evaluate(a, binding, tensors), evaluate(b, binding, tensors))
    assert isinstance(value, int)
    return value
