"""Finding calls that a launch block allows: sizes at each tile's edge for which `when` holds."""

import itertools
import math
import operator
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import DType, find_dtype, float32
from shaderloom.core.errors import Error
from shaderloom.core.expressions import Expression, compiled, names_in, spelled
from shaderloom.core.specs import Shape, TensorSpec, ceil_div, dense_spec
from shaderloom.registry.launch import LEADING
from shaderloom.registry.launcher import Launcher
from shaderloom.registry.scope import WORKGROUP, ExpressionError, Scope
from shaderloom.testing.views import VIEWS, as_view

LAST = "the last dimension"
"""Stands for a named size where the first input takes any shape."""
MAX_ELEMENTS = 1 << 18
MAX_TILE = 1 << 12
_TOTAL_ELEMENTS = 1 << 23
_LEADING_SHAPES: tuple[Shape, ...] = ((), (1,), (2,), (2, 3), (3, 1, 2), (4, 2), (2, 3, 2, 2))
_FIRST_SIZES = (7, 5, 6, 9, 10, 11, 13, 14, 15, 17)
_NO_VALUE = (Error, ArithmeticError, TypeError, LookupError)


@dataclass(frozen=True)
class Call:
    """What decides a launch, apart from the values in its operands."""

    sizes: Mapping[str, Any]
    arguments: Mapping[str, Any]
    pinned: Collection[str] = ()
    """The sizes that the `test` block states."""
    shapes: Mapping[str, Shape] = field(default_factory=dict)
    """The shapes that it states."""
    absent: Collection[str] = ()
    views: Mapping[str, str] = field(default_factory=dict)

    @property
    def free(self) -> list[str]:
        return [name for name in self.sizes if name not in self.pinned]

    def resized(self, sizes: Mapping[str, Any]) -> "Call":
        return replace(self, sizes={**self.sizes, **sizes})


def input_spec(
    launcher: Launcher, device: Capabilities, name: str, shape: Shape, dtype: DType | None = None
) -> TensorSpec:
    """A dense operand as the variant takes it. One of any dtype gets the variant's."""
    dtype = dtype or find_dtype(launcher.logical_dtype(name))
    dtype = dtype or launcher.logical or find_dtype(launcher.fixed.get("dtype")) or float32
    spec = dense_spec(shape, dtype, launcher.storages[name], device)
    return spec._replace(physical=launcher.physical[name] or spec.physical)


def scope_of(launcher: Launcher, device: Capabilities, call: Call) -> Scope:
    forward = Scope(launcher, device, {}, {**call.arguments, **call.sizes})
    for name in launcher.block.inputs:
        if name in call.shapes:
            shape = call.shapes[name]
        elif launcher.shapes[name] is not None:
            shape = forward.shape_of(name)
        elif forward.specs:
            shape = next(iter(forward.specs.values())).shape
        else:
            shape = (*call.sizes[LEADING], call.sizes[LAST])
        spec = input_spec(launcher, device, name, shape)
        forward.specs[name] = as_view(spec, call.views[name]) if name in call.views else spec
    given = {name: spec for name, spec in forward.specs.items() if name not in call.absent}
    return Scope(launcher, device, given, call.arguments)


def refused_by_device(launcher: Launcher, device: Capabilities) -> str | None:
    """A part of `when` that is false on this device, whatever the call."""
    scope = Scope(launcher, device, {}, {})
    settled = {*launcher.fixed, *launcher.block.values, *launcher.constants} - {*launcher.sizes}
    for clause in _clauses(launcher.block.when):
        names = {name for part in _parts(launcher, clause) for name in names_in(part)}
        asked = {name for name in names if name.startswith("device.")}
        if asked and not names - asked - (settled - launcher.block.arguments.keys()):
            try:
                if not compiled(clause)(scope):
                    return spelled(clause)
            except _NO_VALUE:
                continue
    return None


