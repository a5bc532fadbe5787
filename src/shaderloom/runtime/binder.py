"""Turns a kernel, its workgroup counts and its constants into a launch."""

import operator
import weakref
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.registry.bindings import FAULT_BINDING, FIRST_GROUP
from shaderloom.registry.interface import Member
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.context import Context
from shaderloom.runtime.layouts import BindingPoint
from shaderloom.runtime.memory import Buffer, Memory
from shaderloom.runtime.packing import Packer, pack_scalar
from shaderloom.runtime.pipelines import Pipeline, Pipelines, require
from shaderloom.runtime.unbound import Unbound

_MAX_PATTERNS = 256

Piece = tuple[bytes, int, int, int]
"""The push constants and the workgroup counts of one `vkCmdDispatch`."""


@dataclass(slots=True, eq=False)
class Launch:
    """A dispatch with all but its memories settled. It can be kept and used again."""

    kernel: Kernel
    binder: "Binder"
    pipeline: Pipeline | None
    """None when there are no workgroups."""
    pieces: Sequence[Piece]
    unbound: Unbound | None = None

    @property
    def addressed(self) -> Sequence[Buffer]:
        """The memories that its arguments give by their addresses."""
        return (*self.unbound.reads, *self.unbound.writes) if self.unbound else ()

    @property
    def binding_names(self) -> tuple[str, ...]:
        """The bindings that need a memory, in the order that `launch` takes them."""
        return self.binder.binding_names


@dataclass(slots=True)
class Overrides:
    """Specialization constants that callers set, and the pipelines that their values have made."""

    names: tuple[str, ...]
    packer: Packer
    pipelines: dict[bytes, weakref.ref[Pipeline]] = field(default_factory=dict)
    latest: Pipeline | None = None
    """Kept for `dispatch`, which keeps no launch."""


