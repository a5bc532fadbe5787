"""`sl.Program`: a graph on a device, called with host arrays or device tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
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
from shaderloom.graph.arena import Reservations
from shaderloom.graph.boundary import Boundary, SymbolValues
from shaderloom.graph.compiling import expressions_used, kernels_used, optimize
from shaderloom.graph.generator import GENERATOR
from shaderloom.graph.ir import IR, Dimension, Options, Ref, map_refs, refs_in
from shaderloom.graph.passes import simplify
from shaderloom.graph.persistent import fold_constants, reset_state
from shaderloom.graph.ports import Resident
from shaderloom.graph.replay import Replay
from shaderloom.graph.replays import Replays
from shaderloom.graph.reports import MemoryUse, Profile, explain, timed_launches
from shaderloom.graph.stages import Stage, last_readers
from shaderloom.ops.planning.operator import Trait
from shaderloom.registry import Registry
from shaderloom.runtime.host import Array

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
        self._last: Replay | None = None
        self._last_given: list[Any] = []
        """In a program of several stages, whose ports they share."""
        self._unrestored: Sequence[tuple[Tensor, Array]] = []
        self._interrupted = self._closed = False
        self._version = 0
        """Counts the calls and resets, after which the states may be others."""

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
        self._replays = Replays(device, self._ir, plan, options, self._persistent)
        self._stages = list(self._replays.schedulers)
        self._last_readers = last_readers(self._stages)
        # Only recording checks the arguments of users' kernels.
        has_kernels = any(node.matches(Trait.FIXED_DTYPES) for node in self._ir.nodes)
        if ir.reads:
            for stage in self._stages * has_kernels:
                self._replays.of_stage(stage, self._binding, Resident())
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
            self._version += 1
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
                replays[stage] = self._replays.record(stage, sizes, resident, profile=True)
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
                self._persistent.clear()
                self._unrestored, self._last_given = [], []
                del self._replays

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
        schedule, choices = self._replays.schedulers[stage].schedule(sizes)
        placement = Reservations().including(schedule, choices, sizes).place(schedule)
        held = {id(each.memory): each.memory.nbytes for each in self._persistent.values()}
        states = sum(each.nbytes for each in self.states.values())
        peak, reserved = placement.demand.device_bytes, self._replays.arena.device_bytes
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
        """`resident` and `kept` are the places of the inputs and the outputs on the device."""
        # Mapped memory may be shared with the parent of a forked process.
        self.device.require_open()
        self._require_open()
        if self._unrestored:
            self._restore_states()
        if self._ir.reads:
            return self._run_stages(
                self._replays.of_stage, self._bind_sizes(numbers), tensors, kept
            )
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
        self._last, self._interrupted, self._version = replay, True, self._version + 1
        outputs = replay.run(tensors, self.callbacks_run)
        self._interrupted = False
        return outputs

    def _bind_sizes(self, numbers: Places) -> SymbolValues:
        return self._boundary.binding(numbers)

    def _replay(self, numbers: Places, resident: Places = (), kept: Places = ()) -> Replay:
        """That of a program of one stage, which a warm call finds without binding its sizes."""
        replays, key = self._replays, (numbers, resident, kept)
        if replay := replays.find(key):
            return replay
        binding, places = self._bind_sizes(numbers), Resident(resident, kept)
        return replays.keep(key, replays.record(self._stages[0], binding, places))


def _described(leaf: Any) -> Any:
    return TensorType(leaf.shape, leaf.dtype) if isinstance(leaf, Ref) else leaf
