"""Evaluates a launch block to formulas, as `registry.scope` does to the values of one call."""

import functools
import itertools
import math
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, Self

from shaderloom.build.embedding.values import Operands, Sizes, is_list
from shaderloom.core.capabilities import KINDS
from shaderloom.core.descriptions import Formula, Op
from shaderloom.core.dtypes import DTYPES, DType, uint8
from shaderloom.core.errors import Error, UnsupportedError
from shaderloom.core.expressions import Expression, names_in, spelled
from shaderloom.core.facts import has_matrix
from shaderloom.core.specs import MAX_RANK, ceil_div
from shaderloom.registry.describing import workgroup_fits
from shaderloom.registry.launch import LEADING, LaunchBlock
from shaderloom.registry.launcher import Launcher
from shaderloom.registry.scope import WORKGROUP

_MAX_LIST = 64
_SIDES = ("inputs", "outputs")
_OF_SHAPES = (".shape", ".size", ".strides", ".ndim", LEADING)
_MATRIX_SHAPES = sorted(itertools.product((8, 16), repeat=3), key=math.prod)


class Shared(NamedTuple):
    """What the variants that have one block need not each work out."""

    indexed: set[str]
    """The names that are read as lists."""
    shapes: dict[Any, Any] | None
    """The values of sizes and shapes, if the rules name nothing else."""

    @classmethod
    def of(cls, launcher: Launcher) -> Self:
        expressions = list(launcher.block.expressions())
        read = {x for keys, each in expressions if keys[0] in _SIDES for x in names_in(each)}
        indexed = {name for _, each in expressions for name in _indexed(each)}
        return cls(indexed, {} if read.issubset(launcher.sizes) else None)


