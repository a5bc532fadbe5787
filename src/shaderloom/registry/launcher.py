"""Joins a `launch` block to one variant's interface: what it takes, and what each name means."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property, partial
from typing import Any

from shaderloom.core.dtypes import DTYPES, DType, find_dtype, float32
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.core.expressions import Evaluation, Expression, compiled, names_in
from shaderloom.core.formats import FORMATS, ImageFormat
from shaderloom.core.specs import TensorSpec, contiguous_strides
from shaderloom.registry import bindings
from shaderloom.registry.interface import Binding
from shaderloom.registry.kernel import Kernel
from shaderloom.registry.launch import ANY_DTYPE, LEADING, LaunchBlock

LOGICAL_DTYPE = "logical_dtype"
GEOMETRY = ("shape", "strides", "offset", "size")
"""A push constant NAME_shape, and so on, is filled from the operand NAME."""
_TENSOR_FORMATS = {dtype.image_format for dtype in DTYPES.values()}


class LaunchError(ArgumentError):
    """A block does not suit its shader. `keys` lead to the entry at fault."""

    def __init__(self, keys: tuple[str, ...], message: str) -> None:
        super().__init__(message)
        self.keys = keys


class Launcher:
    """All of a launch that is known before its operands are."""

    def __init__(self, kernel: Kernel, block: LaunchBlock) -> None:
        self.kernel, self.block, self.operands = kernel, block, block.operands
        if bindings.reach_of(kernel):
            raise LaunchError((), f"the shader {bindings.NO_ADDRESSES}")
        self.members = {member.name: member for member in bindings.scalar_members(kernel)}
        self.constants = {each.name: each for each in kernel.interface.constants}
        self.fixed: dict[str, Any] = {**kernel.parameters, **kernel.axes, **kernel.constants}
        """What the variant settles."""
        self.bindings = self._bindings()
        self.storages = {name: bindings.storage_of(each) for name, each in self.bindings.items()}
        self.images = {name: each for name in self.operands if (each := self._format(name))}
        """The format of each operand whose extent is its shape."""
        self.dtypes = {
            name: None if rule.dtype in self.fixed else find_dtype(rule.dtype)
            for name, rule in self.operands.items()
        } | {name: each.element for name, each in self.images.items()}
        """The logical dtype of each operand whose rule names one."""
        self.physical = {
            name: self.images.get(name) or self._physical(name) for name in self.operands
        }
        """What each operand's memory holds. None takes any dtype."""
        self.logical = find_dtype(kernel.constants.get(LOGICAL_DTYPE))
        self.typed = [
            name
            for name in dict.fromkeys((*block.outputs, *block.inputs))
            if not self.dtypes[name] and self.physical[name] == self.fixed.get("dtype", "")
        ]
        """The operands that the `dtype` axis is about, outputs first."""

        shapes = [size for rule in block.inputs.values() for size in rule.shape or ()]
        named = {name for size in shapes if not isinstance(size, str) for name in names_in(size)}
        named -= {*block.values, *self.constants}
        self.sizes = [
            name
            for name in dict.fromkeys(name for size in shapes for name in names_in(size))
            if "." not in name
            and name not in (*self.fixed, *block.arguments)
            and (name in shapes or name in named)
        ]
        """The names that the inputs' shapes settle."""
        self.derived = self._derived()
        """The operand, and its property, that fills each push constant such as x_strides."""

        settled = {*block.values, *self.sizes, *block.arguments}
        self.required = [name for name in self.members if name not in (*settled, *self.derived)]
        self.required += [name for name, default in block.arguments.items() if default is None]
        """The arguments that a caller must give."""
        self.accepted = {*self.required, *block.arguments, *self.derived}
        self.accepted |= self.constants.keys() - {*settled, *kernel.constants}

    @cached_property
    def definitions(self) -> dict[str, Evaluation]:
        """How to find each name that the operands and the caller leave open."""
        found: dict[str, Evaluation] = {
            name: compiled(each.default) for name, each in self.constants.items()
        }
        found |= {name: partial(_itself, value) for name, value in self.fixed.items()}
        defaults = {k: v for k, v in self.block.arguments.items() if v is not None}
        return found | {name: compiled(each) for name, each in defaults.items()} | self.values

    @cached_property
    def values(self) -> dict[str, Evaluation]:
        return {name: compiled(each) for name, each in self.block.values.items()}

    @cached_property
    def shapes(self) -> dict[str, list[tuple[Expression, Evaluation]] | None]:
        return {
            name: None if rule.shape is None else [(size, compiled(size)) for size in rule.shape]
            for name, rule in self.operands.items()
        }

    @cached_property
    def condition(self) -> Evaluation:
        return compiled(self.block.when)

    @cached_property
    def grid(self) -> Evaluation:
        return compiled(self.block.groups if self.block.threads is None else self.block.threads)

    @cached_property
    def workgroup_constants(self) -> list[str | None]:
        """The specialization constant that sets each dimension of the workgroup, if one does."""
        names = {each.id: name for name, each in self.constants.items()}
        return [
            None if id is None else names.get(id) for id in self.kernel.interface.workgroup_size_ids
        ]

    def fits(self, operands: Mapping[str, TensorSpec]) -> bool:
        """Whether it has these operands, in their dtypes, and needs no other input."""
        for name, spec in operands.items():
            if name not in self.operands or self.physical[name] not in (None, spec.physical):
                return False
            # An image cannot be copied into another form.
            is_image = isinstance(spec.physical, ImageFormat)
            if is_image and (name not in self.images or spec.storage != self.storages[name]):
                return False
            if self.dtypes[name] not in (None, spec.dtype):
                return False
        lead = next((operands[name].dtype for name in self.typed if name in operands), None)
        return (not lead or self.logical in (None, lead)) and all(
            name in operands or rule.optional for name, rule in self.block.inputs.items()
        )

    def logical_dtype(self, name: str) -> str:
        """The dtype that a caller gives an operand."""
        typed = self.logical if name in self.typed else None
        return self.dtypes[name] or typed or self.physical[name] or ANY_DTYPE

    def as_bound(self, name: str, spec: TensorSpec) -> TensorSpec:
        """The same spec, if the shader can take it; or else that of a dense copy."""
        storage = self.storages[name]
        if spec.storage == storage and (self.takes_view(name, spec.ndim) or spec.is_dense):
            return spec
        return spec._replace(storage=storage, strides=contiguous_strides(spec.shape), offset=0)

    def dummy_spec(self, name: str) -> TensorSpec:
        """The least memory that can be bound in place of an absent input."""
        physical, shape = self.physical[name] or float32, [1]
        if image := self.images.get(name):
            shape = [1] * self.bindings[name].dimensions + [image.channels]
        strides = contiguous_strides(shape)
        return TensorSpec(tuple(shape), physical, physical, self.storages[name], strides)

    def takes_view(self, name: str, ndim: int) -> bool:
        """Whether the shader can follow the strides of an operand of this rank."""
        if self.operands[name].view:
            return True
        strides, offset = f"{name}_strides", f"{name}_offset"
        if strides not in self.derived or offset not in self.derived:
            return False
        lengths = (
            self.members[k].shape[0] for k in (strides, f"{name}_shape") if k in self.derived
        )
        return ndim <= min(lengths)

    def _bindings(self) -> dict[str, Binding]:
        tensors = bindings.tensor_bindings(self.kernel)
        known = {name: each for each in tensors for name in (*each.aliases, each.name)}
        known |= {each.name: each for each in tensors}
        found: dict[str, Binding] = {}
        for side in ("inputs", "outputs"):
            for name in getattr(self.block, side):
                problem = ""
                if name not in known:
                    own = [each.name for each in tensors]
                    problem = f"is not a binding of the shader.{did_you_mean(name, own)} "
                    problem += f"It has {', '.join(own) or 'none'}."
                elif side == "outputs" and not known[name].writes:
                    problem = "is read-only in the shader, so it cannot be an output."
                elif name not in self.block.outputs and not known[name].reads:
                    problem = "is write-only in the shader, so it belongs under `outputs`."
                elif name not in found and known[name] in found.values():
                    problem = "is another name of a binding that is already listed."
                if problem:
                    raise LaunchError((side, name), f"'{name}' {problem}")
                found[name] = known[name]
        for each in tensors:
            if each not in found.values():
                raise LaunchError(
                    (), f"the binding '{each.name}' is under neither `inputs` nor `outputs`."
                )
        return found

    def _format(self, name: str) -> ImageFormat | None:
        """The format that the rule names; or the declared one, if no tensor has that."""
        binding, rule = self.bindings[name], self.operands[name]
        named, declared = self.fixed.get(rule.dtype or "", rule.dtype), binding.image_format
        if not (found := FORMATS.get(str(named))) and declared not in _TENSOR_FORMATS:
            found = FORMATS.get(declared or "")
        if not found:
            return None
        problem, shape = "", ["depth", "height", "width"][-binding.dimensions :]
        ranks = (len(shape) + 1,) if found.channels > 1 else (len(shape), len(shape) + 1)
        if not (binding.dimensions and bindings.holds(binding, found)):
            problem = f"is {found} here, and {declared or binding.scalars[0]} in the shader."
        elif named is not None and named not in (found, found.element):
            problem = f"is {named} here, and {found} in the shader."
        elif (rule.shape is not None or name in self.block.inputs) and (
            len(rule.shape or ()) not in ranks or LEADING in (rule.shape or ())
        ):
            shape += [str(found.channels)] * (found.channels > 1)
            problem = f"is an image of {found}, so it needs a shape such as [{', '.join(shape)}]."
        if problem:
            raise LaunchError(self.keys_of(name), f"'{name}' {problem}")
        return found

    def _physical(self, name: str) -> DType | None:
        binding, named = self.bindings[name], self.operands[name].dtype
        varies = f"{name}_dtype" in self.constants and f"{name}_dtype" not in self.fixed
        if named == ANY_DTYPE or varies:
            return None
        value = self.fixed.get(named or "", named)
        if not (stated := find_dtype(value)) and value is not None:
            choices = [*DTYPES, *(key for key, each in self.fixed.items() if type(each) is DType)]
            hint = did_you_mean(named, choices)
            problem = f"'{named}' is not a dtype, or an axis that gives one.{hint}"
            raise LaunchError(self.keys_of(name), problem)
        for each in (stated, stated.widened) if stated else ():
            if bindings.holds(binding, each):
                return each
        try:
            declared = bindings.declared_dtype(self.kernel, binding)
        except ArgumentError as error:
            raise LaunchError(self.keys_of(name), str(error)) from None
        if stated:
            problem = f"'{name}' is {stated} here, and {declared} in the shader."
            raise LaunchError(self.keys_of(name), problem)
        return declared

    def keys_of(self, operand: str) -> tuple[str, str]:
        return "inputs" if operand in self.block.inputs else "outputs", operand

    def _derived(self) -> dict[str, tuple[str, str]]:
        found = {}
        for operand in self.operands:
            for aspect in GEOMETRY:
                member = self.members.get(f"{operand}_{aspect}")
                rank = aspect in ("shape", "strides")
                if member and "int" in member.scalar and len(member.shape) == rank:
                    found[member.name] = operand, aspect
            if self.physical[operand] is None and f"{operand}_dtype" in self.constants:
                found[f"{operand}_dtype"] = operand, "physical"
        settled = {*self.block.values, *self.block.arguments, *self.sizes}
        return {name: source for name, source in found.items() if name not in settled}

    def has_leading(self, names: Iterable[str]) -> bool:
        return any(LEADING in (self.operands[name].shape or ()) for name in names)

    def check_arguments(self, arguments: Mapping[str, Any]) -> None:
        for name in arguments.keys() - self.accepted:
            raise ArgumentError(f"{self.kernel.name} does not take '{name}'.")
        if missing := [f"'{name}'" for name in self.required if name not in arguments]:
            raise ArgumentError(f"{self.kernel.name} is missing {', '.join(missing)}.")


def _itself(value: Any, _: object) -> Any:
    return value
