"""`sl.Program`: a graph on a device, called with host arrays."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Mapping
from contextlib import suppress
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np

from shaderloom.core.dtypes import DType
from shaderloom.core.errors import ArgumentError, Error, did_you_mean
from shaderloom.eager import Device, Tensor
from shaderloom.graph import saving
from shaderloom.graph.arena import Arena, Demand, covering, lay_out
from shaderloom.graph.boundary import Boundary, SymbolValues, demanding_bindings
from shaderloom.graph.ir import IR, Dimension, Options, Ref, map_leaves
from shaderloom.graph.memory import aligned
from shaderloom.graph.operators import concrete, new_plan
from shaderloom.graph.passes import optimize, simplify
from shaderloom.graph.persistent import fold_constants, reset_state
from shaderloom.graph.recorder import open_device
from shaderloom.graph.replay import Replay
from shaderloom.graph.reports import MemoryUse, Profile, explain, timed_launches
from shaderloom.graph.schedule import Scheduler
from shaderloom.registry import Registry
from shaderloom.runtime.host import Array

_MAX_REPLAYS = 64
# Sizing the memory plans about this many nodes in all, over a number of bindings in this range.
_NODES_TRIED, _BINDINGS_TRIED = 4000, (8, 66)
# For bindings that were not tried, where the planner may do a little worse.
_HEADROOM = 1 / 16


class TensorType(NamedTuple):
    shape: tuple[Dimension, ...]
    dtype: DType


class Program:
    """Call it with NumPy arrays or DLPack tensors, by position or by name. It returns NumPy arrays.

    `Graph.compile` and `Program.load` make one. Calls from several threads take turns.
    """

    def __init__(self, ir: IR, options: Options, device: Device, registry: Registry) -> None:
        self.device, self.options = open_device(device), options
        self.callbacks_run: list[str] = []
        """The names of the callbacks that the last call ran on the host, in order."""
        self._source, self._registry = simplify(ir), registry
        self._lock = threading.RLock()
        self._replays: OrderedDict[tuple[int, ...], Replay] = OrderedDict()
        self._last: Replay | None = None
        self._interrupted = self._closed = False

        plan = new_plan(device, registry)
        self._optimized = optimize(self._source, options, plan)
        self._boundary = Boundary(self._optimized, options.force_fp16, device.float64_as_float32)
        self._binding = self._boundary.completed({})
        self._ir, self._persistent = fold_constants(self._optimized, device, plan, options.storage)
        for state in self._ir.states:
            shape: Any = state.ref.shape
            tensor = device.empty(shape, state.ref.dtype, state.storage or options.storage)
            self._persistent[state.ref] = tensor
        self.reset()
        self._scheduler = Scheduler(self._ir, plan, options.storage, self._persistent)
        self._arena = Arena(device, self._demand_of_bounds())
        # Only recording checks a kernel's arguments.
        if not ir.symbols or any(node.kernel for node in self._ir.nodes):
            self._replay(self._boundary.numbers(self._binding))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        boundary = self._boundary
        arrays, numbers = boundary.read(boundary.arrange(args, kwargs))
        with self._lock:
            return self._run(self._replay(numbers), arrays)

    @property
    def inputs(self) -> dict[str, Any]:
        """Each argument's shape and dtype, or its size, by name and in order."""
        return {each.name: _described(each.value) for each in self._ir.inputs}

    @property
    def outputs(self) -> Any:
        """Each result's shape and dtype, nested as a call returns them."""
        return map_leaves(self._ir.outputs, _described)

    @property
    def states(self) -> dict[str, Tensor]:
        """The tensors that stay on the device, by name. They can be read and written."""
        self._require_open()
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

    def memory(self, /, **sizes: int) -> MemoryUse:
        """The device memory at these sizes; by default, at those of the last call."""
        with self._lock:
            layout = lay_out(self._scheduler.schedule(self._binding_with(sizes)))
            held = {id(each.memory): each.memory.nbytes for each in self._persistent.values()}
            states = sum(each.nbytes for each in self.states.values())
            return MemoryUse(
                layout.demand.device_bytes,
                layout.live_bytes,
                self._arena.demand.device_bytes,
                sum(held.values()) - states,
                states,
            )

    def explain(self, /, **sizes: int) -> str:
        """A table of each node's variants, storage and memory, at sizes as for `memory`."""
        with self._lock:
            schedule = self._scheduler.schedule(self._binding_with(sizes))
            return explain(self._optimized, schedule, lay_out(schedule), self.memory(**sizes))

    def profile(self, /, *args: Any, **kwargs: Any) -> Profile:
        """Time each kernel on these arguments, or else on the last call's, or else on zeros.

        The states are left as they were.
        """
        boundary = self._boundary
        with self._lock:
            if args or kwargs:
                arrays, numbers = boundary.read(boundary.arrange(args, kwargs))
                binding = boundary.binding(numbers)
            else:
                binding, arrays = self._binding, self._last_arrays()
            replay = self._record(binding, profile=True)
            before = [(each, each.numpy()) for each in self.states.values()]
            # The first run may compile.
            for _ in range(2):
                try:
                    self._run(replay, arrays)
                finally:
                    for tensor, array in before:
                        tensor.write(array)
            return Profile(self.device.name, timed_launches(replay))

    def save(self, path: str | PathLike[str], *, kernels: bool = True) -> None:
        """Write one file. Without `kernels` it leaves out the standard library, and is smaller."""
        self._require_open()
        saving.save(_checked(path), self._source, self.options, self._registry, kernels)

    @classmethod
    def load(cls, path: str | PathLike[str], device: Device | None = None) -> Self:
        """Open a saved program, on any device."""
        target = open_device(device)
        with saving.loaded(_checked(path), target) as (ir, options, registry):
            return cls(ir, options, target, registry)

    def close(self) -> None:
        """Release the device memory now, rather than when the program is dropped."""
        with self._lock:
            if not self._closed:
                self._closed, self._last = True, None
                self._replays.clear()
                self._persistent.clear()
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

    def _binding_with(self, sizes: Mapping[str, int]) -> SymbolValues:
        self._require_open()
        return self._boundary.completed({**self._binding, **sizes})

    def _last_arrays(self) -> list[Array]:
        if self._last:
            return [port.read() for port in self._last.inputs]
        refs = [each.value for each in self._ir.inputs if isinstance(each.value, Ref)]
        return [np.zeros(concrete(ref.shape, self._binding, {}), ref.dtype.numpy) for ref in refs]

    def _run(self, replay: Replay, arrays: list[Array]) -> Any:
        if self._interrupted:
            # The device may still be reading the mapped memory.
            self.device.wait()
        self._last, self._binding = replay, replay.binding
        self._interrupted, self.callbacks_run = True, []
        outputs = replay.run(arrays, self.callbacks_run)
        self._interrupted = False
        return outputs

    def _replay(self, numbers: tuple[int, ...]) -> Replay:
        replays = self._replays
        if numbers in replays:
            replays.move_to_end(numbers)
            return replays[numbers]
        replay = replays[numbers] = self._record(self._boundary.binding(numbers))
        if len(replays) > _MAX_REPLAYS:
            replays.popitem(last=False)
        return replay

    def _record(self, binding: SymbolValues, profile: bool = False) -> Replay:
        self._require_open()
        schedule = self._scheduler.schedule(binding)
        layout = lay_out(schedule)
        if not self._arena.holds(layout.demand):
            self._arena = Arena(self.device, covering([self._arena.demand, layout.demand]))
            self._replays.clear()
        return Replay(self.device, schedule, layout, self._arena, self._persistent, profile)

    def _demand_of_bounds(self) -> Demand:
        demands = [lay_out(self._scheduler.schedule(self._binding)).demand]
        if not self._ir.symbols:
            return demands[0]
        fewest, most = _BINDINGS_TRIED
        count = min(max(_NODES_TRIED // (len(self._ir.nodes) + 1), fewest), most)
        for binding in demanding_bindings(self._ir.symbols, count):
            # A graph need not work at every size. A call at such a size gets the error.
            with suppress(Error):
                demands.append(lay_out(self._scheduler.schedule(binding)).demand)
        demand = covering(demands)
        demand.buffer = aligned(int(demand.buffer * (1 + _HEADROOM)))
        return demand


def _described(leaf: Any) -> Any:
    return TensorType(leaf.shape, leaf.dtype) if isinstance(leaf, Ref) else leaf


def _checked(path: str | PathLike[str]) -> str | PathLike[str]:
    if not isinstance(path, str | PathLike):
        raise ArgumentError(f"A program's file is named by a path, not by {path!r}.")
    return path
