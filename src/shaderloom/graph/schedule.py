"""Plans a graph at one binding of its sizes: a list of steps over numbered slots of memory."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from shaderloom.core.errors import Error, UnsupportedError
from shaderloom.core.specs import TensorSpec, dense_spec
from shaderloom.graph.ir import EMPTY, IR, Node, Ref, exact_key, leaves, map_leaves
from shaderloom.graph.kernels import open_bindings, storage_of, written_names
from shaderloom.graph.operators import (
    blank,
    call_operator,
    concrete,
    find_operator,
    internal_operator,
)
from shaderloom.graph.sizes import evaluate
from shaderloom.ops.families import slices
from shaderloom.ops.families.maps import copy
from shaderloom.ops.planning.plan import Dispatch, Plan, Value
from shaderloom.ops.planning.shapes import wrap_dim
from shaderloom.registry import Kernel

_MAX_FRAGMENTS = 4096


@dataclass(frozen=True, slots=True)
class View:
    slot: int
    spec: TensorSpec

    @property
    def shape(self) -> tuple[int, ...]:
        return self.spec.shape


class Slot(NamedTuple):
    spec: TensorSpec
    nbytes: int
    persistent: Ref | None = None
    """The constant or the state whose memory it is. Other slots are placed by lifetime."""


@dataclass(eq=False, slots=True)
class OperatorDispatch:
    """Its step has a slot for each of its tensors. Equal calls share it, and so its launch."""

    dispatch: Dispatch
    launch: Any = None


class KernelDispatch(NamedTuple):
    kernel: Kernel
    arguments: Mapping[str, Any]


class Transfer(NamedTuple):
    """A dense tensor's way to or from the host."""

    view: View
    to_host: bool


class StateUpdate(NamedTuple):
    """A copy from its step's first slot to the second."""

    nbytes: int


class HostCall(NamedTuple):
    args: Any
    """With the views that the steps before it brought to the host."""
    results: list[View]


class Step(NamedTuple):
    action: OperatorDispatch | KernelDispatch | Transfer | StateUpdate | HostCall
    slots: list[int]
    node: Node | None


@dataclass
class Schedule:
    binding: dict[str, int]
    slots: list[Slot] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    views: dict[Ref, View] = field(default_factory=dict)
    outputs: Any = None
    """With views for tensors, and integers for sizes."""


class _Fragment(NamedTuple):
    """The plan of one call. Its slots are the call's tensors, then its allocations."""

    allocations: list[TensorSpec]
    dispatches: list[OperatorDispatch]
    results: list[tuple[int, TensorSpec]]


@internal_operator
def dense_copy(input: Value, storage: str) -> Value:
    return copy(input, storage)


@internal_operator
def index_copy_in_place(input: Value, dim: int, index: Value, source: Value) -> Value:
    slices.write_slices(input, wrap_dim(dim, input.ndim), index, source)
    return input


@contextmanager
def blamed_on(node: Node | None, binding: Mapping[str, int]) -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise located(error, node, binding) from None


def located(error: Error, node: Node | None, binding: Mapping[str, int]) -> Error:
    """The same error, saying at which node and sizes it came."""
    place = [f"in {node.label or node.op}"] if node else []
    place += [f"{name}={value}" for name, value in binding.items()]
    return type(error)(f"{error} ({', '.join(place)})") if place else error


