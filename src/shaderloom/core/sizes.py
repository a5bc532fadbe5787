"""Symbolic sizes: integer expressions over bounded symbols, and the guards on them.

Operators are written for integers, and run unchanged on sizes inside `tracing`. Arithmetic builds
expressions there. A comparison is answered at one binding of the symbols, and noted as a guard.
What the operator planned holds for every binding that meets its guards.
"""

from __future__ import annotations

import itertools
import math
import operator
import zlib
from collections.abc import Callable, Mapping
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Any, TypeVar
from weakref import WeakValueDictionary

from shaderloom.core import polynomials
from shaderloom.core.errors import ArgumentError
from shaderloom.core.locks import fork_safe_lock
from shaderloom.core.polynomials import Polynomial

_COMPARISONS = {"<": operator.lt, "<=": operator.le, "==": operator.eq, "!=": operator.ne}
# Python's floats, which round each step. A rounding makes an integer of them again.
_REAL: dict[str, Callable[..., Any]] = {
    "real+": operator.add,
    "real*": operator.mul,
    "real/": operator.truediv,
    "real**": math.pow,
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
}
OPERATIONS: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "//": operator.floordiv,
    "%": operator.mod,
    "min": min,
    "max": max,
    "broadcast": lambda a, b: b if a == 1 else a,
    **_COMPARISONS,
    **_REAL,
}
_UNBOUNDED = 2**62


@dataclass(frozen=True)
class Symbol:
    """A size that each call chooses. Without a `max`, memory grows as calls need it."""

    name: str
    min: int
    max: int | None
    example: int
    """A value at which every operator of the graph works."""

    @property
    def size(self) -> Size:
        return _interned("symbol", self)


def _arithmetic(op: str, reflected: bool = False) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        own: Any = self
        if isinstance(other, float):
            if _trace.get() is None:
                raise ArgumentError(
                    f"The size {self} takes integers, not {other}. "
                    "For other arithmetic, make it a tensor with scalar_tensor."
                )
            own = float(self)
        elif not hasattr(type(other), "__index__") or getattr(other, "ndim", None):
            return NotImplemented
        elif type(other) is not Size:
            other = operator.index(other)
        return combine(op, other, own) if reflected else combine(op, own, other)

    return method


def _comparison(op: str, reflected: bool = False) -> Callable[[Size, Any], Any]:
    def method(self: Size, other: Any) -> Any:
        if op in ("==", "!=") and _trace.get() is None:
            return NotImplemented
        if not isinstance(other, Size | int | float):
            return NotImplemented
        return bool(_guard(combine(op, other, self) if reflected else combine(op, self, other)))

    return method


def _specializing(function: Callable[..., Any]) -> Callable[..., Any]:
    def method(self: Size, *others: Any) -> Any:
        if not all(isinstance(other, Size | int | float) for other in others):
            return NotImplemented
        return function(_guard(self), *others)

    return method


class Size:
    """An integer that is known only in a call. `==` compares the expressions, not their values.

    `op` is a key of `OPERATIONS`, or "symbol". Equal expressions are one object.
    """

    __slots__ = ("__weakref__", "high", "low", "op", "operands", "order", "polynomial")

    def __init__(self, op: str, operands: tuple[Any, ...]) -> None:
        self.op, self.operands = op, operands
        self.polynomial: Polynomial = {(self,): 1}
        self.low, self.high = _range(op, operands)
        # The same in every process, so that a saved program's bytes are too.
        parts = [getattr(each, "order", each) for each in operands]
        self.order: tuple[str, int] = (
            (operands[0].name, zlib.crc32(repr(operands).encode()))
            if op == "symbol"
            else ("~", zlib.crc32(repr((op, parts)).encode()))
        )

    __add__, __radd__ = _arithmetic("+"), _arithmetic("+", True)
    __sub__, __rsub__ = _arithmetic("-"), _arithmetic("-", True)
    __mul__, __rmul__ = _arithmetic("*"), _arithmetic("*", True)
    __floordiv__, __rfloordiv__ = _arithmetic("//"), _arithmetic("//", True)
    __mod__, __rmod__ = _arithmetic("%"), _arithmetic("%", True)
    min, max = _arithmetic("min"), _arithmetic("max")

    __eq__, __ne__ = _comparison("=="), _comparison("!=")
    __lt__, __le__ = _comparison("<"), _comparison("<=")
    __gt__, __ge__ = _comparison("<", True), _comparison("<=", True)
    __hash__ = object.__hash__

    # These need the value itself, so the plan then holds for that value alone.
    __index__ = __int__ = _specializing(int)
    __float__, bit_length = _specializing(float), _specializing(int.bit_length)
    __truediv__, __rtruediv__ = _specializing(operator.truediv), _specializing(lambda a, b: b / a)
    __pow__, __rpow__ = _specializing(operator.pow), _specializing(lambda a, b: b**a)

    def __bool__(self) -> bool:
        _require_trace(self)
        return bool(_guard(combine("!=", self, 0)))

    def __neg__(self) -> Any:
        return combine("*", self, -1)

    def __abs__(self) -> Any:
        return combine("max", self, -self)

    def __reduce__(self) -> tuple[Any, ...]:
        return (_interned if self.op == "symbol" else combine), (self.op, *self.operands)

    def __repr__(self) -> str:
        if self.op == "symbol":
            return str(self.operands[0].name)
        if self.op.isalpha():
            return f"{self.op}({', '.join(map(repr, self.operands))})"
        return f"({self.operands[0]} {self.op.removeprefix('real')} {self.operands[1]})"