class FormulaScope(dict[str, Any]):
    def __init__(
        self,
        launcher: Launcher,
        operands: Operands,
        arguments: Collection[str],
        shared: dict[LaunchBlock, Shared],
    ) -> None:
        """`arguments` are those that any variant of the family takes."""
        if launcher.block not in shared:
            shared[launcher.block] = Shared.of(launcher)
        self._shared = shared[launcher.block]
        self.launcher, self._operands, self._arguments = launcher, operands, arguments
        self._values, self._out = operands.vocabulary, operands.vocabulary.out
        self._failure = self._out.fail(
            f"The launch block of {launcher.kernel.family} cannot be evaluated for this call."
        )
        self._dimensions = [each for name in launcher.block.inputs for each in self._split(name)]
        self._solving: set[str] = set()

    def __missing__(self, name: str) -> Any:
        shapes, key = self._shared.shapes, (name, *self.launcher.sizes)
        if shapes is None or self._solving or not name.endswith(_OF_SHAPES):
            self[name] = self._found(name)
        else:
            self[name] = shapes[key] = shapes[key] if key in shapes else self._found(name)
        return self[name]

    def _found(self, name: str) -> Any:
        launcher, (owner, _, aspect) = self.launcher, name.partition(".")
        value: Any
        if name in launcher.sizes or name == LEADING:
            value = self._size(name)
        elif name in launcher.derived:
            value = self._geometry(name)
        elif self._takes(name):
            value = self._argument(name, self._defined(name))
        elif name in launcher.definitions:
            value = self._defined(name)
        elif owner == "device":
            value = self._device(aspect)
        elif aspect:
            value = self._property(owner, aspect)
        elif name == WORKGROUP:
            value = self.workgroup()
        else:
            value = DTYPES[name]
        return value

    def evaluate(self, expression: Expression) -> Any:
        if not isinstance(expression, list):
            return self[expression] if isinstance(expression, str) else expression
        (op, *operands), values = expression, self._values
        if op == "text":
            return operands[0]
        try:
            if op in ("if", "and", "or"):
                return self._conditional(op, *operands)
            evaluated = [self.evaluate(each) for each in operands]
            if op == "index":
                return values.index(evaluated[0], evaluated[1], self._failure)
            return values.apply(op, evaluated)
        except (ArithmeticError, TypeError, LookupError, Error):
            # It may be in a branch that no call takes.
            return self._failure

    def checks(self) -> Iterator[Any]:
        """Of the arguments and the shapes: 1, or else a failure."""
        out, launcher = self._out, self.launcher
        yield from map(self._check_count, self._arguments)
        for name in launcher.required:
            yield out.require(self._values.given(name), f"'{name}' is missing.")
        for name, rule in launcher.block.inputs.items():
            if rule.shape is not None:
                rank, count = self._operands.rank(name), len(rule.shape)
                fits = rank >= count - 1 if LEADING in rule.shape else out.equal(rank, count)
                lead = f"'{name}' takes the shape {spelled(['list', *rule.shape])}, and has "
                yield self._if_given(name, out.require(fits, lead, rank, " dimensions."))
        for name, size, given in self._dimensions:
            wanted, named = self.evaluate(size), "" if type(size) is int else f"{spelled(size)} = "
            problem = [f"'{name}' has ", given, f" where it needs {named}", wanted, "."]
            if size == LEADING:
                problem = [f"The leading dimensions of '{name}' differ from the other inputs'."]
            yield self._if_given(name, out.require(self._values.equal(given, wanted), *problem))
        for name in launcher.sizes:
            yield out.require(self[name] >= 0, f"The inputs' shapes make '{name}' negative.")

    def applies(self) -> Iterator[Any]:
        """Whether `when` holds, and the device allows the textures and the workgroup."""
        out, launcher, when = self._out, self.launcher, self.launcher.block.when
        lead = "No variant serves this call. This one needs "
        yield out.require(self._values.truth(self.evaluate(when)), lead, f"`{spelled(when)}`.")
        for name in launcher.operands:
            if rank := {"texture": 3, "texture2d": 2}.get(launcher.storages[name]):
                texels = ceil_div(self[f"{name}.size"], 4) * ceil_div(self[f"{name}.itemsize"], 4)
                room = math.prod([out.device(f"maxImageDimension{rank}D")] * rank)
                yield out.require(room >= texels, lead, "a texture beyond the device's limits.")
        fits = workgroup_fits(out, self.workgroup())
        yield out.require(fits, lead, "a workgroup beyond the device's limits.")

    def workgroup(self) -> tuple[Any, ...]:
        launcher = self.launcher
        pairs = zip(launcher.workgroup_constants, launcher.kernel.needs.workgroup_size, strict=True)
        return tuple(self._constant(name, size) if name else size for name, size in pairs)

    def groups(self) -> list[Any]:
        block = self.launcher.block
        grid = self.evaluate(block.groups if block.threads is None else block.threads)
        grid = grid if is_list(grid) else (grid,)
        length = self._values.sizes(grid).length
        counts = [*self._values.padded(grid, 1), 1, 1, 1]
        counts[0] = self._out.select(
            self._out.all([length > 0, length < 4]), counts[0], self._failure
        )
        return list(map(ceil_div, counts, (1, 1, 1) if block.threads is None else self.workgroup()))

    def constants(self) -> dict[str, Any]:
        """Every member and specialization constant, in numbers."""
        launcher = self.launcher
        found = {
            name: self._numbers(self._passed(name), x.shape) for name, x in launcher.members.items()
        }
        for name, each in launcher.constants.items():
            default = launcher.kernel.constants.get(name, each.default)
            found[name] = self._numbers(self._constant(name, default), ())
        return found

    def padded_shape(self, name: str) -> tuple[Any, list[Any]]:
        """An operand's rank, and its sizes followed by zeros."""
        shape = self[f"{name}.shape"]
        sizes = [*self._values.padded(shape, 0), *[0] * MAX_RANK]
        return self._values.sizes(shape).length, sizes[:MAX_RANK]

    def nbytes(self, name: str) -> Any:
        return self[f"{name}.size"] * self[f"{name}.itemsize"]

    def physical(self, name: str) -> Any:
        launcher = self.launcher
        if name in launcher.block.inputs:
            return self._if_given(name, self._operands.physical(name), uint8)
        return launcher.physical[name] or self._values.held(self[f"{name}.dtype"])

    def _conditional(self, op: str, first: Expression, *rest: Expression) -> Any:
        """`if`, `and` and `or` evaluate only what they may need."""
        value = self.evaluate(first)
        if not rest:
            return value
        others = [op, *rest]
        yes, no = rest if op == "if" else (others, first) if op == "and" else (first, others)
        if type(condition := self._values.truth(value)) is not Formula:
            return self.evaluate(yes if condition else no)
        return self._values.select(condition, self.evaluate(yes), self.evaluate(no))

    def _check_count(self, name: str) -> Any:
        out, count = self._out, self._out.count(self._values.parameters[name])
        if name not in self.launcher.accepted:
            return out.require(count < 1, f"It does not take '{name}'.")
        if type(self[name]) is Sizes:
            return out.require(count <= _MAX_LIST, f"'{name}' has over {_MAX_LIST} values.")
        wanted = math.prod(_shape_of(self[name]))
        problem = f"'{name}' takes {wanted} value{'s' * (wanted > 1)}, not ", count, "."
        return out.select(count, out.require(out.equal(count, wanted), *problem), 1)

    def _takes(self, name: str) -> bool:
        return name in self._arguments and name in self.launcher.accepted

    def _if_given(self, name: str, value: Any, otherwise: Any = 1) -> Any:
        if not self.launcher.operands[name].optional:
            return value
        return self._values.select(self._operands.given(name), value, otherwise)

    def _defined(self, name: str) -> Any:
        """What a name is, if the caller leaves it open."""
        launcher, block = self.launcher, self.launcher.block
        if (expression := block.values.get(name, block.arguments.get(name))) is not None:
            return self.evaluate(expression)
        if name in launcher.fixed:
            return launcher.fixed[name]
        return launcher.constants[name].default if name in launcher.constants else None

    def _argument(self, name: str, default: Any) -> Any:
        values, member = self._values, self.launcher.members.get(name)
        if member and member.shape:
            given = _nested((values.value(name, n) for n in itertools.count()), member.shape)
        elif not member and (is_list(default) or name in self._shared.indexed):
            count = self._out.count(values.parameters[name])
            given = Sizes(count, functools.partial(values.value, name), _MAX_LIST)
        else:
            given = values.value(name)
        return given if default is None else values.select(values.given(name), given, default)

    def _passed(self, name: str) -> Any:
        values = self.launcher.block.values
        return self.evaluate(values[name]) if name in values else self[name]

    def _constant(self, name: str, default: Any) -> Any:
        launcher = self.launcher
        settled = launcher.block.values, launcher.block.arguments, launcher.derived, launcher.sizes
        if any(name in each for each in settled):
            value = self._passed(name)
            # It may be given as the name of another, as enums are.
            return self[value] if type(value) is str and value in launcher.definitions else value
        return self._argument(name, default) if self._takes(name) else default

    def _numbers(self, value: Any, shape: tuple[int, ...]) -> Any:
        if not shape:
            if is_list(value):
                raise UnsupportedError("A list is given for one number.")
            return value.code if isinstance(value, DType) else self._values.number(value)
        if not is_list(value):
            return [self._numbers(self._failure, shape[1:])] * shape[0]
        length, at, _ = self._values.sizes(value)
        fits = self._out.equal(length, shape[0])
        parts = (self._values.select(fits, at(n), self._failure) for n in range(shape[0]))
        return [self._numbers(each, shape[1:]) for each in parts]

    def _split(self, name: str) -> Iterator[tuple[str, Expression, Any]]:
        """Each size in an input's rule, with what the call has there."""
        sizes, operands = self.launcher.operands[name].shape or [], self._operands
        start = sizes.index(LEADING) if LEADING in sizes else len(sizes)
        spare = operands.rank(name) - len(sizes)
        for place, size in enumerate(sizes):
            if place == start:
                yield name, size, Sizes(spare + 1, lambda n: operands.size_at(name, n + start))
            else:
                yield name, size, operands.size_at(name, place if place < start else spare + place)

    def _size(self, name: str) -> Any:
        """Take it from the first input that has it alone, or else in a linear form."""
        rules, found = self.launcher.operands, () if name == LEADING else 0
        sources = [(operand, given) for operand, size, given in self._dimensions if size == name]
        self._solving.add(name)
        for operand, size, given in self._dimensions:
            is_settled = any(not rules[each].optional for each, _ in sources)
            reads = self._solving.intersection(names_in(size))
            if isinstance(size, list) and reads == {name} and not is_settled:
                at_0, at_1 = (self._assuming(name, value, size) for value in (0, 1))
                step = self._out.select(at_1 - at_0, at_1 - at_0, 1)
                sources.append((operand, (given - at_0) // step))
        self._solving.remove(name)
        for operand, value in reversed(sources):
            found = self._if_given(operand, value, found)
        return found

    def _assuming(self, name: str, value: int, expression: Expression) -> Any:
        before = dict(self)
        self[name] = value
        result = self.evaluate(expression)
        self.clear()
        self.update(before)
        return result

    def _property(self, name: str, aspect: str) -> Any:
        launcher, values, operands = self.launcher, self._values, self._operands
        is_input = name in launcher.block.inputs
        match aspect:
            case "given":
                return self._if_given(name, True, False)
            case "offset":
                return 0
            case "storage":
                return self._if_given(name, launcher.storages[name], "buffer")
            case "dtype" if is_input:
                return self._if_given(name, operands.dtype(name), uint8)
            case "dtype":
                return self._output_dtype(name)
            case "itemsize":
                held, found = launcher.physical[name], 1
                for each in [held] if held else DTYPES.values():
                    found = values.select(
                        values.equal(self.physical(name), each), each.itemsize, found
                    )
                return found
            case "shape" if is_input:
                rank = self._if_given(name, operands.rank(name), MAX_RANK)
                return Sizes(rank, functools.partial(operands.size_at, name))
            case "shape":
                return self._output_shape(name)
        shape = self[f"{name}.shape"]
        if aspect == "strides":
            return self._if_given(name, self._strides(shape), (0,) * MAX_RANK)
        return values.product(shape) if aspect == "size" else values.sizes(shape).length

    def _strides(self, shape: Any) -> Sizes:
        sizes = [self._out.apply(Op.MAX, each, 1) for each in self._values.padded(shape, 1)]
        strides = [*itertools.accumulate(sizes[:0:-1], lambda a, b: a * b, initial=1)][::-1]
        return self._values.sizes(strides)._replace(length=self._values.sizes(shape).length)

    def _of_first(self, aspect: str, default: Any) -> Any:
        for name in reversed([*self.launcher.block.inputs]):
            own = self.physical(name) if aspect == "physical" else self[f"{name}.{aspect}"]
            default = self._if_given(name, own, default)
        return default

    def _output_shape(self, name: str) -> Any:
        if (rule := self.launcher.operands[name].shape) is None:
            return self._of_first("shape", (0,) * MAX_RANK)
        parts = (self[x] if x == LEADING else (self._numbers(self.evaluate(x), ()),) for x in rule)
        return functools.reduce(self._values.joined, parts, ())

    def _output_dtype(self, name: str) -> Any:
        launcher, first = self.launcher, self._of_first("dtype", uint8)
        if stated := launcher.dtypes[name] or (name in launcher.typed and launcher.logical):
            return stated
        physical = launcher.physical[name]
        is_alike = not physical or self._values.equal(self._of_first("physical", uint8), physical)
        return self._values.select(is_alike, first, physical)

    def _geometry(self, name: str) -> Any:
        operand, aspect = self.launcher.derived[name]
        if aspect not in ("shape", "strides"):
            return self.physical(operand) if aspect == "physical" else self[f"{operand}.{aspect}"]
        values, (length,) = self._values, self.launcher.members[name].shape
        shape, own = (values.sizes(self[f"{operand}.{each}"]) for each in ("shape", aspect))
        spare, padding = shape.length - length, int(aspect == "shape")
        found = [values.select(spare + n >= 0, own.at(spare + n), padding) for n in range(length)]
        if aspect == "shape":
            # Its first dimensions are taken as one.
            found[0] = values.product(shape._replace(length=spare + 1))
        return tuple(found)

    def _device(self, aspect: str) -> Any:
        out = self._out
        if aspect == "kind":
            return self._values.word_among(KINDS, out.device("deviceType"))
        if aspect == "matrix":
            return {each: functools.partial(self._matrix_shape, each) for each in DTYPES.values()}
        if aspect.endswith(("GroupCount", "GroupSize")):
            return tuple(out.device(f"{aspect}[{n}]") for n in range(3))
        return out.device(aspect)

    def _matrix_shape(self, dtype: DType) -> Any:
        out, found = self._out, (0, 0, 0)
        for shape in _MATRIX_SHAPES:
            divides = out.equal(out.device("subgroup_size") % shape[0], 0)
            usable = [has_matrix(out, shape, dtype), divides, *map(out.device, dtype.features)]
            found = self._values.select(out.all(usable), shape, found)
        return found


def _indexed(expression: Expression) -> Iterator[str]:
    match expression:
        case ["index", str(name), place]:
            yield from (name, *_indexed(place))
        case [_, *operands]:
            yield from (name for each in operands for name in _indexed(each))


def _nested(flat: Iterator[Any], shape: tuple[int, ...]) -> Any:
    return tuple(_nested(flat, shape[1:]) for _ in range(shape[0])) if shape else next(flat)


def _shape_of(value: Any) -> tuple[int, ...]:
    return (len(value), *_shape_of(value[0])) if is_list(value) else ()
