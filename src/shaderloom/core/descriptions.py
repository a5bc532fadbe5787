"""Descriptions: all that the C runtime knows of a program on one profile, or of a kernel family.

One is little-endian 32-bit words: the number of rows of each of `TABLES`, and then those tables.
c_runtime/sl_description.h gives the fields of each row. Whatever depends on a call or a device is a
formula, and so are choices and refusals. The runtime evaluates all formulas, in order.
"""

from __future__ import annotations

import enum
import functools
import itertools
import operator
import struct
from collections.abc import Callable, Iterable
from typing import Any

from shaderloom.core.errors import UnsupportedError
from shaderloom.core.facts import Question, capability

VERSION = 1
TABLES = (
    *("text", "formula", "item", "word", "kernel", "binding", "field", "dispatch", "use"),
    *("plan", "step", "schedule", "slot", "port", "root"),
)
FIRST_WORD = 0x4C1F_3A9D_52E8_0000
"""A text is this plus its row among the words. It is far from any number that a kernel is given."""
RANK, DTYPE, PHYSICAL, STORAGE, SHAPE = range(5)
IDENTITY = SHAPE + 8
"""Where the values of a tensor are. A program's integer input has itself for its identity."""

Row = tuple[int, ...]
Span = tuple[int, int]
"""The first of some rows, and their number."""


class Op(enum.IntEnum):
    """A formula is one of these and three words, which are mostly earlier formulas."""

    INTEGER = 0
    REAL = 1
    DEVICE = 2
    COUNT = 3
    ARGUMENT = 4
    FAIL = 5
    UNSUPPORTED = 6
    HAS_VALUE = 7
    SELECT = 8
    FLOOR = 9
    POWER_OF_TWO = 10
    NEXT_POWER_OF_TWO = 11
    ADD = 12
    SUBTRACT = 13
    MULTIPLY = 14
    DIVIDE = 15
    MIN = 16
    MAX = 17
    LESS = 18
    EQUAL = 19
    FLOOR_DIVIDE = 20
    MODULO = 21
    GCD = 22


class Action(enum.IntEnum):
    """What a step does with the slots that it links. Each is made at its first use."""

    CALL = 0
    COPY = 1
    ZERO = 2
    UPLOAD = 3
    RELEASE = 4
    RETURN = 5
    READ = 6
    """Once the schedule has run, append a slot's integer to the parameter after the outputs.

    These end a schedule. The runtime then chooses the next one, and so runs a program's stages.
    """


class Place(enum.IntEnum):
    ON_DEVICE = 0
    FOR_UPLOAD = 1
    FOR_READBACK = 2
    IN_WINDOW = 3


def _method(op: Op, reflected: bool = False) -> Callable[[Formula, Any], Any]:
    if reflected:
        return lambda self, other: self.owner.apply(op, other, self)
    return lambda self, other: self.owner.apply(op, self, other)


class Formula:
    """A number that the runtime works out; or a failure, which spreads to all that reads it."""

    __slots__ = ("index", "owner")

    def __init__(self, owner: Description, index: int) -> None:
        self.owner, self.index = owner, index

    __add__ = __radd__ = _method(Op.ADD)
    __mul__ = __rmul__ = _method(Op.MULTIPLY)
    __sub__, __rsub__ = _method(Op.SUBTRACT), _method(Op.SUBTRACT, True)
    __floordiv__, __rfloordiv__ = _method(Op.FLOOR_DIVIDE), _method(Op.FLOOR_DIVIDE, True)
    __mod__, __rmod__ = _method(Op.MODULO), _method(Op.MODULO, True)
    __lt__, __gt__ = _method(Op.LESS), _method(Op.LESS, True)

    def __le__(self, other: Any) -> Any:
        return 1 - (self > other)

    def __ge__(self, other: Any) -> Any:
        return 1 - (self < other)

    def __bool__(self) -> bool:
        raise AssertionError("A formula has no value yet.")


_IDENTITIES = {Op.ADD: 0, Op.SUBTRACT: 0, Op.MULTIPLY: 1, Op.FLOOR_DIVIDE: 1}
_FOLDED: dict[Op, Callable[..., Any]] = {Op.MIN: min, Op.MAX: max, Op.EQUAL: operator.eq}