def symbols_in(*sizes: Any) -> set[Symbol]:
    seen, waiting = set[Size](), list(sizes)
    while waiting:
        if type(size := waiting.pop()) is Size and size not in seen:
            seen.add(size)
            waiting += size.operands
    return {size.operands[0] for size in seen if size.op == "symbol"}


def minimum(*sizes: Any) -> Any:
    """Like `min`, but an expression rather than a guard."""
    return reduce(lambda a, b: combine("min", a, b), sizes)


def maximum(*sizes: Any) -> Any:
    return reduce(lambda a, b: combine("max", a, b), sizes)


def combine(op: str, *operands: Any) -> Any:
    """Apply one of `OPERATIONS` to sizes or numbers. The result is simplified."""
    if Size in map(type, operands):
        return _simplified(op, *operands)
    try:
        return OPERATIONS[op](*operands)
    except ZeroDivisionError:
        raise ArgumentError(f"The size {operands[0]} is divided by zero.") from None
    except (ValueError, OverflowError):
        given = " and ".join(map(str, operands))
        raise ArgumentError(f"'{op.removeprefix('real')}' of {given} has no value.") from None


@lru_cache(maxsize=1 << 16, typed=True)
def _simplified(op: str, *operands: Any) -> Any:
    if op in _REAL or float in map(type, operands):
        return _folded(op, *operands)
    a, b = operands
    p, q = (getattr(each, "polynomial", None) or polynomials.constant(each) for each in operands)
    if op in ("+", "-"):
        return _from_polynomial(polynomials.add(p, q, 1 if op == "+" else -1))
    if op == "*":
        return _from_polynomial(polynomials.multiply(p, q))
    if op in ("//", "%"):
        if not q:
            raise ArgumentError(f"The size {a} is divided by zero.")
        if (exact := polynomials.exact_quotient(p, q)) is not None:
            return _from_polynomial(exact) if op == "//" else 0
        if type(b) is Size or b < 0:
            return _folded(op, a, b)
        whole, rest = map(_from_polynomial, polynomials.split_multiples(p, b))
        if op == "//":
            return whole + _folded(op, rest, b)
        return rest if _bounds(rest)[0] >= 0 and _bounds(rest)[1] < b else _folded(op, rest, b)

    low, high = _bounds(a - b)
    if op in _COMPARISONS:
        signs = {(end > 0) - (end < 0) for end in (low, high)} | ({0} if low < 0 < high else set())
        answers = {_COMPARISONS[op](sign, 0) for sign in signs}
        return answers.pop() if len(answers) == 1 else _folded(op, a, b)
    if op == "broadcast" and min(_bounds(a)[0], _bounds(b)[0]) > 0:
        return combine("max", a, b)
    if op != "broadcast" and (high <= 0 or low >= 0):
        return a if (high <= 0) == (op == "min") else b
    for outer, inner in ((a, b), (b, a)):
        if type(outer) is Size and outer.op == op and any(x is inner for x in outer.operands):
            return outer
    return _folded(op, *sorted(operands, key=lambda each: getattr(each, "order", ("~~", 0))))


def _folded(op: str, *operands: Any) -> Any:
    """The expression, or its value if the bounds leave only one."""
    if Size not in map(type, operands):
        return combine(op, *operands)
    size = _interned(op, *operands)
    return size.low if size.low == size.high else size


