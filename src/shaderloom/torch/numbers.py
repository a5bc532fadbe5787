"""Python's arithmetic on numbers that may be sizes. Floats round at each step, as in Python."""

import builtins
import math
import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.sizes import Size, combine, maximum, minimum


def is_real(number: Any) -> bool:
    if not isinstance(number, Size):
        return isinstance(number, float)
    picks_real = number.op in ("min", "max") and any(map(is_real, number.operands))
    return picks_real or number.op.startswith("real")


def _chained(op: str, *operands: Any) -> Any:
    def step(a: Any, b: Any) -> Any:
        return combine(f"real{op}" if is_real(a) or is_real(b) else op, a, b)

    return reduce(step, operands)


def _rounded(op: str, number: Any) -> Any:
    return combine(op, number) if is_real(number) else number


def _of_integers(op: str, a: Any, b: Any) -> Any:
    return NotImplemented if is_real(a) or is_real(b) else combine(op, a, b)


def _power(base: Any, exponent: Any) -> Any:
    if is_real(base) or is_real(exponent):
        return combine("real**", base, exponent)
    if isinstance(exponent, Size):
        # A float holds every power that is small enough to be a size.
        return combine("round", combine("real**", base, exponent))
    return math.prod([base] * exponent) if exponent >= 0 else combine("real**", base, exponent)


def _negated(number: Any) -> Any:
    return _chained("*", number, -1)


# By the names of Python's functions. A truth is 0 or 1.
_SYMBOLIC: dict[str, Callable[..., Any]] = {
    "add": partial(_chained, "+"),
    "sub": lambda a, b: _chained("+", a, _negated(b)),
    "mul": partial(_chained, "*"),
    "truediv": partial(combine, "real/"),
    "floordiv": partial(_of_integers, "//"),
    "mod": partial(_of_integers, "%"),
    "pow": _power,
    "sqrt": lambda a: _power(a, 0.5),
    "neg": _negated,
    "abs": lambda a: maximum(a, _negated(a)),
    "float": lambda a: a,
    "min": minimum,
    "max": maximum,
    "floor": partial(_rounded, "floor"),
    "ceil": partial(_rounded, "ceil"),
    "trunc": partial(_rounded, "trunc"),
    "int": partial(_rounded, "trunc"),
    "round": lambda a, *digits: NotImplemented if digits else _rounded("round", a),
    "eq": partial(combine, "=="),
    "ne": partial(combine, "!="),
    "lt": partial(combine, "<"),
    "le": partial(combine, "<="),
    "gt": lambda a, b: combine("<", b, a),
    "ge": lambda a, b: combine("<=", b, a),
    "not_": lambda a: combine("==", a, 0),
}
_TRANSCENDENTAL = ("log2", "log", "exp", "sin", "cos", "tan", "sinh", "cosh", "tanh")
_CONCRETE: dict[str, Callable[..., Any]] = {
    **{name: getattr(math, name) for name in (*_TRANSCENDENTAL, "asin", "acos", "atan")},
    **{name: getattr(builtins, name) for name in ("float", "round")},
    **{name: getattr(operator, name) for name in ("floordiv", "mod", "lshift", "rshift")},
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
}


def apply(function: str, *operands: Any) -> Any:
    """Call a function, by Python's or torch's name. Some take plain numbers, but no sizes."""
    name = function.removeprefix("_").removeprefix("sym_").removeprefix("BitwiseFn_")
    name = name.removeprefix("OpaqueUnaryFn_")
    if name in _CONCRETE and Size not in map(type, operands):
        try:
            return _CONCRETE[name](*operands)
        except (ValueError, ArithmeticError):
            raise ArgumentError(f"{name}({', '.join(map(str, operands))}) has no value.") from None
    result = _SYMBOLIC[name](*operands) if name in _SYMBOLIC else NotImplemented
    if result is NotImplemented:
        raise UnsupportedError(f"A size cannot be {name}({', '.join(map(str, operands))}).")
    return result
