"""A schedule as recorded commands, from mapped memory to mapped memory."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from shaderloom.core.errors import ArgumentError, Error
from shaderloom.core.specs import TensorSpec
from shaderloom.eager import Device, Tensor
from shaderloom.graph.arena import Arena, Placement
from shaderloom.graph.ir import Node, Ref, map_leaves
from shaderloom.graph.memory import aligned
from shaderloom.graph.schedule import (
    HostCall,
    KernelDispatch,
    OperatorDispatch,
    Schedule,
    StateUpdate,
    Step,
    Transfer,
    View,
    located,
)
from shaderloom.runtime import HostMemory, Memory, Recording
from shaderloom.runtime.host import Array, check_fits, convert_into, read_host, storage_type


class Port:
    """A tensor's elements in mapped memory."""

    def __init__(self, memory: HostMemory, spec: TensorSpec) -> None:
        self._spec, self._logical = spec, spec.dtype.numpy
        self._flat = memory.array.view(storage_type(spec.physical))
        self._array = self._flat.reshape(spec.shape)
        self._as_is = self._array.dtype == self._logical

    def write(self, array: Array) -> None:
        if self._as_is and array.dtype == self._logical:
            self._array[...] = array
        else:
            check_fits(array, self._spec.dtype, self._spec.physical)
            convert_into(self._flat, array, 0, self._spec.dtype)

    def read(self) -> Array:
        if self._as_is:
            return self._array.copy()
        with np.errstate(invalid="ignore"):
            return self._array.astype(self._logical)


class Replay:
    """One recording; or, around each callback, one before it and one after."""

    def __init__(
        self,
        device: Device,
        schedule: Schedule,
        layout: Placement,
        arena: Arena,
        persistent: Mapping[Ref, Tensor],
        profile: bool = False,
    ) -> None:
        self.binding = schedule.binding
        self.inputs: list[Port] = []
        self.recordings: list[Recording] = [device.recording(profile)]
        self.launchers: list[Node | None] = []
        """The node of each launch."""
        self._device, self._arena, self._profile = device, arena, profile
        self._calls: list[tuple[Node, HostCall]] = []
        self._ports: dict[tuple[View, bool], Port] = {}
        self._mapped = {False: 0, True: 0}
        self._memories = {
            slot: arena.memory(place, schedule.slots[slot].nbytes)
            for slot, place in layout.places.items()
        } | {
            n: persistent[s.persistent].memory for n, s in enumerate(schedule.slots) if s.persistent
        }
        for step in schedule.steps:
            try:
                self._record(step)
            except Error as error:
                raise located(error, step.node, self.binding) from None
        self.recordings[-1].finish()
        self._outputs = self._reader(schedule.outputs)

    def run(self, arrays: Sequence[Array], callbacks_run: list[str]) -> Any:
        for port, array in zip(self.inputs, arrays, strict=True):
            port.write(array)
        for number, (node, call) in enumerate(self._calls):
            self.recordings[number].run()
            self._device.wait()
            callbacks_run.append(node.op)
            self._call_host(node, call)
        self.recordings[-1].run()
        self._device.wait()
        return self._outputs()

    def _record(self, step: Step) -> None:
        action, recording = step.action, self.recordings[-1]
        memories = [self._memories[slot] for slot in step.slots]
        match action:
            case OperatorDispatch(dispatch):
                if action.launch is None:
                    action.launch = self._device.prepare(
                        dispatch.kernel, dispatch.groups, dispatch.values
                    )
                bound: dict[str, Memory] = {
                    name: memory.window(*value.window) if value.window else memory
                    for (name, value), memory in zip(
                        dispatch.tensors.items(), memories, strict=True
                    )
                }
                recording.launch(action.launch, [bound[n] for n in action.launch.binding_names])
                self.launchers.append(step.node)
            case KernelDispatch(kernel, arguments):
                named = map_leaves(arguments, self._as_tensor)
                launch, memories = self._device._signature(kernel).bind(named.pop("groups"), named)
                recording.launch(launch, memories)
                self.launchers += [step.node] * bool(launch.pieces)
            case Transfer(view, to_host):
                mapped = self._arena.download if to_host else self._arena.upload
                window = mapped.window(self._mapped[to_host], view.spec.nbytes)
                assert isinstance(window, HostMemory)
                self._mapped[to_host] += aligned(view.spec.nbytes)
                self._ports[view, to_host] = port = Port(window, view.spec)
                source, target = (memories[0], window) if to_host else (window, memories[0])
                recording.copy(source, target, view.spec.nbytes)
                if not to_host and step.node is None:
                    self.inputs.append(port)
            case StateUpdate(nbytes):
                recording.copy(memories[0], memories[1], nbytes)
            case HostCall(args):
                assert step.node is not None
                recording.finish()
                self._calls.append((step.node, action._replace(args=self._reader(args))))
                self.recordings.append(self._device.recording(self._profile))

    def _as_tensor(self, leaf: Any) -> Any:
        if not isinstance(leaf, View):
            return leaf
        return Tensor(self._device, leaf.spec, self._memories[leaf.slot])

    def _reader(self, data: Any) -> Callable[[], Any]:
        """Return what builds nested data anew, with copies of the tensors last brought back."""
        if isinstance(data, View):
            return self._ports[data, True].read
        if isinstance(data, dict):
            named = {key: self._reader(each) for key, each in data.items()}
            return lambda: {key: read() for key, read in named.items()}
        if isinstance(data, tuple | list):
            kind, readers = type(data), [self._reader(each) for each in data]
            return lambda: kind([read() for read in readers])
        return lambda: data

    def _call_host(self, node: Node, call: HostCall) -> None:
        assert node.callback is not None
        returned = node.callback(*call.args())
        listed = returned if isinstance(returned, tuple | list) else [returned]
        arrays = [read_host(each)[0] for each in listed] if call.results else []
        got, wanted = ([each.shape for each in side] for side in (arrays, call.results))
        if got != wanted:
            raise ArgumentError(f"The callback {node.op} must return shapes {wanted}, not {got}.")
        for view, array in zip(call.results, arrays, strict=True):
            self._ports[view, False].write(array)
