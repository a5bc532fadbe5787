"""The values of the launch language, as formulas of the C runtime, which has only numbers.

What is known at build time stays a Python value. A text becomes its number among the words. A list
is a tuple of values; or a `Sizes`, if only a call tells its length.
"""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from shaderloom.core import descriptions
from shaderloom.core.capabilities import KINDS
from shaderloom.core.descriptions import FIRST_WORD, Description, Formula, Op
from shaderloom.core.dtypes import DTYPES
from shaderloom.core.expressions import compiled
from shaderloom.core.specs import MAX_RANK, STORAGES


class Sizes(NamedTuple):
    length: Any
    at: Callable[[Any], Any]
    capacity: int = MAX_RANK


def is_list(value: Any) -> bool:
    return isinstance(value, tuple | list)


def is_known(value: Any) -> bool:
    if type(value) in (Formula, Sizes, dict):
        return False
    return all(map(is_known, value)) if is_list(value) else True


class Vocabulary:
    """A family's parameters and words, and the operations on its values."""

    def __init__(self, out: Description, parameters: Iterable[str]) -> None:
        self.out = out
        self.parameters = {name: number for number, name in enumerate(parameters)}
        # The runtime takes the first words for the dtypes, by their codes.
        self.words = {word: n for n, word in enumerate((*DTYPES, *STORAGES, *KINDS))}
        self.given, self.held = functools.cache(self._given), functools.cache(self._held)
        self._padded: dict[tuple[Sizes, int], list[Any]] = {}

    def _given(self, name: str) -> Any:
        return self.out.count(self.parameters[name]) > 0

    def value(self, name: str, place: Any = 0) -> Formula:
        return self.out.argument(self.parameters[name], place)

    def word_among(self, words: Sequence[str], code: Any) -> Any:
        return code + self.number(words[0])

    def number(self, value: Any) -> Any:
        if isinstance(value, str):
            return FIRST_WORD + self.words.setdefault(str.__str__(value), len(self.words))
        if value is None:
            return 0
        if not isinstance(value, Formula | int | float):
            raise TypeError("a list is used as a number")
        return value

    def dtype_code(self, dtype: Any) -> Any:
        return self.number(dtype) - FIRST_WORD

    def _held(self, dtype: Any) -> Any:
        """The dtype in which the device holds this one."""
        found = dtype
        for each in DTYPES.values():
            if each.features:
                is_wide = self.equal(dtype, each) * (
                    1 - self.out.all(map(self.out.device, each.features))
                )
                found = self.select(is_wide, each.widened, found)
        return found

    def truth(self, value: Any) -> Any:
        if type(value) is Sizes:
            return value.length
        return value if type(value) is Formula else bool(value)

    def select(self, condition: Any, yes: Any, no: Any) -> Any:
        if type(condition) is not Formula:
            return yes if condition else no
        if not (is_list(yes) or is_list(no)):
            return self.out.select(condition, self.number(yes), self.number(no))
        # A failure may stand for a list.
        a, b = (x if is_list(x) else Sizes(x, lambda _, x=x: x, 0) for x in (yes, no))  # type: ignore[misc]
        if Sizes not in (type(a), type(b)) and len(a) == len(b):
            return tuple(self.select(condition, *pair) for pair in zip(a, b, strict=True))
        p, q = self.sizes(a), self.sizes(b)
        length = self.select(condition, p.length, q.length)
        return Sizes(length, lambda n: self.select(condition, p.at(n), q.at(n)), max(p[2], q[2]))

    def sizes(self, value: Any) -> Sizes:
        if type(value) is Sizes:
            return value
        if not is_list(value):
            raise TypeError("a number is used as a list")

        def at(place: Any) -> Any:
            found = value[-1] if value else 0
            for number, each in enumerate(value[:-1]):
                found = self.select(self.out.equal(place, number), each, found)
            return found

        return Sizes(len(value), at, len(value))

    def padded(self, value: Any, filler: int) -> list[Any]:
        """As many items as it can have."""
        length, at, capacity = sizes = self.sizes(value)
        if (sizes, filler) not in self._padded:
            items = [self.select(length > n, at(n), filler) for n in range(capacity)]
            self._padded[sizes, filler] = items
        return self._padded[sizes, filler]

    def product(self, value: Any) -> Any:
        return math.prod(self.padded(value, 1))

    def joined(self, first: Any, second: Any) -> Any:
        if Sizes not in (type(first), type(second)):
            return (*first, *second)
        a, b = self.sizes(first), self.sizes(second)

        def at(place: Any) -> Any:
            return self.select(place < a.length, a.at(place), b.at(place - a.length))

        return Sizes(a.length + b.length, at, a.capacity + b.capacity)

    def equal(self, a: Any, b: Any) -> Any:
        if is_list(a) != is_list(b):
            return False
        if not is_list(a):
            return self.out.equal(self.number(a), self.number(b))
        pairs = map(self.equal, self.padded(a, 0), self.padded(b, 0))
        return self.out.all([self.equal(self.sizes(a).length, self.sizes(b).length), *pairs])

    def index(self, items: Any, place: Any, failure: Formula) -> Any:
        if type(items) is dict:
            if type(place) is not Formula:
                return items[place]()
            found = (failure,) * 3
            for key, each in items.items():
                found = self.select(self.equal(place, key), each(), found)
            return found
        if type(items) is not Sizes and is_list(items) and type(place) is not Formula:
            return items[place]
        length, at, _ = self.sizes(items)
        place = self.select(self.number(place) < 0, place + length, place)
        return self.select(self.out.all([place >= 0, place < length]), at(place), failure)

    def apply(self, op: str, operands: Sequence[Any]) -> Any:
        """An operation that evaluates all its operands. A misuse raises, as in Python."""
        out = self.out
        if op == "list":
            return tuple(operands)
        if all(map(is_known, operands)):
            names = dict(zip("abcdefghijklmnop", operands, strict=False))
            return compiled([op, *names])(names)
        if op in ("==", "!="):
            return self.equal(*operands) if op == "==" else 1 - self.equal(*operands)
        if op == "not":
            return out.equal(self.truth(operands[0]), 0)
        if op == "+" and all(map(is_list, operands)):
            return self.joined(*operands)
        if op == "gcd":
            operands = [n for x in operands for n in (self.padded(x, 0) if is_list(x) else [x])]
        numbers = [self.number(each) for each in operands]
        if op in ("min", "max", "gcd"):
            return functools.reduce(functools.partial(out.apply, Op[op.upper()]), numbers)
        a, b = numbers[0], numbers[-1]
        match op:
            case "abs":
                return out.apply(Op.MAX, a, 0 - a)
            case "ceil_div":
                return (a + b - 1) // b
            case "next_power_of_two":
                return out.apply(Op.NEXT_POWER_OF_TWO, a)
            case "<<":
                return a * out.apply(Op.POWER_OF_TWO, b)
            case ">>":
                return a // out.apply(Op.POWER_OF_TWO, b)
        return compiled([op, "a", "b"])({"a": a, "b": b})


class Operands:
    """What a call tells of its tensors, which are dense. An absent one has zeros."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary, self.given = vocabulary, vocabulary.given

    def rank(self, name: str) -> Any:
        return self.vocabulary.value(name, descriptions.RANK)

    def size_at(self, name: str, place: Any) -> Any:
        return self.vocabulary.value(name, place + descriptions.SHAPE)

    def dtype(self, name: str) -> Any:
        return self.vocabulary.value(name, descriptions.DTYPE) + FIRST_WORD

    def physical(self, name: str) -> Any:
        return self.vocabulary.value(name, descriptions.PHYSICAL) + FIRST_WORD

    def storage(self, name: str) -> Any:
        return self.vocabulary.value(name, descriptions.STORAGE)

    def identity(self, name: str) -> Any:
        return self.vocabulary.value(name, descriptions.IDENTITY)

    def first(self, names: Iterable[str], read: Callable[[str], Any], default: Any) -> Any:
        """What `read` gives for the first of these that is there."""
        for name in reversed(list(names)):
            default = self.vocabulary.select(self.given(name), read(name), default)
        return default