def _from_polynomial(polynomial: Polynomial) -> Any:
    """The one tree that stands for a polynomial: positive terms first, and the constant last."""
    total: Any = None
    for atoms, factor in sorted(
        polynomial.items(), key=lambda term: (term[1] < 0, not term[0], polynomials.rank(term[0]))
    ):
        shown = factor if total is None else abs(factor)
        factors = [*atoms, shown] if shown != 1 or not atoms else atoms
        term = reduce(lambda a, b: _interned("*", a, b), factors)
        total = term if total is None else _interned("-" if factor < 0 else "+", total, term)
    if type(total) is Size:
        total.polynomial = polynomial
    return 0 if total is None else total


def _bounds(size: Any) -> tuple[Any, Any]:
    return (size.low, size.high) if type(size) is Size else (size, size)


def _range(op: str, operands: tuple[Any, ...]) -> tuple[Any, Any]:
    """Bounds on an expression's value, from those of its operands."""
    if op == "symbol":
        return operands[0].min, _UNBOUNDED if operands[0].max is None else operands[0].max
    ends = [_bounds(each) for each in operands]
    if op in ("==", "!="):
        apart = ends[0][1] < ends[1][0] or ends[1][1] < ends[0][0]
        return (op == "!=",) * 2 if apart else (0, 1)
    if op == "broadcast":
        return min(ends[0][0], ends[1][0]), max(ends[0][1], ends[1][1])
    divides_by_positive = op in ("%", "//", "real/") and ends[1][0] >= 0
    if op == "%" and divides_by_positive:
        return 0, max(ends[1][1] - 1, 0)
    if op == "//" and divides_by_positive:
        ends[1] = max(ends[1][0], 1), max(ends[1][1], 1)
    elif op in ("%", "//", "real**") or (op == "real/" and ends[1][0] <= 0):
        return -(_UNBOUNDED**2), _UNBOUNDED**2
    # What is left is monotonic in each operand.
    corners = [OPERATIONS[op](*corner) for corner in itertools.product(*ends)]
    return min(corners), max(corners)


_expressions: WeakValueDictionary[tuple[Any, ...], Size] = WeakValueDictionary()
_interning = fork_safe_lock()


def _interned(op: str, *operands: Any) -> Size:
    key = (op, *[(id(each),) if type(each) is Size else each for each in operands])
    with _interning:
        if (size := _expressions.get(key)) is None:
            size = _expressions[key] = Size(op, operands)
    return size


class Evaluator(dict[Size, Any]):
    """The values of sizes at one binding of their symbols. Each is computed once."""

    def __init__(self, binding: Mapping[str, int]) -> None:
        self.binding = dict(binding)

    def __missing__(self, size: Size) -> Any:
        if size.op == "symbol":
            value = self.binding[size.operands[0].name]
        else:
            value = combine(size.op, *[self[x] if type(x) is Size else x for x in size.operands])
        self[size] = value
        return value

    def __call__(self, data: Any) -> Any:
        """The value of a size, or of a tuple or a list of them. Anything else stays as it is."""
        kind = type(data)
        if kind is tuple or kind is list:
            return tuple([self[each] if type(each) is Size else each for each in data])
        return self[data] if kind is Size else data


def evaluate(size: Any, binding: Mapping[str, int]) -> Any:
    return Evaluator(binding)(size)


Result = TypeVar("Result")
Guards = dict[Size, int]
"""The value that each expression had, in the order in which they were asked for."""

_trace: ContextVar[tuple[Evaluator, Guards] | None] = ContextVar("trace", default=None)


def tracing(values: Evaluator | None, call: Callable[[], Result]) -> tuple[Result, Guards]:
    """Answer and gather a call's comparisons of sizes from `values`. None suspends a trace."""
    guards: Guards = {}
    # A context of its own needs no restoring, which Ctrl-C could cut short.
    context = copy_context()
    context.run(_trace.set, None if values is None else (values, guards))
    return context.run(call), guards


def peek(size: Any) -> Any:
    """A size's value in the present trace, with no guard: for a choice that is right either way."""
    return _require_trace(size)[0][size] if type(size) is Size else size


def _guard(size: Any) -> Any:
    if type(size) is not Size:
        return size
    values, guards = _require_trace(size)
    return guards.setdefault(size, values[size])


def _require_trace(size: Size) -> tuple[Evaluator, Guards]:
    if (trace := _trace.get()) is None:
        raise ArgumentError(
            f"{size} has no value while a graph is recorded. "
            "A size takes + - * // %, .min() and .max()."
        )
    return trace
