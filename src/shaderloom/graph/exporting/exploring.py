"""Finds every schedule and alternative within a graph's bounds, and the memory that they need.

Bindings go down each call's decision tree together, so only one of each leaf is ever planned.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from shaderloom.core.errors import Error, UnsupportedError
from shaderloom.core.sizes import Evaluator, Size, symbols_in
from shaderloom.core.specs import TensorSpec
from shaderloom.graph.calls import MAX_ALTERNATIVES, Alternative, Call, Region
from shaderloom.graph.exporting import bindings
from shaderloom.graph.exporting.bindings import Bindings
from shaderloom.graph.ir import Node
from shaderloom.graph.schedule import Schedule, Scheduler, located
from shaderloom.runtime.host import Array

_MAX_SCHEDULES, _MAX_REFUSALS = 256, 4096


class _Questions(Evaluator):
    """Notes what planning asked. It would end alike wherever the answers are the same."""

    def __init__(self, binding: Mapping[str, int]) -> None:
        # Errors then name no binding, and so serve every binding that ends alike.
        super().__init__({})
        self._answers = Evaluator(binding)

    def __missing__(self, size: Size) -> Any:
        try:
            self[size] = self._answers[size]
        except Error:
            # It has no value, for the sake of some part of it that has one.
            parts = [each for each in size.operands if type(each) is Size]
            divides = size.op in ("//", "%", "real/") and type(size.operands[1]) is Size
            if not divides or self[size.operands[1]]:
                self(parts)
            raise
        return self[size]


class Exploration:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, ir = scheduler, scheduler.ir
        self.schedules: list[Schedule] = []
        self.alternatives: dict[Call, dict[Alternative, dict[str, int]]] = {}
        """Those that some binding takes, each with one such."""
        self.regions: dict[Call, dict[Region, tuple[int, TensorSpec]]] = {}
        self.transferred: dict[Any, int] = {}
        """The most bytes of an input or an output, by its shape and dtype."""
        self.refusals: dict[tuple[tuple[Size, Any], ...], str] = {}
        """Why the graph does not work where sizes have these values."""
        self._thresholds: set[int] = set()
        self._searched: set[Size] = set()
        # Where either of two plans would do, this takes the one that a `Program` takes.
        for _ in scheduler.explore():
            pass
        self.is_sampled = bindings.count_of(ir.symbols) > bindings.MAX_TRIED
        if self.is_sampled:
            batches = bindings.sampled_bindings(ir.symbols, self._thresholds)
        else:
            batches = bindings.every_binding(ir.symbols)
        for batch in batches:
            self._cover(batch)

    def _cover(self, batch: Bindings) -> None:
        rows = np.arange(batch.count)
        for guard in self._scheduler.ir.guards:
            self._note_thresholds(guard)
            rows = rows[batch[guard][rows] != 0] if type(guard) is Size else rows
        for schedule in self.schedules:
            rows = self._left_by(schedule, batch, rows)
        while rows.size:
            sizes = _Questions(batch.at(rows[0]))
            try:
                schedule, _ = self._scheduler.schedule(sizes)
            except Error as error:
                rows = self._not_refused(batch, rows, sizes, error)
                continue
            self.schedules.append(schedule)
            if len(self.schedules) > _MAX_SCHEDULES:
                raise UnsupportedError(
                    f"Its tensors are laid out in over {_MAX_SCHEDULES} ways. Narrow the bounds."
                )
            rows = self._left_by(schedule, batch, rows)

    def _left_by(self, schedule: Schedule, batch: Bindings, rows: Array) -> Array:
        """Follow a schedule's calls. Return the rows that need another."""
        others = [rows[:0]]
        for call, (results, node) in schedule.calls.items():
            suited = [rows[:0]]
            for alternative, taking in self._leaves(call, node, batch, rows):
                if alternative.results is results:
                    self._reserve(call, alternative, batch, taking)
                (suited if alternative.results is results else others).append(taking)
            rows = np.concatenate(suited)
        for spec in [each.view.spec for each in schedule.transfers] if rows.size else ():
            sizes = Evaluator(batch.at(batch.largest(spec.nbytes, rows)))
            room = self._room(sizes(spec.nbytes), spec.nbytes)
            key = spec.shape, spec.dtype
            self.transferred[key] = max(self.transferred.get(key, 0), room)
        return np.concatenate(others)

    def _leaves(
        self, call: Call, node: Node | None, batch: Bindings, rows: Array
    ) -> Iterator[tuple[Alternative, Array]]:
        waiting: list[tuple[Any, Any, Array]] = [(call.tree, None, rows)]
        while waiting:
            children, value, rows = waiting.pop()
            while rows.size and value not in children:
                if len(call.alternatives) >= MAX_ALTERNATIVES:
                    raise located(_too_many(batch), node, {})
                sizes = _Questions(batch.at(rows[0]))
                try:
                    call.alternative(sizes)
                    assert value in children
                except Error as error:
                    rows = self._not_refused(batch, rows, sizes, located(error, node, {}))
            if rows.size and type(children[value]) is not tuple:
                yield children[value], rows
            elif rows.size:
                guard, children = children[value]
                self._note_thresholds(guard)
                values = batch[guard][rows]
                if (values == values[0]).all():
                    waiting.append((children, values[0].item(), rows))
                    continue
                if len(distinct := np.unique(values)) > MAX_ALTERNATIVES:
                    raise located(_too_many(batch, guard), node, {})
                waiting += [(children, each, rows[values == each]) for each in distinct.tolist()]

    def _reserve(self, call: Call, alternative: Alternative, batch: Bindings, rows: Array) -> None:
        self.alternatives.setdefault(call, {}).setdefault(alternative, batch.at(rows[0]))
        held = self.regions.setdefault(call, {})
        for region, spec, nbytes in alternative.needs:
            sizes = Evaluator(batch.at(batch.largest(nbytes, rows)))
            room = self._room(sizes(nbytes), nbytes) if spec.storage == "buffer" else sizes(nbytes)
            if region not in held or held[region][0] < room:
                held[region] = room, spec.at(sizes)

    def _room(self, seen: int, nbytes: Any) -> int:
        """A sample may have missed the size that needs most. Even an empty tensor is bound."""
        if self.is_sampled and type(nbytes) is Size:
            seen = min(seen + seen // 8, nbytes.high)
        return max(seen, 1)

    def _not_refused(self, batch: Bindings, rows: Array, sizes: Evaluator, error: Error) -> Array:
        """A graph need not work at every size. A call at such a size gets the error."""
        self.refusals.setdefault(tuple(sizes.items()), str(error))
        if len(self.refusals) > _MAX_REFUSALS:
            raise type(error)(f"It fails at too many sizes within the bounds, as here: {error}")
        alike = np.ones(rows.size, bool)
        for size, value in sizes.items():
            alike &= batch[size][rows] == value
        return rows[1:][~alike[1:]]

    def _note_thresholds(self, size: Any) -> None:
        if type(size) is int and size > 0:
            self._thresholds.add(min(size, 2**62))
        elif type(size) is Size and size not in self._searched:
            self._searched.add(size)
            for each in size.operands:
                self._note_thresholds(each)


def _too_many(batch: Bindings, guard: Size | None = None) -> Error:
    names = sorted(each.name for each in symbols_in(guard)) or batch.columns
    return UnsupportedError(
        f"A call is planned anew for each value of {' and '.join(names)}, and there are over "
        f"{MAX_ALTERNATIVES}. Narrow the bounds, as by torch._check, or fix that size."
    )
