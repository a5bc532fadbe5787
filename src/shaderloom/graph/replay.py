"""A schedule as recorded commands, from its input ports to its output ports."""

from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from shaderloom.core.errors import ArgumentError, Error
from shaderloom.core.sizes import Evaluator
from shaderloom.eager import Device
from shaderloom.eager.running import prepare
from shaderloom.graph.arena import Arena, Bound
from shaderloom.graph.calls import Call, View
from shaderloom.graph.ir import Node
from shaderloom.graph.memory import aligned
from shaderloom.graph.ports import DevicePort, HostPort, Resident
from shaderloom.graph.schedule import Choices, HostCall, Schedule, StateUpdate, Transfer, located
from shaderloom.runtime import HostMemory, Launch, Memory, Recording
from shaderloom.runtime.bundle import Bundle
from shaderloom.runtime.host import read_host

_MAX_BUNDLED = 64


class Replay:
    """One recording; or, around each callback, one before it and one after."""

    def __init__(
        self,
        device: Device,
        schedule: Schedule,
        choices: Choices,
        sizes: Evaluator,
        arena: Arena,
        bound: Bound,
        resident: Resident,
        profile: bool = False,
    ) -> None:
        self.binding = sizes.binding
        self.inputs: list[HostPort | DevicePort] = []
        self.recordings: list[Recording] = [device.recording(profile, arena.fault_records)]
        self._device, self._arena, self._profile, self._sizes = device, arena, profile, sizes
        self._calls: list[tuple[Recording, Node, HostCall]] = []
        self._resident, self._offsets = resident, {False: 0, True: 0}
        self._unread = deque[HostPort | DevicePort]()
        """The ports of results and of callbacks' arguments that have no reader yet, in order."""
        self._returned: dict[View, HostPort | DevicePort] = {}
        """Those of what callbacks return."""
        self._node: Node | None = None
        launches, pickers = list[Launch](), dict[Call, Any]()
        try:
            for call, each in choices.items():
                self._node, pickers[call] = schedule.calls[call][1], ()
                for launch, pick in prepare(device, each.plan, sizes, each.slots, bound.oversized):
                    pickers[call] += ((len(launches), launch.binder.signature, pick),)
                    launches.append(launch)
            # Most sizes bind the same memories in the same way, and so share their bundles.
            if (key := tuple(pickers.values())) not in bound.bundled:
                if len(bound.bundled) >= _MAX_BUNDLED:
                    bound.bundled.clear()
                bound.bundled[key] = self._bundled(schedule, bound, launches, pickers)
            actions, self.launchers = bound.bundled[key]
            for action, memories, self._node in actions:
                self._record(action, launches, memories)
        except Error as error:
            raise located(error, self._node, self.binding) from None
        self.recordings[-1].finish()
        self._outputs = self._reader(schedule.outputs)
        self.pipelines = {launch.pipeline for launch in launches}

    def run(self, tensors: Sequence[Any], callbacks_run: list[str]) -> Any:
        for port, tensor in zip(self.inputs, tensors, strict=True):
            port.write(tensor)
        for recording, node, call in self._calls:
            recording.run_and_wait()
            callbacks_run.append(node.op)
            self._call_host(node, call)
        self.recordings[-1].run_and_wait()
        return self._outputs()

    def _bundled(
        self, schedule: Schedule, bound: Bound, launches: list[Launch], pickers: Any
    ) -> Any:
        """The steps, with consecutive launches in one bundle; and the node of each launch."""
        actions, nodes = list[Any](), list[Node | None]()
        for (action, _, node), memories in zip(schedule.steps, bound.memories, strict=True):
            self._node = node
            if type(action) is not Call:
                actions.append((action, memories, node))
            for index, _, pick in pickers[action] if type(action) is Call else ():
                if not actions or type(actions[-1][0]) is not Bundle:
                    actions.append((self.recordings[0].bundle(), (), None))
                actions[-1][0].add(index, launches[index], pick(memories))
                nodes.append(node)
        return actions, nodes

    def _record(self, action: Any, launches: list[Launch], memories: Sequence[Memory]) -> None:
        recording, node = self.recordings[-1], self._node
        match action:
            case Bundle():
                recording.extend(action, launches, lazily=bool(self.binding))
            case Transfer(view, to_host):
                self._transfer(view, to_host, memories[0])
            case StateUpdate(nbytes):
                recording.copy(memories[0], memories[1], nbytes)
            case HostCall(args):
                assert node is not None
                recording.finish()
                self._calls.append((recording, node, action._replace(args=self._reader(args))))
                self.recordings.append(
                    self._device.recording(self._profile, self._arena.fault_records)
                )

    def _transfer(self, view: View, outward: bool, memory: Memory) -> None:
        """Record a copy to or from a new port. Those of a node are a callback's, on the host."""
        spec, resident = view.spec.at(self._sizes), self._resident
        ports, places = (
            (self._unread, resident.outputs) if outward else (self.inputs, resident.inputs)
        )
        on_device = self._node is None and len(ports) in places
        window = self._arena.ports(outward, on_device).window(self._offsets[outward], spec.nbytes)
        self._offsets[outward] += aligned(spec.nbytes)
        port = (
            HostPort(window, spec)
            if isinstance(window, HostMemory)
            else DevicePort(self._device, window, spec)
        )
        source, target = (memory, window) if outward else (window, memory)
        self.recordings[-1].copy(source, target, spec.nbytes)
        if outward or self._node is None:
            ports.append(port)
        else:
            self._returned[view] = port

    def _reader(self, data: Any) -> Callable[[], Any]:
        """Return what builds nested data anew, with copies of the tensors last brought back."""
        if isinstance(data, View):
            return self._unread.popleft().read
        if isinstance(data, dict):
            named = {key: self._reader(each) for key, each in data.items()}
            return lambda: {key: read() for key, read in named.items()}
        if isinstance(data, tuple | list):
            kind, readers = type(data), [self._reader(each) for each in data]
            return lambda: kind([read() for read in readers])
        value = self._sizes(data)
        return lambda: value

    def _call_host(self, node: Node, call: HostCall) -> None:
        assert node.callback is not None
        returned = node.callback(*call.args())
        listed = returned if isinstance(returned, tuple | list) else [returned]
        arrays: list[Any] = [read_host(each)[0] for each in listed] if call.results else []
        got, wanted = [x.shape for x in arrays], [self._sizes(x.spec.shape) for x in call.results]
        if got != wanted:
            raise ArgumentError(f"The callback {node.op} must return shapes {wanted}, not {got}.")
        for view, array in zip(call.results, arrays, strict=True):
            self._returned[view].write(array)
