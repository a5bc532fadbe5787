"""Finds the dtypes and symbolic shapes of a node's outputs.

Operators take concrete shapes, so each is planned at a few bindings of the symbols, the probes, and
an expression is fitted to the sizes seen. Planning a program checks the fit at every binding.
"""

import itertools
import math
import random
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from shaderloom.core.dtypes import DType
from shaderloom.core.errors import Error
from shaderloom.graph.ir import Dimension, Ref, exact_key, leaves, refs_in
from shaderloom.graph.kernels import written_names
from shaderloom.graph.operators import call_operator, concrete
from shaderloom.graph.sizes import Size, Symbol, evaluate
from shaderloom.ops.planning.operator import Operator
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.registry import Kernel

_PROBES = 8


def probe_values(symbol: Symbol) -> list[int]:
    """The example, the bounds, and sizes between them, some of which are round."""
    most = max(2 * symbol.example, symbol.min + 64) if symbol.max is None else symbol.max
    chance = random.Random(symbol.name)
    between = [chance.randint(symbol.min, most) for _ in range(_PROBES - 4)]
    between[-1] = max(between[-1] - between[-1] % 8, symbol.min)
    return [symbol.example, most, symbol.min, max(symbol.example // 2, symbol.min), *between]


class _Probe(NamedTuple):
    binding: dict[str, int]
    values: dict[Ref, Value]


class Inference:
    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._probes = {number: _Probe({}, {}) for number in range(_PROBES)}
        self._symbols: list[Size] = []
        self._known: dict[Size, tuple[int, ...]] = {}
        self._results: dict[Hashable, Any] = {}

    def add_symbol(self, symbol: Symbol) -> Size:
        values = probe_values(symbol)
        for number, probe in self._probes.items():
            probe.binding[symbol.name] = values[number]
        self._symbols.append(size := Size("symbol", (symbol.name,)))
        self._learn(size)
        return size

    def declare(self, shape: Sequence[Size | int], dtype: DType) -> Ref:
        """Make the reference of a tensor whose shape is given."""
        made = {}
        for number, probe in self._probes.items():
            with suppress(*[Error] * bool(number)):
                sizes = concrete(tuple(shape), probe.binding, probe.values)
                made[number] = (self.plan.empty(sizes, dtype, "buffer"),)
        self._keep(made)
        for size in shape:
            self._learn(size)
        ref = Ref(dtype, tuple(None if refs_in(size) else size for size in shape))
        for number, probe in self._probes.items():
            probe.values[ref] = made[number][0]
        return ref

    def written_by(self, kernel: Kernel, arguments: Mapping[str, Any]) -> tuple[Ref, ...]:
        """Make the references of the tensors that a user's kernel writes, as it leaves them."""
        written = [arguments[name] for name in written_names(kernel)]
        refs = tuple(Ref(each.dtype, each.shape) for each in written)
        for probe in self._probes.values():
            probe.values.update(zip(refs, [probe.values[each] for each in written], strict=True))
        return refs

    def call(self, op: Operator, arguments: Mapping[str, Any]) -> Ref | tuple[Ref, ...]:
        """Make the references of a call's results. An error at the examples is raised."""
        given = leaves(arguments)
        sizes = [size for leaf in given for size in getattr(leaf, "shape", (leaf,))]
        varies = any(isinstance(size, Size) for size in sizes) or any(
            None in leaf.shape for leaf in given if isinstance(leaf, Ref)
        )
        first = self._planned(op, arguments, self._probes[0])
        made = dict.fromkeys(self._probes, _as_tuple(first))
        for number in list(self._probes)[1:] if varies else ():
            example = made.pop(number)
            with suppress(Error):
                result = _as_tuple(self._planned(op, arguments, self._probes[number]))
                if [(v.dtype, v.ndim) for v in result] == [(v.dtype, v.ndim) for v in example]:
                    made[number] = result
        self._keep(made)

        near = [size for size in sizes if isinstance(size, Size) and self._learn(size)]
        refs = []
        for values in zip(*[made[number] for number in self._probes], strict=True):
            seen = zip(*[value.shape for value in values], strict=True)
            refs.append(ref := Ref(values[0].dtype, tuple(self._fit(each, near) for each in seen)))
            for probe, value in zip(self._probes.values(), values, strict=True):
                probe.values[ref] = value
        return refs[0] if isinstance(first, Value) else tuple(refs)

    def _planned(self, op: Operator, arguments: Mapping[str, Any], probe: _Probe) -> Any:
        named = concrete(arguments, probe.binding, probe.values)
        key = (op, exact_key(named))
        if key not in self._results:
            self._results[key] = call_operator(self.plan, op, named)
            self.plan.dispatches.clear()
        return self._results[key]

    def _keep(self, numbers: Mapping[int, object]) -> None:
        """Forget the other probes: the graph does not work at them."""
        if len(numbers) < len(self._probes):
            self._probes = {n: probe for n, probe in self._probes.items() if n in numbers}
            self._known = {size: self._seen(size) for size in self._known}

    def _seen(self, size: Size | int) -> tuple[int, ...]:
        return tuple(evaluate(size, probe.binding) for probe in self._probes.values())

    def _learn(self, size: Size | int) -> bool:
        if isinstance(size, Size) and size not in self._known and not refs_in(size):
            with suppress(Error):
                self._known[size] = self._seen(size)
        return size in self._known

    def _fit(self, seen: tuple[int, ...], near: Sequence[Size]) -> Dimension:
        if len(set(seen)) == 1:
            return seen[0]
        for size, own in self._known.items():
            if own == seen:
                return size
        for base in self._bases(near):
            own = self._seen(base)
            if rise := max(own) - min(own):
                slope = (seen[own.index(max(own))] - seen[own.index(min(own))]) // rise
                fitted = base * slope + (seen[0] - slope * own[0])
                if self._seen(fitted) == seen and self._learn(fitted):
                    return fitted
        return None

    def _bases(self, near: Sequence[Size]) -> Iterator[Size | int]:
        yield from self._symbols
        yield from near
        for a, b in itertools.combinations(near[:6], 2):
            yield from (a * b, a + b, b - a)
        yield from (math.prod(near), sum(near))


def _as_tuple(result: Any) -> tuple[Value, ...]:
    return (result,) if isinstance(result, Value) else tuple(result)