class Binder:
    """All that can be worked out once for a kernel on a device. It does not keep the kernel."""

    def __init__(self, context: Context, pipelines: Pipelines, kernel: Kernel) -> None:
        require(context, kernel)
        self.context, self.name, self._pipelines = context, kernel.name, pipelines
        interface = kernel.interface
        self.slots = pipelines.layouts.slots(kernel)
        self.signature = pipelines.layouts.signature(self.slots)
        self._fault_index = next((n for n, slot in enumerate(self.slots) if _is_fault(slot)), None)
        own = self.slots[: len(interface.bindings)]
        self.open_slots = tuple(slot for slot in own if not _is_fault(slot))
        self._scratch = pipelines.checker.scratch(kernel) if pipelines.checker else None
        self.reports = self._fault_index is not None or self._scratch is not None
        """Whether a launch needs a fault record."""
        self.binding_names = tuple(slot.binding.name for slot in self.open_slots)
        self.written = tuple(n for n, slot in enumerate(self.open_slots) if slot.writes)

        members, self._first_offset = [], None
        for member in interface.push_constants:
            if (member.name, member.scalar, member.shape) == (FIRST_GROUP, "uint32", ()):
                self._first_offset = member.offset
            else:
                members.append(member)
        self._push = Packer(members, interface.push_bytes, kernel.name)
        self.push_names = tuple(member.name for member in members)

        self.constants = {constant.name: constant for constant in interface.constants}
        self._max_groups: tuple[int, ...] = context.capabilities.limits["maxComputeWorkGroupCount"]

    def complete(self, memories: Sequence[Memory], record: Memory | None) -> Sequence[Memory]:
        """Take a memory for each of `binding_names`, and add those that the runtime binds."""
        if len(memories) != len(self.binding_names):
            raise ArgumentError(
                f"{self.name} binds {self.binding_names}, and got {len(memories)} memories."
            )
        if record is None:
            return memories
        if (index := self._fault_index) is not None:
            memories = [*memories[:index], record, *memories[index:]]
        return memories if self._scratch is None else [*memories, record, *self._scratch]

    def overrides(self, names: Iterable[str]) -> Overrides:
        """Prepare for calls that set the specialization constants among these names."""
        # A variant's constant is not in the module if the shader never uses it.
        used = tuple(name for name in names if name in self.constants)
        members = [Member(name, self.constants[name].scalar, 8 * n) for n, name in enumerate(used)]
        return Overrides(used, Packer(members, 0, self.name))

    def prepare(
        self,
        kernel: Kernel,
        groups: Any,
        values: Mapping[str, Any],
        overrides: Overrides,
        unbound: Unbound | None = None,
    ) -> Launch:
        """Take values that include `push_names` and `overrides.names`."""
        x, y, z = (groups, 1, 1) if type(groups) is int and groups > 0 else self._counts(groups)
        packed = self._push.pack(values)
        names, pipelines = overrides.names, overrides.pipelines
        # By their bits, which keep 0.0 from -0.0.
        key = overrides.packer.pack(values) if names else b""
        pipeline = known() if (known := pipelines.get(key)) else None
        if pipeline is None:
            bits = self._bits({**kernel.constants, **{name: values[name] for name in names}})
        if not (x and y and z):
            return Launch(kernel, self, None, ())
        most = self._max_groups
        fits = x <= most[0] and y <= most[1] and z <= most[2]
        pieces = [(packed, x, y, z)] if fits else self._split(packed, x, y, z)
        if pipeline is None:
            if len(pipelines) >= _MAX_PATTERNS:
                pipelines.clear()
            pipeline = overrides.latest = self._pipelines.get(kernel, bits)
            pipelines[key] = weakref.ref(pipeline)
        return Launch(kernel, self, pipeline, pieces, unbound)

    def _bits(self, constants: Mapping[str, Any]) -> dict[int, bytes]:
        return {
            constant.id: pack_scalar(value, constant.scalar, f"'{name}' of {self.name}")
            for name, value in constants.items()
            if (constant := self.constants.get(name))
        }

    def _counts(self, groups: Any) -> tuple[int, int, int]:
        if type(groups) is tuple and len(groups) == 3:
            x, y, z = groups
            if type(x) is type(y) is type(z) is int and x | y | z >= 0:
                return x, y, z
        if isinstance(groups, list | tuple) and any(hasattr(each, "spec") for each in groups):
            raise ArgumentError(
                f"groups of {self.name} takes one tensor of all three counts, not a tensor among "
                "them. To wait for a tensor and use its value on the host, pass its item()."
            )
        try:
            counts = list(map(operator.index, groups if hasattr(groups, "__len__") else [groups]))
        except TypeError:
            counts = []
        if not 1 <= len(counts) <= 3 or min(counts) < 0:
            raise ArgumentError(
                f"groups of {self.name} takes one to three integers, none negative, not {groups!r}."
            )
        counts += (1, 1)
        return counts[0], counts[1], counts[2]

    def _split(self, push: bytes, x: int, y: int, z: int) -> list[Piece]:
        """Cover more workgroups than `maxComputeWorkGroupCount`.

        `vkCmdDispatchBase` is no way out: its base plus its count must be within the real limit
        too. So it is legal only past a lowered limit, where one plain dispatch does the same and
        keeps `gl_NumWorkGroups` right.
        """
        real = tuple(self.context.adapter.properties.limits.maxComputeWorkGroupCount)
        if y <= real[1] and z <= real[2]:
            if self._first_offset is not None and x <= 2**32:
                head, tail = push[: self._first_offset], push[self._first_offset + 4 :]
                step = self._max_groups[0]
                return [
                    (head + first.to_bytes(4, "little") + tail, min(step, x - first), y, z)
                    for first in range(0, x, step)
                ]
            if x <= real[0]:
                return [(push, x, y, z)]
        raise UnsupportedError(
            f"{self.name} cannot run {(x, y, z)} workgroups: the device's "
            f"maxComputeWorkGroupCount is {self._max_groups}. A dispatch is split along x if the "
            f"kernel has the push constant `uint {FIRST_GROUP}`, and adds it to gl_WorkGroupID.x."
        )


def _is_fault(slot: BindingPoint) -> bool:
    names = (slot.binding.name, *slot.binding.aliases)
    return FAULT_BINDING in names and slot.binding.kind == "storage_buffer"
