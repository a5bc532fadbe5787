"""torch's symbolic numbers as a graph's sizes, and the conditions that they must meet."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

import sympy
import torch

from shaderloom import ops
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.sizes import Size, combine
from shaderloom.core.specs import MAX_ELEMENTS
from shaderloom.graph.recorder import Graph

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)

# By the names of sympy's and torch's classes.
_INTEGER = {"Add": "+", "Mul": "*", "Min": "min", "Max": "max"}
_INTEGER |= {"FloorDiv": "//", "CleanDiv": "//", "Mod": "%", "PythonMod": "%"}
_REAL = {"Add": "add", "Mul": "mul", "Min": "minimum", "Max": "maximum"}
_REAL |= {"Pow": "pow", "FloatPow": "pow", "IntTrueDiv": "div", "FloatTrueDiv": "div"}
_REAL |= {"Equality": "eq", "Unequality": "ne", "LessThan": "le", "StrictLessThan": "lt"}
_REAL |= {"GreaterThan": "ge", "StrictGreaterThan": "gt", "Not": "logical_not"}
_REAL |= {"And": "logical_and", "Or": "logical_or"}
_ROUNDING: dict[str, Callable[[Any, Any], Any]] = {
    "FloorToInt": operator.floordiv,
    "CeilToInt": lambda a, b: (a + b - 1) // b,
    "TruncToInt": lambda a, b: combine("max", a, 0) // b - combine("max", -a, 0) // b,
}


class Symbols:
    def __init__(self, graph: Graph, ranges: Mapping[Any, Any]) -> None:
        self._graph, self._ranges = graph, ranges
        self._sizes: dict[Any, Size] = {}
        self._conditions: list[Any] = []

    def declare(self, number: Any, name: str) -> Any:
        """The size of an input. A new symbol takes the name of its `Dim`, or else `name`."""
        if not isinstance(number, torch.SymInt):
            return int(number)
        shapes = number.node.shape_env
        for symbol in sorted(number.node.expr.free_symbols - self._sizes.keys(), key=str):
            least, most = _bounds(self._ranges.get(symbol) or shapes.var_to_range[symbol])
            hints = getattr(shapes, "backed_var_to_val", None) or shapes.var_to_val
            example = max(int(hints[symbol]), least) if symbol in hints else None
            own = _dim_name(shapes, symbol) or name
            own = f"{own}_{symbol}" if own in map(str, self._sizes.values()) else own
            self._sizes[symbol] = self._graph.symbol(own, least, most, example)
        return self._integer(number.node.expr)

    def knows(self, number: Any) -> bool:
        """Whether the inputs' sizes settle it, as opposed to the values in a tensor."""
        return not isinstance(number, SYMBOLIC) or self._settled(number.node.expr)

    def value(self, number: Any) -> Any:
        """A Python number or a size; or else, for a real number or a truth, a 0-dim tensor."""
        if not isinstance(number, SYMBOLIC):
            return number
        expression = number.node.expr
        if isinstance(number, torch.SymInt):
            return self._integer(expression)
        if not expression.free_symbols:
            return number.node.pytype(expression)
        return self._real(expression)

    def require(self, condition: Any) -> None:
        if condition.free_symbols and self._settled(condition):
            self._conditions.append(condition)

    def checker(self) -> Callable[[Mapping[str, int]], None]:
        """Return what refuses sizes for which the model was not traced."""
        names = {symbol: sympy.Symbol(str(size)) for symbol, size in self._sizes.items()}
        conditions = list(dict.fromkeys(self._conditions))

        def check(binding: Mapping[str, int]) -> None:
            values = {symbol: sympy.Integer(binding[name.name]) for symbol, name in names.items()}
            for condition in conditions:
                if not condition.xreplace(values):
                    used = sorted(condition.free_symbols, key=str)
                    given = ", ".join(f"{names[each]} = {values[each]}" for each in used)
                    rule = str(condition)
                    for each in reversed(used):
                        rule = rule.replace(str(each), names[each].name)
                    raise ArgumentError(f"The model was traced for {rule}, and got {given}.")

        return check

    def _settled(self, expression: Any) -> bool:
        return bool(expression.free_symbols <= self._sizes.keys())

    def _integer(self, expression: Any) -> Any:
        if expression.is_Integer:
            return int(expression)
        if expression in self._sizes:
            return self._sizes[expression]
        kind, parts = type(expression).__name__, expression.args
        if kind in _INTEGER:
            return reduce(lambda a, b: combine(_INTEGER[kind], a, b), map(self._integer, parts))
        if kind in ("Pow", "PowByNatural") and parts[1].is_Integer and parts[1] > 0:
            return reduce(operator.mul, [self._integer(parts[0])] * int(parts[1]))
        if kind == "Identity":
            return self._integer(parts[0])
        if kind in _ROUNDING:
            return _ROUNDING[kind](*self._fraction(parts[0]))
        raise UnsupportedError(f"The size {expression} is beyond integer arithmetic.")

    def _fraction(self, expression: Any) -> tuple[Any, Any]:
        kind, parts = type(expression).__name__, expression.args
        if expression.is_Number:
            return float(expression).as_integer_ratio()
        if kind == "ToFloat":
            return self._integer(parts[0]), 1
        if kind in ("Mul", "IntTrueDiv", "FloatTrueDiv") and len(parts) == 2:
            (a, b), (c, d) = map(self._fraction, parts)
            return (a * c, b * d) if kind == "Mul" else (a * d, b * c)
        return self._integer(expression), 1

    def _real(self, expression: Any) -> Any:
        kind = type(expression).__name__
        if expression.is_Number:
            return ops.scalar_tensor(float(expression))
        if expression.is_integer:
            return ops.scalar_tensor(self._integer(expression))
        parts = [self._real(each) for each in expression.args]
        if kind == "ToFloat":
            return parts[0]
        name = _REAL.get(kind, kind.removeprefix("OpaqueUnaryFn_"))
        if not hasattr(ops, name):
            raise UnsupportedError(f"The number {expression} cannot be computed on the device.")
        op = getattr(ops, name)
        return op(*parts) if len(parts) == 1 else reduce(op, parts)


def _bounds(values: Any) -> tuple[int, int | None]:
    least = int(max(values.lower, 0))
    if values.upper < MAX_ELEMENTS:
        return least, int(values.upper)
    # torch traces a size without bounds as 2 or more, and runs it at 0 and 1 too.
    return 0 if least == 2 else least, None


def _dim_name(shapes: Any, symbol: Any) -> str | None:
    for source in shapes.var_to_sources.get(symbol, ()):
        name = shapes.source_name_to_debug_name.get(source.name)
        if name and name.isidentifier():
            return str(name)
    return None
