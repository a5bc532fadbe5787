"""The tensors of an exported program, and the steps that load and reset them.

Loading folds the constants, so a file holds each weight once, whatever its profiles make of it.
"""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

from shaderloom.core.descriptions import Action, Description, Place, Row, Span
from shaderloom.core.dtypes import uint8
from shaderloom.core.errors import Error
from shaderloom.core.sizes import Evaluator
from shaderloom.core.specs import STORAGES, TensorSpec, dense_spec, texture_extent
from shaderloom.graph.calls import View, trace
from shaderloom.graph.exporting.container import Blobs
from shaderloom.graph.exporting.dispatches import Dispatches
from shaderloom.graph.ir import IR, Ref, State, map_refs
from shaderloom.graph.memory import ALIGNMENT, aligned
from shaderloom.graph.passes import foldable
from shaderloom.graph.schedule import located
from shaderloom.ops.planning.plan import Plan
from shaderloom.runtime.host import Array, check_fits

# Weights share buffers of up to this size, since a device may allow only 4,096 allocations.
_BLOCK_BYTES = 256 << 20


def tensor_of(out: Description, spec: TensorSpec) -> Span:
    dtypes = spec.dtype.code, spec.physical.code
    return out.tensor(spec.ndim, dtypes, STORAGES.index(spec.storage), spec.shape)


def _bytes(nbytes: int) -> TensorSpec:
    return TensorSpec((aligned(max(nbytes, 1)) // ALIGNMENT, ALIGNMENT), uint8, uint8, "buffer", ())


class Slots:
    def __init__(self, out: Description, plan: Plan, storage: str, blobs: Blobs) -> None:
        self._out, self._plan, self._storage, self._blobs = out, plan, storage, blobs
        self._slots: list[tuple[TensorSpec, Place, int, int]] = []
        self._loading: list[tuple[Action, Sequence[int], int]] = []
        self._resetting: list[Row] = []
        self.views: dict[Ref, View] = {}
        self.held: dict[Hashable, int] = {}
        """The slots of the constants and the states, which loading leaves on the device."""
        self.limits: dict[str, int] = {}
        """What its tensors need of a device."""
        # Where there is no slot to name, as for a port that is a number, rows name this one.
        self.add_bytes(0)

    def add(self, spec: TensorSpec, place: Place = Place.ON_DEVICE, within: Span = (0, 0)) -> int:
        """A window is `within` a slot, at an offset."""
        limit, amount = "maxStorageBufferRange", min(spec.nbytes, self._plan.max_bytes)
        if spec.storage != "buffer":
            profile = self._plan.capabilities
            extent = texture_extent(spec.shape, spec.physical, spec.storage, profile)
            limit = f"maxImageDimension{3 if spec.storage == 'texture' else 2}D"
            amount = max(extent or [0])
        self.limits[limit] = max(self.limits.get(limit, 0), amount)
        self._slots.append((spec, place, *within))
        return len(self._slots) - 1

    def add_bytes(self, nbytes: int, place: Place = Place.ON_DEVICE) -> int:
        """Memory that is not bound as a whole."""
        self._slots.append((_bytes(nbytes), place, 0, 0))
        return len(self._slots) - 1

    def add_window(self, parent: int, offset: int, nbytes: int) -> int:
        return self.add(_bytes(nbytes), Place.IN_WINDOW, (parent, offset))

    def fold(self, ir: IR, dispatches: Dispatches) -> IR:
        """Plan what `fold_constants` runs, and make the states. Return the rest of the graph."""

        def fetch(ref: Ref) -> View:
            if ref not in self.views:
                _, array, storage = ir.constants[ref]
                self.held[ref] = self._upload(array, self._declare(ref, storage))
            return self.views[ref]

        for node in (folded := dict.fromkeys(foldable(ir))):
            assert node.operator
            try:
                arguments = map_refs(node.arguments, fetch)
                traced = trace(self._plan, node.operator, arguments, Evaluator({}), self._storage)
                plan = traced.plan
                row = dispatches.of(plan, range(len(plan.slot_bytes)), {})
            except Error as error:
                raise located(error, node, {}) from None
            slots = [*map(self.held.__getitem__, node.inputs), *map(self.add, plan.allocations)]
            self._loading.append((Action.CALL, slots, row))
            for ref, each in zip(node.outputs, traced.results, strict=True):
                self.views[ref] = View(ref, each.slot_spec, plan.slot_bytes[each.slot])
                self.held[ref] = slots[each.slot]
        rest = replace(ir, nodes=tuple(x for x in ir.nodes if x not in folded), constants={})
        kept = [ref for ref in rest.users() if ref in self.views or ref in ir.constants]
        self.views = {ref: fetch(ref) for ref in kept}
        self.held = {ref: self.held[ref] for ref in kept}
        for state in ir.states:
            self._add_state(state)
        return rest

    def finish(self, allocated: Sequence[int]) -> list[Span]:
        """Return the schedules of loading, which also makes the `allocated`, and of resetting."""
        out, kept, steps = self._out, set(self.held.values()), list[Row]()
        last_use = {slot: n for n, (_, slots, _) in enumerate(self._loading) for slot in slots}
        for number, (action, slots, value) in enumerate(self._loading):
            done = [x for x in dict.fromkeys(slots) if x not in kept and last_use[x] == number]
            steps += out.step(action, slots, value), *(out.step(Action.RELEASE, [x]) for x in done)
        steps.append(out.step(Action.CALL, allocated, out.add("plan", 0, 0)))
        self._share_buffers([x for x in sorted(kept) if self._slots[x][0].storage == "buffer"])
        rows = [(*rest[:2], out.row(rest[2]), *tensor_of(out, spec)) for spec, *rest in self._slots]
        out.extend("slot", rows)
        return [out.extend("step", steps), out.extend("step", self._resetting)]

    def _share_buffers(self, slots: Sequence[int]) -> None:
        block, end = 0, _BLOCK_BYTES
        for slot in slots:
            spec = self._slots[slot][0]
            if end + (size := _bytes(spec.nbytes).nbytes) > _BLOCK_BYTES:
                block, end = self.add_bytes(0), 0
            self._slots[slot] = spec, Place.IN_WINDOW, block, end
            self._slots[block] = _bytes(end := end + size), Place.ON_DEVICE, 0, 0

    def _declare(self, ref: Ref, storage: str | None) -> TensorSpec:
        shape: Any = ref.shape
        spec = dense_spec(shape, ref.dtype, storage or self._storage, self._plan.capabilities)
        self.views[ref] = View(ref, spec, spec.nbytes)
        return spec

    def _upload(self, array: Array, spec: TensorSpec) -> int:
        check_fits(array, spec.dtype, spec.physical)
        slot = self.add(spec)
        self._loading.append((Action.UPLOAD, [slot], self._blobs.add_array(array, spec.dtype)))
        return slot

    def _add_state(self, state: State) -> None:
        spec = self._declare(state.ref, state.storage)
        slot = self.held[state.ref] = self.add(spec)
        if state.initial is None:
            self._resetting.append(self._out.step(Action.ZERO, [slot]))
        else:
            initial = self._upload(state.initial, spec._replace(storage="buffer"))
            self.held["initial", state.ref] = initial
            self._resetting.append(self._out.step(Action.COPY, [initial, slot], spec.nbytes))
