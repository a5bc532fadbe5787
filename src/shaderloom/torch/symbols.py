"""torch's symbolic numbers as a graph's sizes, and the conditions that they must meet."""

import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import sympy
import torch
from torch.fx import Node

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.core.sizes import Evaluator, Size, combine
from shaderloom.core.specs import MAX_ELEMENTS
from shaderloom.graph.recorder import Graph
from shaderloom.torch.numbers import apply, is_real
from shaderloom.torch.unbacked import LEAST, bounds_and_example

SYMBOLIC = (torch.SymInt, torch.SymFloat, torch.SymBool)
UNKNOWN_SIZE = (
    "Its result is sized by a tensor's values. Only masks, nonzero and item() can give sizes."
)

Condition = Callable[[Callable[[Any], Any]], Any]
"""Computes a truth. It reads each size through its argument, which may give it a value."""

# Python's names for the classes of sympy and torch.
_ROUNDING = {"FloorToInt": "floor", "CeilToInt": "ceil", "TruncToInt": "trunc"}
_ROUNDING |= {"RoundToInt": "round", "floor": "floor", "ceiling": "ceil"}
_FUNCTIONS = {"Add": "add", "Mul": "mul", "Min": "min", "Max": "max", "Abs": "abs", **_ROUNDING}
_FUNCTIONS |= {"FloorDiv": "floordiv", "CleanDiv": "floordiv", "Mod": "mod", "PythonMod": "mod"}
_FUNCTIONS |= {"Pow": "pow", "PowByNatural": "pow", "FloatPow": "pow", "RoundDecimal": "round"}
_FUNCTIONS |= {"IntTrueDiv": "truediv", "FloatTrueDiv": "truediv", "ToFloat": "float"}
_FUNCTIONS |= {"Equality": "eq", "Unequality": "ne", "LessThan": "le", "StrictLessThan": "lt"}
_FUNCTIONS |= {"GreaterThan": "ge", "StrictGreaterThan": "gt", "Identity": "add"}
_FUNCTIONS |= {"And": "min", "Or": "max", "Not": "not_", "TruncToFloat": "trunc"}
# Our operators' names, where they are not Python's.
_OPERATORS = {"Min": "minimum", "Max": "maximum", "IntTrueDiv": "div", "FloatTrueDiv": "div"}
_OPERATORS |= {"And": "logical_and", "Or": "logical_or", "Not": "logical_not"}


