"""A program's recordings, by their sizes, and the one arena that they all use."""

from collections import OrderedDict
from collections.abc import Hashable, Mapping
from dataclasses import replace

from shaderloom.core.sizes import Evaluator, Symbol
from shaderloom.eager import Device, Tensor
from shaderloom.graph.arena import Arena, Bound, Placement, Reservations, covering
from shaderloom.graph.boundary import SymbolValues
from shaderloom.graph.ir import IR, Options, Ref
from shaderloom.graph.memory import aligned
from shaderloom.graph.persistent import view_of
from shaderloom.graph.ports import Resident
from shaderloom.graph.replay import Replay
from shaderloom.graph.schedule import Schedule, Scheduler
from shaderloom.graph.stages import Stage, stages_of
from shaderloom.ops.fusion.kernels import compile_generated
from shaderloom.ops.planning.plan import Plan

_MAX_PER_STAGE = 64
_MAX_PIPELINES = 1024
# For bindings that were not tried, where the planner may do a little worse.
_HEADROOM = 1 / 16
# Some bounds are seldom reached: that of a mask's count, and the huge ones that torch infers from
# an operator's own limit. Larger tensors of such sizes get room when a call needs it.
_MAX_GUESSED_BYTES, _HUGE_BOUND = 64 << 20, 1 << 24


class Replays:
    def __init__(
        self, device: Device, ir: IR, plan: Plan, options: Options, persistent: Mapping[Ref, Tensor]
    ) -> None:
        views = {ref: view_of(ref, tensor) for ref, tensor in persistent.items()}
        stages = stages_of(replace(ir, symbols=_up_to(ir.symbols, options.reserved_size)))
        self.schedulers = {x: Scheduler(x.ir, plan, options.storage, views) for x in stages}
        self.pipelines: set[object] = set()
        """Those of replays that have gone too, since other sizes will want them."""
        self._device, self._persistent = device, persistent
        self._kept: OrderedDict[Hashable, Replay] = OrderedDict()
        self._most = _MAX_PER_STAGE * len(self.schedulers)
        self._reserved, self._bound = Reservations(), dict[Schedule, Bound]()
        self.arena: Arena
        self._plan_ahead(ir)

    def find(self, key: Hashable) -> Replay | None:
        if replay := self._kept.get(key):
            self._kept.move_to_end(key)
        return replay

    def keep(self, key: Hashable, replay: Replay) -> Replay:
        self._kept[key] = replay
        if len(self.pipelines) > _MAX_PIPELINES:
            self.pipelines.clear()
        self.pipelines |= replay.pipelines
        if len(self._kept) > self._most:
            self._kept.popitem(last=False)
        return replay

    def of_stage(self, stage: Stage, binding: SymbolValues, resident: Resident) -> Replay:
        own = {each.name: binding[each.name] for each in stage.ir.symbols}
        key = stage, tuple(own.values()), resident
        return self.find(key) or self.keep(key, self.record(stage, own, resident))

    def record(
        self, stage: Stage, binding: SymbolValues, resident: Resident, profile: bool = False
    ) -> Replay:
        sizes = Evaluator(binding)
        schedule, choices = self.schedulers[stage].schedule(sizes)
        reserved = self._reserved.including(schedule, choices, sizes)
        if reserved is not self._reserved or len(self._bound) > self._most:
            self._bound.clear()
        if schedule not in self._bound:
            placement = reserved.place(schedule)
            if not self.arena.holds(placement.demand):
                larger = Arena(self._device, covering([self.arena.demand, placement.demand]))
                self._kept.clear()
                self._bound.clear()
                self.arena = larger
            self._bind(schedule, placement)
        # Only now, so that a size for which memory ran out costs later calls nothing.
        self._reserved, bound = reserved, self._bound[schedule]
        return Replay(self._device, schedule, choices, sizes, self.arena, bound, resident, profile)

    def _bind(self, schedule: Schedule, placement: Placement) -> None:
        persistent = {ref: tensor.memory for ref, tensor in self._persistent.items()}
        self._bound[schedule] = self.arena.bind(schedule, placement, persistent)

    def _plan_ahead(self, ir: IR) -> None:
        """Find the alternatives within the bounds, and allocate memory that serves them all."""
        schedulers, served = self.schedulers.values(), set[Schedule]()
        loose = {x.name for x in ir.symbols if x.name in ir.reads or (x.max or 0) >= _HUGE_BOUND}
        for scheduler in schedulers:
            for count, (schedule, choices, sizes) in enumerate(scheduler.explore()):
                is_guess = count and not loose.isdisjoint(sizes.binding)
                needs = (sizes(nbytes) for each in choices.values() for *_, nbytes in each.needs)
                if not is_guess or max(needs, default=0) <= _MAX_GUESSED_BYTES:
                    self._reserved = self._reserved.including(schedule, choices, sizes)
                    served.add(schedule)
        plans = (plan for each in schedulers for plan in each.plans)
        compile_generated(x.kernel for each in plans for x in each.dispatches)
        schedules = (x for each in schedulers for x in each.schedules if x in served)
        placements = {each: self._reserved.place(each) for each in schedules}
        demand = covering(each.demand for each in placements.values())
        demand.buffer = aligned(int(demand.buffer * (1 + _HEADROOM * bool(ir.symbols))))
        self.arena = Arena(self._device, demand)
        for schedule, placement in placements.items():
            self._bind(schedule, placement)


def _up_to(symbols: tuple[Symbol, ...], size: int | None) -> tuple[Symbol, ...]:
    return tuple(
        replace(s, max=max(min(s.max, size), s.example)) if s.max and size else s for s in symbols
    )
