"""Turns a kernel, its workgroup counts and its constants into a launch."""

import operator
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.context import Context
from shaderloom.runtime.layouts import Slot
from shaderloom.runtime.packing import Packer, pack_scalar
from shaderloom.runtime.pipelines import Pipeline, Pipelines, require

FAULT_BINDING = "sl_fault"
FIRST_GROUP = "first_group"

Piece = tuple[bytes, int, int, int]
"""The push constants and the workgroup counts of one `vkCmdDispatch`."""


class Launch(NamedTuple):
    """A dispatch with all but its memories settled. It can be kept and used again."""

    binder: "Binder"
    pipeline: Pipeline | None
    """None when there are no workgroups."""
    pieces: Sequence[Piece]

    @property
    def kernel(self) -> Kernel:
        return self.binder.kernel

    @property
    def binding_names(self) -> tuple[str, ...]:
        """The bindings that need a memory, in the order that `launch` takes them."""
        return self.binder.binding_names


class Binder:
    """All that can be worked out once for a kernel on a device."""

    def __init__(self, context: Context, pipelines: Pipelines, kernel: Kernel) -> None:
        require(context, kernel)
        self.context, self.kernel, self._pipelines = context, kernel, pipelines
        interface = kernel.interface
        self.slots = pipelines.layouts.slots(kernel)
        self.fault_index = next((n for n, slot in enumerate(self.slots) if _is_fault(slot)), None)
        self.open_slots = tuple(slot for slot in self.slots if not _is_fault(slot))
        self.binding_names = tuple(slot.binding.name for slot in self.open_slots)

        members = interface.push_constants
        self._push = Packer(members, interface.push_bytes, kernel.name)
        first = [
            index
            for index, member in enumerate(members)
            if (member.name, member.scalar, member.shape) == (FIRST_GROUP, "uint32", ())
        ]
        self._first_index = first[0] if first else None
        self.push_names = tuple(each.name for n, each in enumerate(members) if n not in first)

        self.constants = {constant.name: constant for constant in interface.constants}
        self._own_bits = self._bits(kernel.constants)
        self._own_pipeline: Pipeline | None = None
        self._most: tuple[int, ...] = context.capabilities.limits["maxComputeWorkGroupCount"]

    def prepare(self, groups: Any, push: list[Any], constants: Mapping[str, Any]) -> Launch:
        """Take the values for `push_names`, and the constants that differ from the kernel's."""
        x, y, z = (groups, 1, 1) if type(groups) is int and groups > 0 else self._counts(groups)
        if self._first_index is not None:
            push.insert(self._first_index, 0)
        pieces = [(self._push.pack(push), x, y, z)]
        bits = self._bits(constants) if constants else None
        if not (x and y and z):
            return Launch(self, None, ())
        most = self._most
        if x > most[0] or y > most[1] or z > most[2]:
            pieces = self._split(push, x, y, z)
        if bits:
            return Launch(self, self._pipelines.get(self.kernel, self._own_bits | bits), pieces)
        if self._own_pipeline is None:
            self._own_pipeline = self._pipelines.get(self.kernel, self._own_bits)
        return Launch(self, self._own_pipeline, pieces)

    def _bits(self, values: Mapping[str, Any]) -> dict[int, bytes]:
        # A variant's constant is not in the module if the shader never uses it.
        return {
            constant.id: pack_scalar(value, constant.scalar, f"'{name}' of {self.kernel.name}")
            for name, value in values.items()
            if (constant := self.constants.get(name))
        }

    def _counts(self, groups: Any) -> tuple[int, int, int]:
        if type(groups) is tuple and len(groups) == 3:
            x, y, z = groups
            if type(x) is type(y) is type(z) is int and x | y | z >= 0:
                return x, y, z
        try:
            counts = list(map(operator.index, groups if hasattr(groups, "__len__") else [groups]))
        except TypeError:
            counts = []
        if not 1 <= len(counts) <= 3 or min(counts) < 0:
            raise ArgumentError(
                f"groups of {self.kernel.name} takes one to three integers, none negative, "
                f"not {groups!r}."
            )
        counts += (1, 1)
        return counts[0], counts[1], counts[2]

    def _split(self, push: list[Any], x: int, y: int, z: int) -> list[Piece]:
        """Cover more workgroups than `maxComputeWorkGroupCount`.

        `vkCmdDispatchBase` is no way out: its base plus its count must be within the real limit
        too. So it is legal only past a lowered limit, where one plain dispatch does the same and
        keeps `gl_NumWorkGroups` right.
        """
        real = tuple(self.context.adapter.properties.limits.maxComputeWorkGroupCount)
        if y <= real[1] and z <= real[2]:
            if self._first_index is not None and x <= 2**32:
                pieces = []
                for first in range(0, x, self._most[0]):
                    push[self._first_index] = first
                    pieces.append((self._push.pack(push), min(self._most[0], x - first), y, z))
                return pieces
            if x <= real[0]:
                return [(self._push.pack(push), x, y, z)]
        raise UnsupportedError(
            f"{self.kernel.name} cannot run {(x, y, z)} workgroups: the device's "
            f"maxComputeWorkGroupCount is {self._most}. A dispatch is split along x if the kernel "
            f"has the push constant `uint {FIRST_GROUP}`, and adds it to gl_WorkGroupID.x."
        )


def _is_fault(slot: Slot) -> bool:
    names = (slot.binding.name, *slot.binding.aliases)
    return FAULT_BINDING in names and slot.binding.kind == "storage_buffer"
