"""Symbolic sizes, a program's checks and its choices, as formulas of the C runtime."""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shaderloom.core.descriptions import IDENTITY, SHAPE, Description, Op
from shaderloom.core.errors import UnsupportedError
from shaderloom.core.sizes import Size, Symbol, symbols_in
from shaderloom.graph.boundary import Boundary
from shaderloom.graph.calls import Alternative
from shaderloom.graph.exporting import bindings
from shaderloom.graph.ir import IR, Ref, named_leaves, symbol_names

_MAX_POWERS = 1 << 16
_BINARY = {
    **{prefix + "+": Op.ADD for prefix in ("", "real")},
    **{prefix + "*": Op.MULTIPLY for prefix in ("", "real")},
    "-": Op.SUBTRACT,
    "real/": Op.DIVIDE,
    "//": Op.FLOOR_DIVIDE,
    "%": Op.MODULO,
    "min": Op.MIN,
    "max": Op.MAX,
    "<": Op.LESS,
    "==": Op.EQUAL,
}


class Formulas(dict[Size, Any]):
    """Each input is a parameter, whose sizes settle the symbols as `Boundary.binding` does."""

    def __init__(self, out: Description, ir: IR, boundary: Boundary, reads: Sequence[str]) -> None:
        """`reads` are the symbols that come from tensors, in the order in which they do."""
        self._out, self._ir, self._boundary = out, ir, boundary
        self._symbols: dict[str, Any] = {each.name: each.example for each in ir.symbols}
        self._reads, parameter = reads, len(ir.inputs) + len(named_leaves(ir.outputs))
        self._symbols |= {name: out.argument(parameter, n) for n, name in enumerate(reads)}
        self.count_read = out.count(parameter) if reads else 0
        self._given = [
            out.argument(number, place)
            for number, (_, value, _) in enumerate(ir.inputs)
            for place in (
                range(SHAPE, SHAPE + value.ndim) if isinstance(value, Ref) else [IDENTITY]
            )
        ]
        for name, index in boundary.solutions:
            size = boundary.sizes[index][1]
            at_0, at_1 = (self._with(name, value, size) for value in (0, 1))
            step = out.select(at_1 - at_0, at_1 - at_0, 1)
            self._symbols[name] = (self._given[index] - at_0) // step

    def __call__(self, data: Any) -> Any:
        if isinstance(data, tuple | list):
            return tuple(map(self, data))
        return self[data] if type(data) is Size else data

    def __missing__(self, size: Size) -> Any:
        if size.op == "symbol":
            value = self._symbols[size.operands[0].name]
        elif size.op == "real**":
            value = self._power(size)
        else:
            value = self._applied(size.op, *self(size.operands))
        self[size] = value
        return value

    def checks(self, count_read: int) -> Iterator[Any]:
        """Of a call's sizes, once so many have been read: 1, or else a failure."""
        out, boundary = self._out, self._boundary
        for name, index in boundary.solutions:
            symbol, value = boundary.symbols[name], self._symbols[name]
            lead = boundary.sizes[index][0], " is ", self._given[index], f", but {name} = ", value
            bounds = f" is outside its bounds, {symbol.min} to {symbol.max}."
            yield out.require(out.all([value >= symbol.min, value <= symbol.max]), *lead, bounds)
        for (place, size), given in zip(boundary.sizes, self._given, strict=True):
            rule = f"{place} must be {f'{size} = ' * isinstance(size, Size)}", self(size)
            yield out.require(out.equal(given, self(size)), *rule, ", and is ", given, ".")
        for name in self._reads[:count_read]:
            symbol, value = boundary.symbols[name], self._symbols[name]
            bounds = f" is outside its bounds, {symbol.min} to {symbol.max}."
            is_within = out.all([value >= symbol.min, value <= symbol.max])
            yield out.require(is_within, f"The size {name} = ", value, bounds)
        unread = set(self._reads[count_read:])
        for guard in (each for each in self._ir.guards if unread.isdisjoint(symbol_names(each))):
            traced = f"The model was traced for {_bare(guard)}, and got "
            yield out.require(self(guard), traced, *self._shown(symbols_in(guard)), ".")

    def choice(self, branch: Any, numbers: Mapping[Alternative, Any], otherwise: Any) -> Any:
        """A call's decision tree, with `numbers` for its leaves."""
        if type(branch) is not tuple:
            return numbers.get(branch, otherwise)
        (guard, children), found = branch, otherwise
        for value, child in children.items():
            if (chosen := self.choice(child, numbers, otherwise)) is not otherwise:
                found = self._out.select(self._out.equal(self[guard], value), chosen, found)
        return found

    def refusal(
        self, refusals: Mapping[tuple[tuple[Size, Any], ...], str], symbols: Collection[Symbol]
    ) -> Any:
        """Why there is no plan for a call's values of these symbols."""
        out, shown = self._out, self._shown(symbols)
        tried = f"since it tried only {bindings.MAX_TRIED:,} combinations of sizes"
        advice = "Export with narrower bounds."
        found = out.fail("The export did not foresee ", *shown, f", {tried}. {advice}")
        for answers, message in reversed(list(refusals.items())):
            applies = out.all(out.equal(self[size], value) for size, value in answers)
            failure = out.fail("The program does not work at ", *shown, f". {message}")
            found = out.select(applies, failure, found)
        return found

    def _with(self, name: str, value: int, size: Size) -> Any:
        """A size at one value of a symbol that is not settled yet."""
        self._symbols[name] = value
        found = self[size]
        self.clear()
        return found

    def _shown(self, symbols: Collection[Any]) -> list[Any]:
        names = sorted(each.name for each in symbols)
        return [part for x in names for part in (", ", f"{x} = ", self._symbols[x])][1:]

    def _applied(self, op: str, a: Any, b: Any = None) -> Any:
        out = self._out
        match op:
            case "broadcast":
                return out.select(out.equal(a, 1), b, a)
            case "<=":
                return a <= b
            case "!=":
                return 1 - out.equal(a, b)
            case "floor":
                return out.apply(Op.FLOOR, a)
            case "ceil":
                return 0 - out.apply(Op.FLOOR, 0 - a)
            case "trunc":
                return out.select(a < 0, self._applied("ceil", a), self._applied("floor", a))
            case "round":
                below = out.apply(Op.FLOOR, a)
                return below + out.select(out.equal(a - below, 0.5), below % 2, a - below > 0.5)
        return out.apply(_BINARY[op], a, b)

    def _power(self, size: Size) -> Any:
        """A table, since the runtime has no libm, and another's pow may round another way."""
        out = self._out
        symbols = [self._boundary.symbols[name] for name in sorted(symbol_names(size))]
        if bindings.count_of(symbols) > _MAX_POWERS:
            raise UnsupportedError(
                f"The power {size} has over {_MAX_POWERS} values. Narrow the bounds."
            )
        (batch,), found = bindings.every_binding(symbols), out.fail(f"{size} has no value.")
        for row in np.flatnonzero(np.isfinite(batch[size])):
            is_row = out.all(out.equal(self._symbols[k], v) for k, v in batch.at(int(row)).items())
            found = out.select(is_row, float(batch[size][row]), found)
        return found


def _bare(size: Any) -> str:
    return re.sub(r"^\((.*)\)$", r"\1", repr(size))