class Description:
    """Gathers rows, and keeps equal ones once. A value is a number or a `Formula`."""

    def __init__(self) -> None:
        self._rows: dict[str, list[Row]] = {name: [] for name in TABLES}
        self._spans: dict[tuple[str, tuple[Row, ...]], Span] = {}
        self._formulas: dict[Row, Formula] = {}
        self._integers: dict[int, int] = {}
        self.device = functools.cache(functools.partial(capability, self))
        self._text, self._texts = bytearray(b"\0"), {"": 0}

    def extend(self, table: str, rows: Iterable[Row]) -> Span:
        key = table, tuple(rows)
        if key not in self._spans:
            self._spans[key] = len(self._rows[table]), len(key[1])
            self._rows[table] += key[1]
        return self._spans[key]

    def add(self, table: str, *words: int) -> int:
        return self.extend(table, [words])[0]

    def text(self, text: str) -> int:
        if text not in self._texts:
            self._texts[text] = len(self._text)
            self._text += text.replace("\0", " ").encode(errors="replace") + b"\0"
        return self._texts[text]

    def row(self, value: Any) -> int:
        """The formula that gives a value."""
        if type(value) is Formula:
            return value.index
        if type(value) is int and value in self._integers:
            return self._integers[value]
        if isinstance(value, float):
            return self._formula(Op.REAL, *struct.unpack("<2I", struct.pack("<d", value))).index
        if value not in self._integers:
            if not -(2**63) <= value < 2**63:
                raise UnsupportedError(f"The C runtime computes in 64 bits, and {value} is beyond.")
            halves = struct.unpack("<2I", struct.pack("<q", value))
            self._integers[value] = self._formula(Op.INTEGER, *halves).index
        return self._integers[value]

    def items(self, values: Iterable[Any]) -> Span:
        return self.extend("item", [(self.row(each),) for each in values])

    def tensor(self, rank: Any, dtypes: Iterable[Any], storage: Any, shape: Iterable[Any]) -> Span:
        """`dtypes` are the codes of the logical and the physical one."""
        return self.items([rank, *dtypes, storage, *shape])

    def step(self, action: Action, links: Iterable[Any], value: Any = 0, when: Any = 1) -> Row:
        return action, self.row(when), self.row(value), *self.items(links)

    def root(self, name: str, choice: Any, *ports: Iterable[Row], usage: str = "") -> None:
        """`ports` are the inputs, the outputs and the states."""
        spans = [n for each in (*ports, (), (), ())[:3] for n in self.extend("port", each)]
        self.add("root", self.text(name), self.text(usage), self.row(choice), *spans)

    def ask(self, text: str, question: Question = Question.FACT, key: int = 0) -> Formula:
        return self._formula(Op.DEVICE, self.text(text), question, key)

    def count(self, parameter: int) -> Formula:
        """How many values were given for a parameter."""
        return self._formula(Op.COUNT, 0, parameter)

    def argument(self, parameter: int, place: Any = 0) -> Formula:
        """One of those values; or 0, past the last."""
        return self._formula(Op.ARGUMENT, self.row(place), parameter)

    def fail(self, *parts: Any, op: Op = Op.FAIL) -> Formula:
        """A failure, whose message is these texts, values and failures."""
        shown = [each for each in parts if type(each) is Formula]
        texts = ("\1" if type(x) is Formula else str(x).replace("\1", " ") for x in parts)
        return self._formula(op, self.text("".join(texts)), *self.items(shown))

    def apply(self, op: Op, a: Any, *others: Any) -> Any:
        if len(others) == 1 and type(b := others[0]) is not Formula:
            if type(b) is int and b == _IDENTITIES.get(op):
                return a
            if type(a) is not Formula and op in _FOLDED:
                return _FOLDED[op](a, b)
        return self._formula(op, self.row(a), *map(self.row, others))

    def equal(self, a: Any, b: Any) -> Any:
        return self.apply(Op.EQUAL, a, b)

    def select(self, condition: Any, yes: Any, no: Any) -> Any:
        """A failure in the branch that is not taken does not spread."""
        if type(condition) is not Formula:
            return yes if condition else no
        return self._formula(Op.SELECT, condition.index, self.row(yes), self.row(no))

    def all(self, conditions: Iterable[Any]) -> Any:
        """1 or 0; or the first failure that is met before a 0."""
        result: Any = 1
        for each in reversed(list(conditions)):
            result = self.select(each, result, 0)
        return result

    def require(self, condition: Any, *message: Any, op: Op = Op.FAIL) -> Any:
        """1, or else a failure."""
        if type(condition) is not Formula and condition:
            return 1
        return self.select(condition, 1, self.fail(*message, op=op))

    def has_value(self, value: Any) -> Any:
        return self.apply(Op.HAS_VALUE, value) if type(value) is Formula else 1

    def _formula(self, op: Op, a: int = 0, b: int = 0, c: int = 0) -> Formula:
        if (known := self._formulas.get(row := (op, a, b, c))) is None:
            known = self._formulas[row] = Formula(self, len(self._formulas))
        return known

    def to_bytes(self) -> bytes:
        text = self._text + bytes(-len(self._text) % 4)
        rows = self._rows | {
            "formula": [*self._formulas],
            "text": [*struct.iter_unpack("<I", text)],
        }
        words = [len(rows[name]) for name in TABLES]
        words += itertools.chain.from_iterable(row for name in TABLES for row in rows[name])
        return struct.pack(f"<{len(words)}I", *words)
