"""`sl.Program`: a graph on a device, called with host arrays or device tensors."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from itertools import chain
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np

from shaderloom.core import profiles
from shaderloom.core.dtypes import DType
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.core.locks import fork_safe_lock
from shaderloom.core.sizes import Evaluator, evaluate
from shaderloom.eager import Device, Tensor, chosen_device, open_device
from shaderloom.eager.generator import generator_state
from shaderloom.graph import saving
from shaderloom.graph.arena import Arena, Bound, Placement, Reservations, covering
from shaderloom.graph.boundary import Boundary, SymbolValues
from shaderloom.graph.compiling import expressions_used, kernels_used, optimize
from shaderloom.graph.generator import GENERATOR
from shaderloom.graph.ir import IR, Dimension, Options, Ref, map_refs, refs_in
from shaderloom.graph.memory import aligned
from shaderloom.graph.passes import simplify
from shaderloom.graph.persistent import fold_constants, reset_state, view_of
from shaderloom.graph.ports import Resident
from shaderloom.graph.replay import Replay
from shaderloom.graph.reports import MemoryUse, Profile, explain, timed_launches
from shaderloom.graph.schedule import Schedule, Scheduler
from shaderloom.graph.stages import Stage, last_readers, stages_of
from shaderloom.ops.fusion.kernels import compile_generated
from shaderloom.ops.planning.operator import Trait
from shaderloom.registry import Registry
from shaderloom.runtime.host import Array

_MAX_REPLAYS = 64
_MAX_PIPELINES = 1024
# For bindings that were not tried, where the planner may do a little worse.
_HEADROOM = 1 / 16
# A mask is seldom all true, so larger tensors of sizes that are read get room when a call needs it.
_MAX_GUESSED_BYTES = 64 << 20

Places = tuple[int, ...]


class TensorType(NamedTuple):
    shape: tuple[Dimension, ...]
    dtype: DType


class Program:
    """Call it with NumPy arrays, DLPack tensors or its device's tensors, by position or by name.

    It returns NumPy arrays, and `on_device` returns device tensors.
    `Graph.compile` and `Program.load` make one. Calls from several threads take turns.
    """

    def __init__(self, ir: IR, options: Options, device: Device, registry: Registry) -> None:
        self.device, self.options = open_device(device), options
        self.callbacks_run: list[str] = []
        """The names of the callbacks that the last call ran on the host, in order."""
        self._source, self._registry = simplify(ir), registry
        self._lock = fork_safe_lock()
        self._replays: OrderedDict[Hashable, Replay] = OrderedDict()
        self._last: Replay | None = None
        self._last_given: list[Any] = []
        """In a program of several stages, whose ports they share."""
        self._pipelines: set[object] = set()
        """Those of replays that have gone too, since other sizes will want them."""
        self._unrestored: Sequence[tuple[Tensor, Array]] = []
        self._interrupted = self._closed = False

        plan = device.new_plan(registry)
        self._optimized = optimize(self._source, options, plan)
        self._boundary = Boundary(self._optimized, options.force_fp16, device.float64_as_float32)
        self._binding = self._boundary.completed({})
        self._output_places = tuple(range(len(refs_in(self._optimized.outputs))))
        self._ir, self._persistent = fold_constants(self._optimized, device, plan, options.storage)
        for state in self._ir.states:
            shape: Any = state.ref.shape
            tensor = device.empty(shape, state.ref.dtype, state.storage or options.storage)
            self._persistent[state.ref] = tensor
        self.reset()
        views = {ref: view_of(ref, tensor) for ref, tensor in self._persistent.items()}
        self._schedulers = {
            stage: Scheduler(stage.ir, plan, options.storage, views)
            for stage in stages_of(self._ir)
        }
        self._stages = list(self._schedulers)
        self._last_readers = last_readers(self._stages)
        self._reserved, self._bound = Reservations(), dict[Schedule, Bound]()
        self._arena: Arena
        self._plan_ahead()
        # Only recording checks the arguments of users' kernels.
        has_kernels = any(node.matches(Trait.FIXED_DTYPES) for node in self._ir.nodes)
        if ir.reads:
            for stage in self._stages * has_kernels:
                self._stage_replay(stage, self._binding, Resident())
        elif has_kernels or not ir.symbols:
            self._replay(self._boundary.numbers(self._binding))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        boundary = self._boundary
        tensors, numbers, resident = boundary.read(boundary.arrange(args, kwargs), self.device)
        with self._lock:
            return self._call_with(tensors, numbers, resident, ())

    def on_device(self, /, *args: Any, **kwargs: Any) -> Any:
        """The same call, whose results stay on the device as new tensors, in buffers."""
        boundary = self._boundary
        tensors, numbers, resident = boundary.read(boundary.arrange(args, kwargs), self.device)
        with self._lock:
            return self._call_with(tensors, numbers, resident, self._output_places)

    @property
    def inputs(self) -> dict[str, Any]:
        """Each argument's shape and dtype, or its size, by name and in order."""
        return {each.name: _described(each.value) for each in self._ir.inputs}

    @property
    def outputs(self) -> Any:
        """Each result's shape and dtype, nested as a call returns them."""
        return map_refs(self._ir.outputs, _described)

    @property
    def states(self) -> dict[str, Tensor]:
        """The tensors that stay on the device, by name. They can be read and written."""
        self._require_open()
        self._restore_states()
        return {state.name: self._persistent[state.ref] for state in self._ir.states}

    def reset(self, *names: str) -> None:
        """Give the named states, or all, their initial values."""
        with self._lock:
            states = self.states
            for name in names:
                if name not in states:
                    raise ArgumentError(f"There is no state '{name}'.{did_you_mean(name, states)}")
            for state in self._ir.states:
                if state.name in names or not names:
                    reset_state(state, states[state.name])

    def manual_seed(self, seed: int) -> None:
        """Restart its random numbers, as `Device.manual_seed` does those of eager calls."""
        words = generator_state(seed)
        with self._lock:
            if GENERATOR in (states := self.states):
                states[GENERATOR].write(words)

    def memory(self, /, **sizes: int) -> MemoryUse:
        """The device memory at these sizes; by default, at those of the last call."""
        with self._lock:
            uses = [self._report(stage, sizes)[-1] for stage in self._stages]
            return MemoryUse(*map(max, zip(*uses, strict=True)))

    def explain(self, /, **sizes: int) -> str:
        """A table of each node's variants, storage and memory, at sizes as for `memory`."""
        with self._lock:
            parts = {x: x.ir if self._ir.reads else self._optimized for x in self._stages}
            return "\n\n".join(explain(ir, *self._report(x, sizes)) for x, ir in parts.items())

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time each kernel on these arguments, or else on the last call's, or else on zeros.

        The states are left as they were.
        """
        boundary = self._boundary
        with self._lock:
            self.device.require_open()
            if args or kwargs:
                tensors, numbers, _ = boundary.read(boundary.arrange(args, kwargs), self.device)
            else:
                numbers, tensors = boundary.numbers(self._binding), self._last_inputs()
            binding, replays = self._bind_sizes(numbers), dict[Stage, Replay]()

            def replay_of(stage: Stage, sizes: SymbolValues, resident: Resident) -> Replay:
                replays[stage] = self._record(stage, sizes, resident, profile=True)
                return replays[stage]

            before = [(each, each.numpy()) for each in self.states.values()]
            # The first run may compile.
            for _ in range(2):
                self._unrestored = before
                try:
                    self._run_stages(replay_of, binding, tensors, ())
                finally:
                    self._restore_states()
            return Profile(self.device.name, timed_launches(replays.values()))

    def save(self, path: str | PathLike[str], *, kernels: bool = True) -> None:
        """Write one file. Without `kernels` it leaves the standard ones out, and is smaller."""
        self._require_savable()
        plan = self.device.new_plan(self._registry)
        used = (kernels_used if kernels else expressions_used)(self._source, self.options, plan)
        saving.save(path, self._source, self.options, plan, used)

    def export(
        self,
        path: str | PathLike[str],
        target: profiles.Profile | Iterable[profiles.Profile] | None = None,
    ) -> None:
        """Write one file for the C runtime.

        `target` is a device profile or several, by default this device.
        """
        from shaderloom.graph import exporting

        self._require_savable()
        plan = self.device.new_plan(self._registry)
        exporting.export(path, self._source, self.options, plan, target)

    @classmethod
    def load(cls, path: str | PathLike[str], device: Device | None = None) -> Self:
        """Open a saved program, on any device: by default the current one, or else the best."""
        target = open_device(chosen_device(device))
        with saving.loaded(path, target) as (ir, options, registry):
            return cls(ir, options, target, registry)

    def close(self) -> None:
        """Release the device memory now, rather than when the program is dropped."""
        with self._lock:
            if not self._closed:
                self._closed, self._last = True, None
                self._replays.clear()
                self._persistent.clear()
                self._bound.clear()
                self._pipelines.clear()
                self._unrestored, self._last_given = [], []
                del self._arena

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Program({', '.join(self._boundary.names)}) of {len(self._ir.nodes)} nodes>"

    def _require_open(self) -> None:
        if self._closed:
            raise ArgumentError("The program is closed.")

    def _require_savable(self) -> None:
        """Raise unless a file can stand for this program."""
        self._require_open()

    def _report(self, stage: Stage, given: Mapping[str, int]) -> tuple[Any, ...]:
        """Place the tensors as if for these sizes alone."""
        self._require_open()
        sizes = Evaluator(self._boundary.completed({**self._binding, **given}))
        schedule, choices = self._schedulers[stage].schedule(sizes)
        placement = Reservations().including(schedule, choices, sizes).place(schedule)
        held = {id(each.memory): each.memory.nbytes for each in self._persistent.values()}
        states = sum(each.nbytes for each in self.states.values())
        peak, reserved = placement.demand.device_bytes, self._arena.device_bytes
        use = MemoryUse(peak, placement.live_bytes, reserved, sum(held.values()) - states, states)
        return schedule, choices, sizes, placement, use

    def _last_inputs(self) -> list[Any]:
        if self._last_given:
            return self._last_given
        if self._last and not self._ir.reads:
            return [port.read() for port in self._last.inputs]
        refs = [each.value for each in self._ir.inputs if isinstance(each.value, Ref)]
        return [np.zeros(evaluate(ref.shape, self._binding), ref.dtype.numpy) for ref in refs]

    def _restore_states(self) -> None:
        """Undo a profiled run. If that is interrupted, the next use of the states goes on."""
        if self._unrestored:
            with self._lock:
                for tensor, array in self._unrestored:
                    tensor.write(array)
                self._unrestored = []

    def _call_with(
        self, tensors: list[Any], numbers: Places, resident: Places, kept: Places
    ) -> Any:
        """`resident` and `kept` are the places of the inputs and outputs that are on the device."""
        # Mapped memory may be shared with the parent of a forked process.
        self.device.require_open()
        if self._unrestored:
            self._restore_states()
        if self._ir.reads:
            self._require_open()
            return self._run_stages(self._stage_replay, self._bind_sizes(numbers), tensors, kept)
        replay = self._replay(numbers, resident, kept)
        self._binding, self.callbacks_run = replay.binding, []
        return self._run(replay, tensors)

    def _run_stages(
        self,
        replay_of: Callable[[Stage, SymbolValues, Resident], Replay],
        binding: SymbolValues,
        tensors: list[Any],
        kept: Places,
    ) -> Any:
        given = [each.value for each in self._ir.inputs if isinstance(each.value, Ref)]
        held, self.callbacks_run = dict(zip(given, tensors, strict=True)), []
        self._binding, self._last_given = binding, tensors if self._ir.reads else []
        for number, stage in enumerate(self._stages):
            own = [held[ref] for ref in stage.inputs]
            held = {ref: x for ref, x in held.items() if self._last_readers.get(ref, 0) > number}
            inputs = tuple(n for n, each in enumerate(own) if not isinstance(each, np.ndarray))
            carried = tuple(range(len(stage.reads), len(stage.reads) + len(stage.carried)))
            resident = Resident(inputs, carried if stage.reads else kept)
            outputs = self._run(replay_of(stage, self._binding, resident), own)
            if stage.reads:
                read = dict(zip(stage.reads, map(int, outputs[0]), strict=True))
                self._binding = self._boundary.including(self._binding, read)
                held.update(zip(stage.carried, outputs[1], strict=True))
        return outputs

    def _run(self, replay: Replay, tensors: list[Any]) -> Any:
        if self._interrupted:
            # The device may still be reading the mapped memory.
            self.device.drain()
        self._last, self._interrupted = replay, True
        outputs = replay.run(tensors, self.callbacks_run)
        self._interrupted = False
        return outputs

    def _bind_sizes(self, numbers: Places) -> SymbolValues:
        return self._boundary.binding(numbers)

    def _replay(self, numbers: Places, resident: Places = (), kept: Places = ()) -> Replay:
        """That of a program of one stage, which a warm call finds without binding its sizes."""
        if replay := self._replays.get(key := (numbers, resident, kept)):
            if replay is not self._last:
                self._replays.move_to_end(key)
            return replay
        binding = self._bind_sizes(numbers)
        return self._keep(key, self._record(self._stages[0], binding, Resident(resident, kept)))

    def _stage_replay(self, stage: Stage, binding: SymbolValues, resident: Resident) -> Replay:
        own = {each.name: binding[each.name] for each in stage.ir.symbols}
        key = stage, tuple(own.values()), resident
        return self._keep(key, self._replays.get(key) or self._record(stage, own, resident))

    def _keep(self, key: Hashable, replay: Replay) -> Replay:
        self._replays[key] = replay
        self._replays.move_to_end(key)
        if len(self._pipelines) > _MAX_PIPELINES:
            self._pipelines.clear()
        self._pipelines |= replay.pipelines
        if len(self._replays) > _MAX_REPLAYS * len(self._stages):
            self._replays.popitem(last=False)
        return replay

    def _record(
        self, stage: Stage, binding: SymbolValues, resident: Resident, profile: bool = False
    ) -> Replay:
        self._require_open()
        sizes = Evaluator(binding)
        schedule, choices = self._schedulers[stage].schedule(sizes)
        reserved = self._reserved.including(schedule, choices, sizes)
        if reserved is not self._reserved or len(self._bound) > _MAX_REPLAYS * len(self._stages):
            self._bound.clear()
        if schedule not in self._bound:
            placement = reserved.place(schedule)
            if not self._arena.holds(placement.demand):
                larger = Arena(self.device, covering([self._arena.demand, placement.demand]))
                self._replays.clear()
                self._bound.clear()
                self._arena = larger
            self._bind(schedule, placement)
        # Only now, so that a size for which memory ran out costs later calls nothing.
        self._reserved, bound = reserved, self._bound[schedule]
        return Replay(self.device, schedule, choices, sizes, self._arena, bound, resident, profile)

    def _bind(self, schedule: Schedule, placement: Placement) -> None:
        persistent = {ref: tensor.memory for ref, tensor in self._persistent.items()}
        self._bound[schedule] = self._arena.bind(schedule, placement, persistent)

    def _plan_ahead(self) -> None:
        """Find the alternatives within the bounds, and allocate memory that serves them all."""
        schedulers = self._schedulers.values()
        for scheduler in schedulers:
            for count, (schedule, choices, sizes) in enumerate(scheduler.explore()):
                is_guess = count and not self._ir.reads.keys().isdisjoint(sizes.binding)
                needs = (sizes(nbytes) for each in choices.values() for *_, nbytes in each.needs)
                if not is_guess or max(needs, default=0) <= _MAX_GUESSED_BYTES:
                    self._reserved = self._reserved.including(schedule, choices, sizes)
        plans = chain.from_iterable(each.plans for each in schedulers)
        compile_generated(x.kernel for each in plans for x in each.dispatches)
        placements = {x: self._reserved.place(x) for each in schedulers for x in each.schedules}
        demand = covering(each.demand for each in placements.values())
        demand.buffer = aligned(int(demand.buffer * (1 + _HEADROOM * bool(self._ir.symbols))))
        self._arena = Arena(self.device, demand)
        for schedule, placement in placements.items():
            self._bind(schedule, placement)


def _described(leaf: Any) -> Any:
    return TensorType(leaf.shape, leaf.dtype) if isinstance(leaf, Ref) else leaf
