"""Evaluates a `launch` block for one call: its sizes, its outputs, its grid and its constants."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import DTYPES, DType, uint8
from shaderloom.core.errors import ArgumentError
from shaderloom.core.expressions import Evaluation, Expression, names_in, spelled
from shaderloom.core.specs import (
    MAX_RANK,
    Shape,
    TensorSpec,
    ceil_div,
    contiguous_strides,
    dense_spec,
    image_spec,
)
from shaderloom.registry.launch import LEADING
from shaderloom.registry.launcher import Launcher

_ABSENT = TensorSpec((0,) * MAX_RANK, uint8, uint8, "buffer", (0,) * MAX_RANK)
OPERAND_PROPERTIES: dict[str, Callable[[TensorSpec], Any]] = {
    **{
        name: operator.attrgetter(name)
        for name in ("size", "ndim", "shape", "strides", "offset", "dtype", "storage")
    },
    "itemsize": lambda spec: spec.physical.itemsize,
    "given": lambda spec: spec is not _ABSENT,
}
DEVICE_LIMITS = (
    "maxComputeSharedMemorySize",
    "maxComputeWorkGroupCount",
    "maxComputeWorkGroupInvocations",
    "maxComputeWorkGroupSize",
    "maxImageDimension2D",
    "maxImageDimension3D",
    "maxStorageBufferRange",
)
DEVICE_PROPERTIES: dict[str, Callable[[Capabilities], Any]] = {
    "kind": lambda device: device.kind,
    "registers": lambda device: device.traits.registers,
    "fast_matrices": lambda device: device.traits.fast_matrices,
    "subgroup_size": lambda device: device.subgroup_sizes[0],
    "matrix": lambda device: {dtype: device.matrix_shape(dtype) for dtype in DTYPES.values()},
}
WORKGROUP = "workgroup"


class ExpressionError(ArgumentError):
    """An expression has no value for these operands. `keys` lead to it."""

    keys: tuple[str, ...] = ()


class Scope(dict[str, Any]):
    """The value of each name in one call. Those that nothing asks for are never computed."""

    def __init__(
        self,
        launcher: Launcher,
        device: Capabilities,
        specs: Mapping[str, TensorSpec],
        arguments: Mapping[str, Any],
    ) -> None:
        """`specs` has the inputs, and any outputs that exist already. Their shapes are checked."""
        super().__init__(arguments)
        self.launcher, self._device, self._arguments = launcher, device, arguments
        self.specs = dict(specs)
        self._origins: dict[str, str] = {}
        unchecked = [each for name in specs for each in self._bind_sizes(name)]
        while unchecked:
            # One that lacks at most one size can be solved for it.
            unchecked.sort(key=lambda each: len(self._unbound(each[1])))
            self._solve(*unchecked.pop(0))

    def __missing__(self, name: str) -> Any:
        launcher = self.launcher
        owner, _, aspect = name.partition(".")
        if name in launcher.sizes:
            value: Any = 0  # Only an absent operand has it.
        elif name in launcher.derived:
            value = self._geometry(name)
        elif definition := launcher.definitions.get(name):
            value = self._evaluated(
                definition, "values" if name in launcher.values else "arguments", name
            )
        elif owner == "device":
            known = DEVICE_PROPERTIES.get(aspect)
            value = known(self._device) if known else self._device.limits[aspect]
        elif aspect:
            value = OPERAND_PROPERTIES[aspect](self.spec(owner))
        elif name == WORKGROUP:
            value = self._workgroup()
        else:
            value = DTYPES[name]
        self[name] = value
        return value

    def applies(self) -> bool:
        """Whether `when` holds, and the device allows the outputs and the workgroup."""
        if not self._evaluated(self.launcher.condition, "when"):
            return False
        for name in self.launcher.block.outputs:
            # A tensor beyond the limits of a texture is made in a buffer.
            storage = self.launcher.storages[name]
            if (
                storage != "buffer"
                and (spec := self.spec(name)) is not _ABSENT
                and spec.storage != storage
            ):
                return False
        size, limits = self[WORKGROUP], self._device.limits
        fits = all(map(operator.le, size, limits["maxComputeWorkGroupSize"]))
        return fits and bool(0 < math.prod(size) <= limits["maxComputeWorkGroupInvocations"])

    def spec(self, name: str) -> TensorSpec:
        """An operand as it was given; or an output as it is to be made."""
        launcher = self.launcher
        if name not in self.specs:
            if launcher.operands[name].optional:
                return _ABSENT
            first = next(iter(self.specs.values()), _ABSENT)
            shape = first.shape if launcher.shapes[name] is None else self.shape_of(name)
            dtype, storage = self._output_dtype(name, first), launcher.storages[name]
            if image := launcher.images.get(name):
                spec = image_spec(shape, image, storage, self._device)
            else:
                spec = dense_spec(shape, dtype, storage, self._device)
            self.specs[name] = spec._replace(physical=launcher.physical[name] or spec.physical)
        return self.specs[name]

    def shape_of(self, name: str) -> Shape:
        """The shape that an operand's rule gives."""

        def sizes(scope: Mapping[str, Any]) -> Shape:
            shape = list[Any]()
            for size, evaluation in self.launcher.shapes[name] or ():
                # Adding 0 refuses a list or a text.
                shape += scope.get(size, ()) if size == LEADING else [evaluation(scope) + 0]
            return tuple(shape)

        found: Shape = self._evaluated(sizes, *self.launcher.keys_of(name))
        return found

    def groups(self) -> tuple[Any, ...]:
        key = "groups" if self.launcher.block.threads is None else "threads"

        def counts(scope: Mapping[str, Any]) -> tuple[Any, ...]:
            grid = self.launcher.grid(scope)
            grid = grid if isinstance(grid, tuple) else (grid,)
            if not 1 <= len(grid) <= 3:
                raise TypeError(f"it takes one to three counts, not {len(grid)}")
            sizes = self[WORKGROUP] if key == "threads" else (1, 1, 1)
            return tuple(map(ceil_div, (*grid, 1, 1), sizes))

        found: tuple[Any, ...] = self._evaluated(counts, key)
        return found

    def constants(self) -> dict[str, Any]:
        """The push constants, and the specialization constants that the call sets."""
        launcher = self.launcher
        names = (*launcher.block.arguments, *self._arguments, *launcher.derived, *launcher.sizes)
        found = {name: self[name] for name in names if name in launcher.members}
        found |= {name: self._constant(name) for name in names if name in launcher.constants}
        for name, evaluation in launcher.values.items():
            if name in launcher.members or name in launcher.constants:
                is_size = name in launcher.sizes
                found[name] = self._evaluated(evaluation, "values", name) if is_size else self[name]
        return found

    def _constant(self, name: str) -> Any:
        """A specialization constant may be given as the name of another, as enums are."""
        value = self[name]
        return self[value] if type(value) is str and value in self.launcher.definitions else value

    def _evaluated(self, evaluation: Evaluation, *keys: str) -> Any:
        try:
            return evaluation(self)
        except (ArithmeticError, TypeError, LookupError) as cause:
            error = ExpressionError(
                f"`{': '.join(keys)}` in the launch block of {self.launcher.kernel.family} "
                f"cannot be evaluated ({cause})."
            )
            error.keys = keys
            raise error from cause

    def _bind_sizes(self, name: str) -> list[tuple[str, Expression, Evaluation, Any]]:
        """Note the sizes that an operand names. Return its other dimensions, to check later."""
        pattern, shape = self.launcher.shapes[name], self.specs[name].shape
        if pattern is None:
            return []
        texts = [size for size, _ in pattern]
        sizes: list[Any] = list(shape)
        if LEADING in texts and len(shape) >= len(texts) - 1:
            span = slice(texts.index(LEADING), texts.index(LEADING) + len(shape) - len(texts) + 1)
            sizes[span] = [shape[span]]
        if len(sizes) != len(texts) or (LEADING in texts and len(shape) < len(texts) - 1):
            raise ArgumentError(
                f"'{name}' takes the shape {spelled(['list', *texts])}, not {shape}."
            )
        others = []
        for (text, evaluation), size in zip(pattern, sizes, strict=True):
            if text != LEADING and text not in self.launcher.sizes:
                others.append((name, text, evaluation, size))
            elif self._origins.setdefault(text, name) == name and text not in self:
                self[text] = size
            elif self[text] != size:
                what = "The leading dimensions are" if text == LEADING else f"'{text}' is"
                raise ArgumentError(
                    f"{what} {self[text]} in {self._described(self._origins[text])}, "
                    f"and {size} in {self._described(name)}."
                )
        return others

    def _unbound(self, expression: Expression) -> list[str]:
        return [n for n in set(names_in(expression)) if n in self.launcher.sizes and n not in self]

    def _solve(self, name: str, text: Expression, evaluation: Evaluation, size: Any) -> None:
        keys = self.launcher.keys_of(name)
        if unbound := self._unbound(text):
            ends = []
            for self[unbound[0]] in (0, 1):
                ends.append(self._evaluated(evaluation, *keys))
            self[unbound[0]] = (size - ends[0]) // (ends[1] - ends[0] or 1)
            self._origins[unbound[0]] = name
        if (wanted := self._evaluated(evaluation, *keys)) != size or (
            unbound and self[unbound[0]] < 0
        ):
            rule = spelled(text) + ("" if unbound or text == wanted else f" = {wanted}")
            raise ArgumentError(f"{self._described(name)}, has {size} where it needs {rule}.")

    def _described(self, name: str) -> str:
        return f"{name}, of shape {self.specs[name].shape}"

    def _output_dtype(self, name: str, first: TensorSpec) -> DType:
        physical, logical = self.launcher.physical[name], self.launcher.logical
        if stated := self.launcher.dtypes[name]:
            return stated
        if name in self.launcher.typed and logical:
            return logical
        return first.dtype if physical in (None, first.physical) else physical or first.dtype

    def _geometry(self, name: str) -> Any:
        operand, aspect = self.launcher.derived[name]
        spec = self.spec(operand)
        if aspect not in ("shape", "strides"):
            return getattr(spec, aspect)
        (length,), shape, strides = self.launcher.members[name].shape, spec.shape, spec.strides
        if (spare := len(shape) - length) > 0:
            # It has been made dense, so its first dimensions can be one.
            shape = (math.prod(shape[: spare + 1]), *shape[spare + 1 :])
            strides = contiguous_strides(shape)
        padding = length - len(shape)
        return (*[1] * padding, *shape) if aspect == "shape" else (*[0] * padding, *strides)

    def _workgroup(self) -> Shape:
        launcher = self.launcher
        set_here = {*launcher.values, *launcher.block.arguments, *self._arguments, *launcher.sizes}
        pairs = zip(launcher.workgroup_constants, launcher.kernel.needs.workgroup_size, strict=True)
        return tuple(operator.index(self[n]) if n and n in set_here else size for n, size in pairs)