class Scheduler:
    """Makes the schedules of a graph. Equal calls are planned once, as a model's layers repeat."""

    def __init__(self, ir: IR, plan: Plan, storage: str, persistent: Mapping[Ref, Any]):
        """`persistent` has the tensor of each constant and state. Equal memories share a slot."""
        self.ir, self._plan, self._storage, self._persistent = ir, plan, storage, persistent
        self._fragments: dict[Hashable, _Fragment] = {}
        self._last_use: dict[Ref, float] = {
            ref: position for position, node in enumerate(ir.nodes) for ref in node.inputs
        }
        self._last_use.update(dict.fromkeys(ir.results, math.inf))

    def schedule(self, binding: dict[str, int]) -> Schedule:
        self._made = made = Schedule(binding)
        self._needed_until: dict[int, float] = {}
        self._node: Node | None = None
        try:
            self._start()
            for position, node in enumerate(self.ir.nodes):
                self._node = node
                arguments = concrete(node.arguments, binding, made.views)
                views = self._run(node, arguments, position)
                for ref, view in zip(node.outputs, views, strict=False):
                    self._name(ref, view)
                self._check(node, views)
            self._node = None
            self._finish()
        except Error as error:
            raise located(error, self._node, binding) from None
        return made

    def _start(self) -> None:
        slots, known = self._made.slots, dict[int, int]()
        states = {state.ref for state in self.ir.states}
        for ref, tensor in self._persistent.items():
            if id(tensor.memory) not in known:
                known[id(tensor.memory)] = len(slots)
                slots.append(Slot(tensor.spec, tensor.memory.nbytes, ref))
            self._name(ref, View(known[id(tensor.memory)], tensor.spec))
            if ref not in states:
                self._needed_until[known[id(tensor.memory)]] = math.inf
        for _, given, storage in self.ir.inputs:
            if isinstance(given, Ref):
                shape = concrete(given.shape, self._made.binding, {})
                self._name(given, self._upload(shape, given, storage or self._storage))

    def _run(self, node: Node, arguments: dict[str, Any], position: int) -> list[View]:
        if node.kernel:
            return self._kernel(node.kernel, arguments, position)
        if node.callback:
            args = map_leaves(arguments["args"], self._download)
            self._step(call := HostCall(args, []), [])
            for shape, ref in zip(arguments["shapes"], node.outputs, strict=True):
                call.results.append(self._upload(shape, ref, self._storage))
            return call.results
        if node.op == EMPTY:
            return [self._allocate(arguments["size"], node.outputs[0], arguments["storage"])]
        if node.op == "index_copy":
            target, others = arguments["input"], (arguments["index"], arguments["source"])
            if self._may_write(target, others, position):
                return self._call("index_copy_in_place", arguments)
        return self._call(node.op, arguments)

    def _finish(self) -> None:
        made = self._made
        outputs = concrete(self.ir.outputs, made.binding, made.views)
        made.outputs = map_leaves(outputs, self._download)
        changed = [(made.views[state.final], made.views[state.ref]) for state in self.ir.states]
        changed = [(new, old) for new, old in changed if new != old]
        # Every new value is set aside before any state is overwritten.
        targets = {old.slot for _, old in changed}
        sources = [self._dense(new, "buffer", fresh=new.slot in targets) for new, _ in changed]
        for source, (_, old) in zip(sources, changed, strict=True):
            self._step(StateUpdate(old.spec.nbytes), [source.slot, old.slot])

    def _kernel(self, kernel: Kernel, arguments: dict[str, Any], position: int) -> list[View]:
        names = [each.name for each in open_bindings(kernel)]
        tensors = {name: arguments[name] for name in names if isinstance(arguments.get(name), View)}
        for binding in open_bindings(kernel):
            if view := tensors.get(binding.name):
                others = [each for name, each in tensors.items() if name != binding.name]
                shared = binding.writes and not self._may_write(view, others, position)
                # The kernel may ask for its buffer's length.
                partial = view.spec.nbytes != self._made.slots[view.slot].nbytes
                tensors[binding.name] = self._dense(view, storage_of(binding), shared or partial)
        self._step(KernelDispatch(kernel, arguments | tensors), [v.slot for v in tensors.values()])
        return [tensors[name] for name in written_names(kernel)]

    def _may_write(self, target: View, others: Any, position: int) -> bool:
        """Whether nothing will miss the present elements of a tensor."""
        return (
            target.spec.is_dense
            and self._needed_until[target.slot] <= position
            and all(other.slot != target.slot for other in others)
        )

    def _call(self, name: str, arguments: Mapping[str, Any]) -> list[View]:
        slots = self._made.slots
        given = [leaf.slot for leaf in leaves(arguments) if isinstance(leaf, View)]
        key = (name, exact_key(arguments), *[slots[slot].nbytes for slot in given])
        fragment = self._fragments.get(key)
        if fragment is None:
            if len(self._fragments) >= _MAX_FRAGMENTS:
                self._fragments.clear()
            fragment = self._fragments[key] = self._fragment(name, arguments)
        given += range(len(slots), len(slots) + len(fragment.allocations))
        slots += [Slot(spec, spec.nbytes) for spec in fragment.allocations]
        for each in fragment.dispatches:
            self._step(each, [given[value.slot] for value in each.dispatch.tensors.values()])
        return [View(given[slot], spec) for slot, spec in fragment.results]

    def _fragment(self, name: str, arguments: Mapping[str, Any]) -> _Fragment:
        plan = blank(self._plan)

        def as_input(leaf: Any) -> Any:
            if not isinstance(leaf, View):
                return leaf
            return plan.input(leaf.spec, self._made.slots[leaf.slot].nbytes)

        op = find_operator(name, plan.registry)
        result = call_operator(plan, op, map_leaves(arguments, as_input), self._storage)
        values = [result] if isinstance(result, Value) else result
        return _Fragment(
            plan.allocations,
            [OperatorDispatch(each) for each in plan.dispatches if _has_work(each)],
            [(value.slot, value.unwindowed_spec) for value in values],
        )

    def _dense(self, view: View, storage: str, fresh: bool = False) -> View:
        if view.spec.is_dense and view.spec.storage == storage and not fresh:
            return view
        return self._call("dense_copy", {"input": view, "storage": storage})[0]

    def _allocate(self, shape: tuple[int, ...], ref: Ref, storage: str) -> View:
        spec = dense_spec(shape, ref.dtype, storage, self._plan.capabilities)
        self._made.slots.append(Slot(spec, spec.nbytes))
        return View(len(self._made.slots) - 1, spec)

    def _upload(self, shape: tuple[int, ...], ref: Ref, storage: str) -> View:
        view = self._allocate(shape, ref, storage)
        self._step(Transfer(view, to_host=False), [view.slot])
        return view

    def _download(self, leaf: Any) -> Any:
        if isinstance(leaf, View):
            leaf = leaf if leaf.spec.is_dense else self._dense(leaf, "buffer")
            self._step(Transfer(leaf, to_host=True), [leaf.slot])
        return leaf

    def _step(self, action: Any, slots: list[int]) -> None:
        self._made.steps.append(Step(action, slots, self._node))

    def _name(self, ref: Ref, view: View) -> None:
        self._made.views[ref] = view
        until = self._needed_until
        until[view.slot] = max(until.get(view.slot, -1), self._last_use.get(ref, -1))

    def _check(self, node: Node, views: list[View]) -> None:
        """Hold the node to the dtypes and shapes that the rest of the graph was recorded for."""
        binding = self._made.binding
        if len(views) == len(node.outputs) and all(
            view.spec.dtype is ref.dtype
            and len(view.shape) == len(ref.shape)
            and all(
                wanted is None or evaluate(wanted, binding) == size
                for wanted, size in zip(ref.shape, view.shape, strict=True)
            )
            for ref, view in zip(node.outputs, views, strict=True)
        ):
            return
        recorded = ", ".join(f"{ref.dtype} {ref.shape}" for ref in node.outputs)
        planned = ", ".join(f"{view.spec.dtype} {view.shape}" for view in views)
        raise UnsupportedError(f"{node.op} was recorded to give {recorded}, and gives {planned}.")


def _has_work(dispatch: Dispatch) -> bool:
    return all(dispatch.groups) if isinstance(dispatch.groups, tuple) else bool(dispatch.groups)
