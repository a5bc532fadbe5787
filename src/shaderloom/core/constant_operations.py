"""The integer and boolean operations that SPIR-V allows on specialization constants."""

import operator
from collections.abc import Callable
from typing import Any


def _quotient(a: int, b: int) -> int:
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


# By opcode: the operation, and how it reads its operands ("int", "uint", or as they come).
OPERATIONS: dict[int | str, tuple[Callable[..., Any], str]] = {
    113: (int, "uint"),
    114: (int, "int"),
    126: (operator.neg, ""),
    128: (operator.add, ""),
    130: (operator.sub, ""),
    132: (operator.mul, ""),
    134: (operator.floordiv, "uint"),
    135: (_quotient, "int"),
    137: (operator.mod, "uint"),
    138: (lambda a, b: a - b * _quotient(a, b), "int"),
    139: (operator.mod, "int"),
    164: (operator.eq, ""),
    165: (operator.ne, ""),
    166: (operator.or_, ""),
    167: (operator.and_, ""),
    168: (operator.not_, ""),
    169: (lambda condition, a, b: a if condition else b, ""),
    170: (operator.eq, "uint"),
    171: (operator.ne, "uint"),
    172: (operator.gt, "uint"),
    173: (operator.gt, "int"),
    174: (operator.ge, "uint"),
    175: (operator.ge, "int"),
    176: (operator.lt, "uint"),
    177: (operator.lt, "int"),
    178: (operator.le, "uint"),
    179: (operator.le, "int"),
    194: (lambda a, b: a >> (b & 63), "uint"),
    195: (lambda a, b: a >> (b & 63), "int"),
    196: (lambda a, b: a << (b & 63), ""),
    197: (operator.or_, ""),
    198: (operator.xor, ""),
    199: (operator.and_, ""),
    200: (operator.invert, ""),
}


def wrapped(value: int, scalar: str) -> int:
    if scalar == "bool":
        return int(bool(value))
    bits = int(scalar.rpartition("t")[2])
    value &= (1 << bits) - 1
    return value - (1 << bits) if scalar.startswith("int") and value >> (bits - 1) else value
