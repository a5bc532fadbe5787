"""Matches named arguments to a kernel's interface, and refuses those that do not fit."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from shaderloom.core.dtypes import DTYPES, find_dtype
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.core.specs import TensorSpec
from shaderloom.registry.bindings import FAULT_BINDING, FIRST_GROUP, has_layouts, reach_of
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.addresses import Addresses, counts_in
from shaderloom.runtime.allocator import Allocator
from shaderloom.runtime.binder import Binder, Launch, Overrides
from shaderloom.runtime.layouts import BindingPoint
from shaderloom.runtime.memory import Image, Memory
from shaderloom.runtime.packing import Packer
from shaderloom.runtime.tensor import Tensor
from shaderloom.runtime.tensor_checks import check_image, check_size, check_tensor
from shaderloom.runtime.unbound import Unbound

_LOGICAL_DTYPE = "logical_dtype"
_REMEMBERED_SPECS = 256
_ON_DEVICE = (Tensor, Memory)
_BY_CODE = {dtype.code: dtype for dtype in DTYPES.values()}

_Source = tuple[BindingPoint, str | None, set[TensorSpec]]
"""A slot, its argument (None for a uniform block given by members), and specs that have passed
every check."""
_Plan = tuple[list[_Source], Overrides]
"""Where each input is found, for calls that pass one list of names."""


class Signature:
    """What one kernel takes. It does not keep the kernel, so that it can go with it."""

    def __init__(self, kernel: Kernel, binder: Binder, allocator: Allocator) -> None:
        self._binder, self._allocator = binder, allocator
        self._plans: dict[tuple[str, ...], _Plan] = {}
        self._overrides: dict[tuple[str, ...], Overrides] = {}
        self._constant_names = binder.constants.keys() | kernel.constants.keys()
        self._uniforms = {
            slot.label: Packer(slot.binding.members, slot.binding.size, kernel.name)
            for slot in binder.open_slots
            if slot.binding.kind == "uniform_buffer"
        }
        members = [each.name for packer in self._uniforms.values() for each in packer.members]
        self._structs = {
            name.partition(".")[0] for name in (*binder.push_names, *members) if "." in name
        }
        self._has_layouts = has_layouts(kernel)
        self._addresses = Addresses(kernel, binder.context) if reach_of(kernel) else None
        self._held = find_dtype(kernel.axes["dtype"]) if "dtype" in kernel.axes else None
        declared = binder.constants.get(_LOGICAL_DTYPE)
        self._logical = kernel.constants.get(_LOGICAL_DTYPE, declared.default if declared else None)

    def prepare(self, kernel: Kernel, groups: Any, values: Mapping[str, Any]) -> Launch:
        """Take push and specialization constants only."""
        values = _flattened(values, self._structs) if self._structs else values
        binder, names = self._binder, tuple(values)
        overrides = self._overrides.get(names)
        if overrides is None:
            self._check_names(names, [*binder.push_names, *self._constant_names], binder.push_names)
            overrides = self._overrides[names] = binder.overrides(names)
        if self._addresses or isinstance(groups, _ON_DEVICE):
            groups, values, unbound = self._unbound(groups, values)
            return binder.prepare(kernel, groups, values, overrides, unbound)
        return binder.prepare(kernel, groups, values, overrides)

    def bind(
        self, kernel: Kernel, groups: Any, arguments: Mapping[str, Any]
    ) -> tuple[Launch, list[Memory]]:
        """Take every argument."""
        if self._structs:
            arguments = _flattened(arguments, self._structs)
        names = tuple(arguments)
        bindings, overrides = self._plans.get(names) or self._plan(names)
        memories, unbound = [], None
        if self._addresses or isinstance(groups, _ON_DEVICE):
            groups, arguments, unbound = self._unbound(groups, arguments)
        for slot, name, passed in bindings:
            value = arguments if name is None else arguments[name]
            if isinstance(value, Tensor):
                if value.spec not in passed:
                    check_tensor(slot.label, slot.binding, value.spec, self._has_layouts)
                    self._check_rounding(slot, value.spec, arguments)
                    if len(passed) >= _REMEMBERED_SPECS:
                        passed.clear()
                    if not (slot.writes and _LOGICAL_DTYPE in arguments):
                        passed.add(value.spec)
                memory = value.memory
            else:
                memory = self._other(slot, value, name is not None, unbound)
            if memory.nbytes <= slot.binding.size:
                check_size(slot.label, slot.binding, memory)
            memories.append(memory)
        return self._binder.prepare(kernel, groups, arguments, overrides, unbound), memories

    def _unbound(
        self, groups: Any, values: Mapping[str, Any]
    ) -> tuple[Any, Mapping[str, Any], Unbound]:
        """Take the tensors out of `groups` and out of the values that are addresses."""
        unbound, binder = Unbound(), self._binder
        if addresses := self._addresses:
            unbound.reach = addresses.reach
            values = addresses.resolved(addresses.members, values, unbound)
        if isinstance(groups, _ON_DEVICE):
            unbound.counts, unbound.counts_offset = counts_in(groups, binder.name, binder.context)
            groups = 1
        return groups, values, unbound

    def _plan(self, names: tuple[str, ...]) -> _Plan:
        binder = self._binder
        values = {*binder.push_names, *self._constant_names}
        own_names = values.union(binder.binding_names)
        known, required = set(own_names), []
        bindings: list[_Source] = []
        for slot in binder.open_slots:
            binding = slot.binding
            members = [member.name for member in binding.members if slot.label in self._uniforms]
            # An alias yields to anything that has it as its own name.
            aliases = [binding.name, *(name for name in binding.aliases if name not in own_names)]
            given = [name for name in dict.fromkeys(aliases) if name in names]
            parts = [name for name in members if name in names and name not in given]
            if len(given) + bool(parts) > 1:
                twice = " and as ".join(f"'{name}'" for name in (*given, *parts[:1]))
                raise ArgumentError(f"{slot.label} is given twice: as {twice}.")
            known.update(aliases, members)
            required += given or (members if parts else [binding.name])
            bindings.append((slot, given[0] if given else None, set()))
        self._check_names(names, known, [*required, *binder.push_names])
        plan = self._plans[names] = bindings, binder.overrides(names)
        return plan

    def _check_names(
        self, given: Collection[str], known: Collection[str], required: Collection[str]
    ) -> None:
        kernel = self._binder.name
        takes = ", ".join(required) or "no arguments"
        for name in given:
            if name not in known:
                own = name in (FIRST_GROUP, FAULT_BINDING)
                hint = " The runtime sets it." if own else did_you_mean(name, known)
                raise ArgumentError(f"{kernel} does not take '{name}'.{hint} It needs {takes}.")
        if missing := [f"'{name}'" for name in required if name not in given]:
            raise ArgumentError(f"{kernel} is missing {', '.join(missing)}. It needs {takes}.")

    def _check_rounding(
        self, slot: BindingPoint, spec: TensorSpec, arguments: Mapping[str, Any]
    ) -> None:
        if _LOGICAL_DTYPE not in self._constant_names:
            return
        logical = arguments.get(_LOGICAL_DTYPE, self._logical)
        rounds_to = _BY_CODE.get(logical) if isinstance(logical, int) else find_dtype(logical)
        if (
            slot.writes
            and spec.physical is self._held
            and rounds_to
            and spec.dtype is not rounds_to
        ):
            raise ArgumentError(
                f"{slot.label} is written as {rounds_to}, and the tensor is {spec.dtype}. "
                f"Look the kernel up with {_LOGICAL_DTYPE}='{spec.dtype}'."
            )

    def _other(
        self, slot: BindingPoint, value: Any, whole: bool, unbound: Unbound | None
    ) -> Memory:
        if isinstance(value, Memory):
            if isinstance(value, Image):
                check_image(slot.label, slot.binding, value)
            return value
        packer = self._uniforms.get(slot.label)
        if packer is None:
            raise ArgumentError(
                f"{slot.label} takes a tensor, not a {type(value).__name__}. "
                "Make one with device.tensor()."
            )
        names = [member.name for member in packer.members]
        if isinstance(value, np.ndarray) and value.dtype.names and value.size == 1:
            value = value.reshape(())
        if whole and (named := _by_name(value)) is not None:
            value = _flattened(named, self._structs)
            self._check_names(value, names, names)
            if self._addresses and unbound:
                value = self._addresses.resolved(packer.members, value, unbound)
        elif whole and len(names) == 1:
            value = {names[0]: value}
        elif whole:
            raise ArgumentError(f"{slot.label} takes a tensor, or a mapping of {', '.join(names)}.")
        data = packer.pack(value)
        memory = self._allocator.host(len(data))
        memory.borrow()[:] = np.frombuffer(data, np.uint8)
        return memory


def _flattened(values: Mapping[str, Any], structs: Collection[str] | None) -> dict[str, Any]:
    """Spell `box={"size": 1}` as `box.size`, for the named structs or for all."""
    flat: dict[str, Any] = {}
    for name, value in values.items():
        if (structs is None or name in structs) and (named := _by_name(value)) is not None:
            flat |= {f"{name}.{key}": each for key, each in _flattened(named, None).items()}
        else:
            flat[name] = value
    return flat


def _by_name(value: Any) -> Mapping[str, Any] | None:
    """A mapping, or the fields of a structured value on the host."""
    if isinstance(value, np.ndarray | np.void) and value.dtype.names:
        return {name: value[name] for name in value.dtype.names}
    return value if isinstance(value, Mapping) else None
