"""Matches named arguments to a kernel's interface, and refuses those that do not fit."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np

from shaderloom.core.dtypes import DTYPES, DType, find_dtype
from shaderloom.core.errors import ArgumentError, LibraryError, UnsupportedError, did_you_mean
from shaderloom.core.formats import FORMATS
from shaderloom.core.specs import TensorSpec
from shaderloom.registry.bindings import FAULT_BINDING, FIRST_GROUP, holds
from shaderloom.registry.interface import Binding
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.allocator import Allocator
from shaderloom.runtime.binder import Binder, Launch, Overrides
from shaderloom.runtime.layouts import BindingPoint
from shaderloom.runtime.memory import Image, Memory
from shaderloom.runtime.packing import Packer
from shaderloom.runtime.struct_layouts import check_struct
from shaderloom.runtime.tensor import Tensor

_LOGICAL_DTYPE = "logical_dtype"
_REMEMBERED_SPECS = 256
_BY_CODE = {dtype.code: dtype for dtype in DTYPES.values()}

_Source = tuple[BindingPoint, str | None, frozenset[DType], set[TensorSpec]]
"""A slot, its argument (None for a uniform block given by members), the dtypes that it can hold,
and specs that have passed every check."""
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
        self._has_layouts = getattr(kernel.library, "version", None) != 1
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
        return binder.prepare(kernel, groups, values, overrides)

    def bind(
        self, kernel: Kernel, groups: Any, arguments: Mapping[str, Any]
    ) -> tuple[Launch, list[Memory]]:
        """Take every argument."""
        if self._structs:
            arguments = _flattened(arguments, self._structs)
        names = tuple(arguments)
        bindings, overrides = self._plans.get(names) or self._plan(names)
        memories = []
        for slot, name, dtypes, passed in bindings:
            value = arguments if name is None else arguments[name]
            if isinstance(value, Tensor):
                if value.spec not in passed:
                    self._check_tensor(slot, value.spec, dtypes)
                    self._check_rounding(slot, value.spec, arguments)
                    if len(passed) >= _REMEMBERED_SPECS:
                        passed.clear()
                    if not (slot.writes and _LOGICAL_DTYPE in arguments):
                        passed.add(value.spec)
                memory = value.memory
            else:
                memory = self._other(slot, value, dtypes, whole=name is not None)
            if memory.nbytes <= slot.binding.size:
                _check_size(slot, memory)
            memories.append(memory)
        return self._binder.prepare(kernel, groups, arguments, overrides), memories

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
            bindings.append((slot, given[0] if given else None, _dtypes_for(binding), set()))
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

    def _check_tensor(self, slot: BindingPoint, spec: TensorSpec, dtypes: frozenset[DType]) -> None:
        binding, label = slot.binding, slot.label
        made = f" Make one with device.image(data, '{binding.image_format}')."
        hint = made * (binding.image_format in FORMATS)
        if spec.storage != slot.fit.storage:
            raise ArgumentError(f"{label} takes a {slot.fit.storage}, not a {spec.storage}.{hint}")
        if spec.dtype.kind == "struct" and binding.layouts:
            check_struct(label, binding, spec)
        elif spec.dtype.kind == "struct" and not self._has_layouts:
            raise LibraryError(
                f"{label} cannot take a structured tensor: its library is from a release that "
                "did not record layouts. Build it again."
            )
        elif spec.physical not in dtypes:
            held = f", held as {spec.physical}" if spec.physical is not spec.dtype else ""
            raise ArgumentError(
                f"{label} is declared with {_declared(binding)}, "
                f"and the tensor is {spec.dtype}{held}.{hint}"
            )
        if not spec.is_dense:
            raise ArgumentError(
                f"{label} takes a dense tensor, and this is a view with strides "
                f"{spec.strides} and offset {spec.offset}. Copy it first."
            )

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
        self, slot: BindingPoint, value: Any, dtypes: frozenset[DType], whole: bool
    ) -> Memory:
        if isinstance(value, Memory):
            if isinstance(value, Image) and all(d.image_format != value.format for d in dtypes):
                declared = _declared(slot.binding)
                raise ArgumentError(
                    f"{slot.label} is declared with {declared}, not {value.format}."
                )
            return value
        packer = self._uniforms.get(slot.label)
        if packer is None:
            raise ArgumentError(
                f"{slot.label} takes a tensor, not a {type(value).__name__}. "
                "Make one with device.tensor()."
            )
        names = [member.name for member in packer.members]
        if whole and (named := _by_name(value)) is not None:
            value = _flattened(named, self._structs)
            self._check_names(value, names, names)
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


def _check_size(slot: BindingPoint, memory: Memory) -> None:
    binding = slot.binding
    if memory.nbytes < binding.size:
        raise ArgumentError(
            f"{slot.label} takes {binding.size} bytes or more, not {memory.nbytes}."
        )
    if binding.measured and binding.stride == 1 and not memory.nbytes:
        raise UnsupportedError(f"{slot.label} is empty, and Vulkan would give it a length() of 1.")


def _declared(binding: Binding) -> str:
    return binding.image_format or " and ".join(_scalars(binding))


def _scalars(binding: Binding) -> Iterable[str]:
    return binding.scalars or dict.fromkeys(member.scalar for member in binding.members)


def _dtypes_for(binding: Binding) -> frozenset[DType]:
    """Return the physical dtypes that can be bound."""
    dtypes = [*DTYPES.values(), *(FORMATS.values() if binding.dimensions else ())]
    return frozenset(dtype for dtype in dtypes if holds(binding, dtype))