class CallFinder:
    """Finds calls that all of some variants serve. Tiles and views follow the first."""

    def __init__(self, launchers: Sequence[Launcher], device: Capabilities) -> None:
        self._launchers, self._launcher, self._device = launchers, launchers[0], device
        clauses = [_clauses(each.block.when) for each in launchers]
        self._clauses = [[(compiled(one), _weight(one)) for one in each] for each in clauses]
        self._terms = [
            [compiled(part) for part in _parts(each, each.block.when)] for each in launchers
        ]

    def first_sizes(self) -> dict[str, Any]:
        """Small sizes that all differ, so that mixing two up shows."""
        launcher, inputs = self._launcher, list(self._launcher.block.inputs)
        names = list(launcher.sizes)
        if inputs and launcher.shapes[inputs[0]] is None:
            names.append(LAST)
        sizes = zip(names, itertools.chain(_FIRST_SIZES, itertools.count(18)), strict=False)
        has_leading = LAST in names or launcher.has_leading(inputs)
        return {**({LEADING: (3,)} if has_leading else {}), **dict(sizes)}

    def calls(self, start: Call) -> list[Call]:
        """Vary each free size on its own. Then leave out optional inputs, and give views."""
        found: list[Call] = []
        for form in self._forms(start):
            if not (base := self._nearest(form)):
                continue
            varied = [] if found else [*self._varied(base)]
            varied.append(self._repaired(self._several_groups(base), base.free))
            limit = max(MAX_ELEMENTS, 4 * self.elements(base))
            kept = [each for each in varied if each and self._fits(each, limit)]
            # A variant that serves only large operands gets fewer cases.
            found += [base, *kept[:: sum(map(self.elements, kept)) // _TOTAL_ELEMENTS + 1]]
        distinct = {repr(each): each for each in found}
        return list(distinct.values())

    def first_served(self, start: Call) -> Call | None:
        """Some variants serve only views, or only calls that leave an input out."""
        return next(filter(None, map(self._nearest, self._forms(start))), None)

    def _nearest(self, call: Call) -> Call | None:
        """This call, or one with other free sizes, that the variants serve."""
        names = [name for name in call.free if name != LEADING]
        starts = [call, *(call.resized(dict.fromkeys(names, size)) for size in (16, 1, 128))]
        return next(filter(None, (self._repaired(each, call.free) for each in starts)), None)

    def grown(self, call: Call, elements: int) -> Call:
        """Double the free sizes in turn, up to `elements` in the largest operand."""
        growing = call.free
        while growing:
            name, *growing = growing
            size = math.prod(call.sizes[name]) if name == LEADING else call.sizes[name]
            # The next power of two may be so near that `when` leads back to this size.
            for target in (1 << size.bit_length(), 2 * size):
                larger = call.resized({name: (target,) if name == LEADING else target})
                found = self._repaired(larger, [each for each in call.free if each != name])
                found = found or self._repaired(larger, call.free)
                if (
                    found
                    and self._volume(found) > self._volume(call)
                    and self._fits(found, elements)
                ):
                    call, growing = found, [*growing, name]
                    break
        return call

    def serves(self, call: Call) -> bool:
        return not self._unmet(call)

    def elements(self, call: Call) -> int:
        return max(spec.size for spec in self._specs(call))

    def _fits(self, call: Call, elements: int) -> bool:
        """Whether a call that nobody asked for stays within a budget and the device's grid."""
        limits = self._device.limits["maxComputeWorkGroupCount"]
        # A grid that has no value is reported by the launch, which names the sizes.
        with suppress(ExpressionError):
            for launcher in self._launchers:
                if any(map(operator.gt, scope_of(launcher, self._device, call).groups(), limits)):
                    return False
        return self.elements(call) <= elements

    def _volume(self, call: Call) -> int:
        return sum(spec.size for spec in self._specs(call))

    def _specs(self, call: Call) -> list[TensorSpec]:
        scope = scope_of(self._launcher, self._device, call)
        return list(map(scope.spec, self._launcher.operands))

    def _forms(self, call: Call) -> Iterator[Call]:
        launcher, inputs = self._launcher, self._launcher.block.inputs
        optional = [name for name, rule in inputs.items() if rule.optional]
        yield call
        for absent in dict.fromkeys([*((name,) for name in optional), tuple(optional)]):
            if absent:
                yield replace(call, absent=absent)
        for kind in VIEWS:
            takers = [name for name in inputs if _takes(launcher, name, kind)]
            for names in dict.fromkeys([*((name,) for name in takers), tuple(takers)]):
                if names:
                    yield replace(call, views=dict.fromkeys(names, kind))

    def _varied(self, base: Call) -> Iterator[Call | None]:
        free = base.free
        ones = base.resized({name: () if name == LEADING else 1 for name in free})
        yield self._repaired(ones, free)
        for name in free:
            step, others = self._step(ones, name), [each for each in free if each != name]
            tiles = {step, *self._tiles(base)} - {1}
            edges = sorted({1, 2, 3, *(tile + k for tile in tiles for k in (-1, 0, 1))})
            edges += [max(tiles) + 4, 2 * max(tiles) + 1]
            sizes: list[Any] = [*edges]
            if name == LEADING:
                sizes = [*_LEADING_SHAPES[:5], (min(2 * step + 1, 67),), (67,)]
            calls = [base.resized({name: size}) for size in sizes]
            if step > 1 and name != LEADING:
                # Where the grid follows a product of sizes, only these end at a workgroup's edge.
                calls += [ones.resized({name: step + k}) for k in (-1, 0, 1, 4)]
            for call in calls:
                yield self._repaired(call, others) or self._repaired(call, free)

    def _several_groups(self, base: Call) -> Call:
        """Every size beyond its tile at once, as far as the operands stay small."""
        ones = base.resized({name: () if name == LEADING else 1 for name in base.free})
        for number, name in enumerate(base.free):
            step = self._step(ones, name)
            size = (step if step > 1 else max(self._workgroup(base))) + 2 * number + 3
            larger = base.resized({name: (2, 3) if name == LEADING else size})
            try:
                base = larger if self.elements(larger) <= MAX_ELEMENTS else base
            except _NO_VALUE:
                continue
        return base

    def _workgroup(self, call: Call) -> Shape:
        try:
            return tuple(scope_of(self._launcher, self._device, call)[WORKGROUP])
        except _NO_VALUE:
            return self._launcher.kernel.needs.workgroup_size

    def _tiles(self, call: Call) -> set[int]:
        """What a loop in the shader may step by, and the bounds in `when`."""
        launcher, workgroup = self._launcher, self._workgroup(call)
        settled = {name: each.default for name, each in launcher.constants.items()} | launcher.fixed
        numbers = [each for name, each in settled.items() if not name.endswith("dtype")]
        numbers += [4, *workgroup, math.prod(workgroup), 4 * math.prod(workgroup)]
        numbers += self._numbers(call)
        return {each for each in numbers if type(each) is int and 1 < each <= MAX_TILE}

    def _step(self, call: Call, name: str) -> int:
        """How much of a size one workgroup covers; 1 if the grid does not follow it."""

        def grid(size: int) -> Any:
            resized = call.resized({name: (size,) if name == LEADING else size})
            return scope_of(self._launcher, self._device, resized).groups()

        try:
            first, low, high = grid(1), 1, 4 * MAX_TILE
            if grid(high) == first:
                return 1
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if grid(middle) == first else (low, middle)
        except _NO_VALUE:
            return 1
        return low

    def _repaired(self, call: Call, free: Sequence[str]) -> Call | None:
        """Change one size at a time, as little as meets one more condition."""
        unmet = self._unmet(call)
        while unmet:
            numbers = self._numbers(call)
            changes = [(name, size) for name in free for size in _near(call, name, numbers)]
            changes.sort(key=lambda change: _distance(call, *change))
            tried = (call.resized({name: size}) for name, size in changes)
            better = next((each for each in tried if self._unmet(each) < unmet), None)
            if better is None:
                return None
            call, unmet = better, self._unmet(better)
        return call

    def _numbers(self, call: Call) -> list[int]:
        """The value of each term of `when`."""
        found = []
        for launcher, terms in zip(self._launchers, self._terms, strict=True):
            for term in terms:
                try:
                    found.append(term(scope_of(launcher, self._device, call)))
                except _NO_VALUE:
                    continue
        return [each for each in found if type(each) is int and each > 0]

    def _unmet(self, call: Call) -> float:
        """How many conditions of a launch the call fails."""
        count = 0
        stated = [*call.shapes.values(), *(call.sizes[name] for name in call.pinned)]
        may_be_empty = any(0 in each if isinstance(each, tuple) else not each for each in stated)
        for launcher, clauses in zip(self._launchers, self._clauses, strict=True):
            try:
                scope = scope_of(launcher, self._device, call)
                failed = sum(weight for clause, weight in clauses if not _holds(clause, scope))
                for name, rule in launcher.operands.items():
                    if name in scope.specs or not (rule.optional or rule.shape is None):
                        spec = scope.specs.get(name)
                        shape = spec.shape if spec else scope.shape_of(name)
                        failed += sum(size < (not may_be_empty) for size in shape)
                        failed += bool(spec and launcher.as_bound(name, spec) is not spec)
                count += failed or not scope.applies()
            except _NO_VALUE:
                return math.inf
        return count


def _weight(clause: Expression) -> int:
    """`k == 64` leaves no choice, so it is met even at the cost of `n % k == 0`."""
    is_equation = isinstance(clause, list) and clause[0] == "=="
    return 8 if is_equation and any(isinstance(side, str) for side in clause[1:]) else 1


def _holds(clause: Any, scope: Scope) -> bool:
    try:
        return bool(clause(scope))
    except _NO_VALUE:
        return False


def _takes(launcher: Launcher, name: str, kind: str) -> bool:
    if not launcher.takes_view(name, 1):
        return False
    if name in launcher.block.outputs and (
        kind == "expanded" or launcher.storages[name] != "buffer"
    ):
        return False  # Its stores would race.
    strides = launcher.members.get(f"{name}_strides")
    return kind != "flipped" or bool(strides and strides.scalar.startswith("int"))


def _clauses(when: Expression) -> list[Expression]:
    if isinstance(when, list) and when[0] == "and":
        return [clause for each in when[1:] for clause in _clauses(each)]
    return [when]


def _parts(launcher: Launcher, expression: Expression) -> Iterator[Expression]:
    """An expression and all that it is made of, through the block's `values`."""
    yield expression
    if isinstance(expression, list) and expression[0] != "text":
        for each in expression[1:]:
            yield from _parts(launcher, each)
    elif (
        isinstance(expression, str) and expression in launcher.block.values.keys() - launcher.sizes
    ):
        yield from _parts(launcher, launcher.block.values[expression])


def _near(call: Call, name: str, numbers: Sequence[int]) -> list[Any]:
    """Other values of a size that may satisfy a comparison with, or a division by, the numbers."""
    size = math.prod(call.sizes[name]) if name == LEADING else call.sizes[name]
    others = [each for each in call.sizes.values() if type(each) is int and each]
    found = {*range(size - 4, size + 5), *(1 << bits for bits in range(13))}
    for number in {*numbers, *others}:
        found |= {number - 1, number, number + 1, 2 * number}
        found |= {number * (ceil_div(size, number) + k) for k in (-1, 0, 1)}
        # For a bound on a product of sizes.
        found |= {size * number // other + 1 for other in numbers if other < number}
    sizes = sorted(each for each in found if 0 < each <= 1 << 24)
    return [*_LEADING_SHAPES, *((each,) for each in sizes)] if name == LEADING else sizes


def _distance(call: Call, name: str, size: Any) -> tuple[bool, float]:
    """A size that equals another comes last, since it hides a mix-up of the two."""
    old, new = (math.prod(each) if name == LEADING else each for each in (call.sizes[name], size))
    return size in call.sizes.values(), abs(math.log(max(new, 1) / max(old, 1)))