class Symbols:
    def __init__(self, graph: Graph, names: Mapping[Any, str], ranges: Mapping[Any, Any]) -> None:
        self.examples = graph._maker.examples
        self.unsaved: dict[str, Condition] = {}
        """The conditions that no size expression can state, by their text."""
        self._graph, self._names, self._ranges = graph, names, ranges
        self._sizes: dict[Any, Size] = {}
        self._required: set[Any] = set()
        self._steps: dict[Node, Any] = {}
        self._rounded: dict[Any, Any] = {}
        self._reals: dict[Any, Any] = {}
        """The 0-dim tensor of each float that `item` gave."""
        self.asserted: list[Any] = []
        """What the graph will assert, which the examples of sizes that are read must meet."""

    def declare(self, number: Any) -> Any:
        """The size of an input."""
        if not isinstance(number, torch.SymInt):
            return int(number)
        shapes, expression = number.node.shape_env, number.node.expr
        hints = getattr(shapes, "backed_var_to_val", None) or shapes.var_to_val
        for symbol in sorted(expression.free_symbols - self._sizes.keys(), key=str):
            least, most = _bounds(self._ranges.get(symbol) or shapes.var_to_range[symbol])
            hint = hints.get(symbol)
            if most is not None and most < 0:
                raise UnsupportedError(
                    f"'{self._names[symbol]}' is a negative integer, which cannot be dynamic."
                )
            if expression != symbol and expression in self._ranges and is_linear(expression):
                # Of a derived Dim, torch keeps the lower bound and the example on the whole size.
                slope, offset = expression.coeff(symbol), expression.subs(symbol, 0)
                lower = max(self._ranges[expression].lower, 0)
                least = min(least, max(-int((offset - lower) // slope), 0))
                hint = (hints[expression] - offset) // slope if expression in hints else hint
            example = None if hint is None else max(int(hint), least)
            self._sizes[symbol] = self._graph.symbol(self._names[symbol], least, most, example)
        return self._number(expression)

    def read(self, number: Any, tensor: Any) -> Any:
        """The `value` of a number that a 0-dim tensor holds. A float stays on the device."""
        expression = _expression(number)
        if tensor.dtype.is_floating_point:
            self._reals[expression] = tensor.to("float32")
            return self._reals[expression]
        # torch has a truth as u == 1.
        unread = expression.free_symbols - self._sizes.keys()
        whole = unread.pop() if unread and isinstance(number, torch.SymBool) else expression
        least, most, example = self.expected(whole, number)
        self._equate(whole, self._graph.read_size(tensor, least, most, example))
        return self.value(number)

    def expected(self, expression: Any, number: Any) -> tuple[int, int | None, int]:
        """The bounds of a size that is about to be read, and an example."""
        if self._settled(expression):
            return LEAST, None, int(self.examples(self._number(expression)))
        ranges = number.node.shape_env.var_to_range
        known = {symbol: self.examples(size) for symbol, size in self._sizes.items()}
        values = self._ranges.get(expression) or ranges.get(expression)
        return bounds_and_example(expression, values, self.asserted, known)

    def bind(self, fake: Any, result: Any, has_read: bool) -> None:
        """Learn torch's names for the sizes of a result. If it has read sizes, check the others."""
        for theirs, ours in zip(fake.shape, result.shape, strict=True):
            if has_read or not self.knows(theirs):
                self._equate(_expression(theirs), ours)

    def knows(self, number: Any) -> bool:
        """Whether it follows from the inputs' sizes, and from what has been read from tensors."""
        if not isinstance(number, SYMBOLIC):
            return True
        return all(x in self._sizes or x in self._reals for x in number.node.expr.free_symbols)

    def value(self, number: Any) -> Any:
        """A Python number or a size; or else, for a real number or a truth, a 0-dim tensor."""
        if not isinstance(number, SYMBOLIC):
            return number
        expression = number.node.expr
        if isinstance(number, torch.SymInt):
            return self._number(expression)
        if not expression.free_symbols:
            return number.node.pytype(expression)
        tensor = self._tensor(expression)
        return tensor.to("bool") if isinstance(number, torch.SymBool) else tensor

    def result(self, node: Node) -> Any:
        """The `value` of a call that computes a number.

        Real arithmetic is followed call by call, since torch's expression reorders it: there
        n * 0.7 * 10 is 7.0 * n, which rounds otherwise.
        """
        fake = node.meta["val"]
        given = [x.meta.get("val") if isinstance(x, Node) else x for x in node.args]
        stepped = any(each in self._steps for each in node.all_input_nodes)
        is_scalar = all(isinstance(x, (*SYMBOLIC, int, float)) and self.knows(x) for x in given)
        if not is_scalar or not (stepped or isinstance(fake, torch.SymFloat)):
            return self.value(fake)
        try:
            operands = map(self._operand, node.args, given)
            number = self._steps[node] = apply(getattr(node.target, "__name__", ""), *operands)
        except UnsupportedError:
            return self.value(fake)
        if isinstance(fake, torch.SymInt):
            if type(fake.node.expr).__name__ in _ROUNDING:
                # The shapes that are made of it must agree with it.
                self._rounded[fake.node.expr] = number
            return number
        if not isinstance(number, Size):
            return number
        tensor = ops.scalar_tensor(number)
        return tensor.to("bool") if isinstance(fake, torch.SymBool) else tensor

    def require(self, text: str, condition: Condition) -> None:
        """Make the program refuse the sizes at which a condition is false."""
        try:
            is_met = condition(self.examples)
        except UnsupportedError:
            is_met = False
        if not is_met:
            raise UnsupportedError(f"The model was traced for {text}, which cannot be checked.")
        reads = self._graph._reader.tensors
        try:
            self._graph._require(condition(lambda size: size))
        except UnsupportedError:
            try:
                condition(
                    Evaluator({k: x for k, x in self.examples.binding.items() if k not in reads})
                )
            except KeyError:
                raise UnsupportedError(
                    f"{text} cannot be checked of a size that is read."
                ) from None
            self.unsaved[text] = condition

    def require_expressions(self, expressions: Iterable[Any]) -> None:
        """`require` those of torch's conditions that are about sizes."""
        for whole in expressions:
            if whole not in self._required and whole.free_symbols and self._settled(whole):
                self._required.add(whole)
                for each in sympy.And.make_args(whole):
                    self.require(self._spelled(each), partial(self._number, each))

    def _equate(self, expression: Any, size: Any) -> None:
        unread = expression.free_symbols - self._sizes.keys()
        if not unread:
            self._graph._require(combine("==", self._number(expression), size))
        elif len(unread) == 1 and expression.is_polynomial(symbol := unread.pop()):
            # It may be a multiple, as when whole rows are selected.
            slope, offset = expression.coeff(symbol), expression.subs(symbol, 0)
            if slope.is_Integer and slope and sympy.degree(expression, symbol) == 1:
                self._sizes[symbol] = (size - self._number(offset)) // int(slope)
                self._equate(expression, size)

    def _settled(self, expression: Any) -> bool:
        return bool(expression.free_symbols <= self._sizes.keys())

    def _spelled(self, expression: Any) -> str:
        names = {str(symbol): str(size) for symbol, size in self._sizes.items()}
        return re.sub(r"\w+", lambda word: names.get(word[0], word[0]), str(expression))

    def _operand(self, argument: Any, fake: Any) -> Any:
        if argument in self._steps:
            return self._steps[argument]
        return self._number(fake.node.expr) if isinstance(fake, SYMBOLIC) else fake

    def _number(self, expression: Any, read: Callable[[Any], Any] = lambda size: size) -> Any:
        if expression.is_Number:
            return int(expression) if expression.is_Integer else float(expression)
        if expression in (sympy.true, sympy.false):
            return bool(expression)
        if expression in self._sizes:
            return read(self._sizes[expression])
        if expression in self._rounded:
            return read(self._rounded[expression])
        kind = type(expression).__name__
        if kind in _ROUNDING and expression.args[0] in self._reals:
            whole = getattr(ops, _ROUNDING[kind])(self._reals[expression.args[0]]).to("int64")
            self._rounded[expression] = self._graph.read_size(whole, LEAST, None, 2)
            return read(self._rounded[expression])
        if kind == "Piecewise" and len(expression.args) == 2:
            yes, truth, no, _ = (self._number(x, read) for pair in expression.args for x in pair)
            return no + truth * (yes - no)
        if expression.is_Symbol:
            raise UnsupportedError(UNKNOWN_SIZE)
        operands = [self._number(each, read) for each in expression.args]
        if kind == "FloatPow" and not any(map(is_real, operands)):
            operands[0] = apply("mul", operands[0], 1.0)
        return apply(_FUNCTIONS.get(kind, kind), *operands)

    def _tensor(self, expression: Any) -> Any:
        """What no size can express, such as a logarithm, is computed on the device."""
        if expression in self._reals:
            return self._reals[expression]
        with suppress(UnsupportedError):
            return ops.scalar_tensor(self._number(expression))
        kind = type(expression).__name__
        name = _OPERATORS.get(kind) or _FUNCTIONS.get(kind, kind.removeprefix("OpaqueUnaryFn_"))
        if kind == "ToFloat" or expression.is_integer or not hasattr(ops, name):
            spelled = self._spelled(expression)
            raise UnsupportedError(f"The number {spelled} cannot be computed on the device.")
        op, parts = getattr(ops, name), [self._tensor(each) for each in expression.args]
        if expression.is_Relational and expression.rhs.is_Float and expression.lhs in self._reals:
            # Python compares with the double. Near it, the float32 difference is exact.
            head = torch.tensor(float(expression.rhs), dtype=torch.float32).nan_to_num().item()
            parts = [parts[0] - head, float(expression.rhs) - head]
        return op(*parts) if len(parts) == 1 else reduce(op, parts)


def _expression(number: Any) -> Any:
    return number.node.expr if isinstance(number, SYMBOLIC) else sympy.sympify(number)


def is_linear(size: Any) -> bool:
    """Whether it is a * symbol + b, as a derived `Dim` is."""
    return len(size.free_symbols) == 1 and size.is_polynomial() and size.as_poly().degree() == 1


def symbol_names(inputs: Mapping[str, Any]) -> dict[Any, str]:
    """Name the symbols of these fake inputs: as their `Dim`, or else by where they first appear."""
    names = dim_names(inputs)
    for place, number in sorted(
        _dynamic_sizes(inputs), key=lambda pair: not pair[1].expr.is_Symbol
    ):
        for symbol in sorted(number.expr.free_symbols - names.keys(), key=str):
            # torch calls d the root of 2 * d + 1.
            name = place if number.expr.is_Symbol else f"{place}_root"
            while name in names.values():
                name += "_"
            names[symbol] = name
    return names


def dim_names(inputs: Mapping[str, Any]) -> dict[Any, str]:
    """What torch still knows of the users' names. Its own files do not keep them."""
    if not (numbers := _dynamic_sizes(inputs)):
        return {}
    shapes = numbers[0][1].shape_env
    written, names = shapes.source_name_to_debug_name, dict[Any, str]()
    words = set(re.findall(r"[^\W\d]\w*", " ".join(written.values())))
    for symbol, sources in shapes.var_to_sources.items():
        for source in sources:
            # A root that is no input's size is a source of its own.
            name = written.get(source.name, source.name)
            if name in words and name not in names.values():
                names.setdefault(shapes.replace(symbol), name)
    return names


def _dynamic_sizes(inputs: Mapping[str, Any]) -> list[tuple[str, Any]]:
    places: list[tuple[str, Any]] = []
    for name, fake in inputs.items():
        shape = fake.shape if isinstance(fake, torch.Tensor) else ()
        places += [(name, fake), *((f"{name}_dim{axis}", n) for axis, n in enumerate(shape))]
    return [(place, each.node) for place, each in places if isinstance(each, torch.SymInt)]


def _bounds(values: Any) -> tuple[int, int | None]:
    least = int(max(values.lower, 0))
    if values.upper < MAX_ELEMENTS:
        return least, int(values.upper)
    # torch traces a size without bounds as 2 or more, and runs it at 0 and 1 too.
    return 0 if least == 2 else least, None
