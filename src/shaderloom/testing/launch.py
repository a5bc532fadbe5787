"""Dispatching a kernel by GLSL name, on guarded tensors."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from shaderloom.core.dtypes import DType, as_dtype
from shaderloom.core.errors import ArgumentError, UnsupportedError, did_you_mean
from shaderloom.core.expressions import spelled
from shaderloom.core.instructions import walk
from shaderloom.core.specs import Shape, TensorSpec, ceil_div, dense_spec, texture_extent
from shaderloom.registry.bindings import declared_dtype, scalar_members, storage_of
from shaderloom.registry.interface import Binding, Member
from shaderloom.registry.kernel import Kernel
from shaderloom.registry.launcher import Launcher
from shaderloom.registry.scope import Scope
from shaderloom.testing import operands
from shaderloom.testing.block import Block
from shaderloom.testing.calls import input_spec
from shaderloom.testing.compare import Array, as_array
from shaderloom.testing.trial import Trial

if TYPE_CHECKING:
    from shaderloom.runtime import Tensor

_IMAGE_SIZE_QUERIES = {103, 104}
"""OpImageQuerySizeLod and OpImageQuerySize."""


def logical_dtype(trial: Trial, binding: Binding) -> DType:
    physical = declared_dtype(trial.kernel, binding)
    return trial.dtype if physical is trial.physical else physical


def count_value(member: Member, count: int) -> Any:
    """Operands are laid out in one row, so an extent is (count, 1, 1)."""
    return (count, *[1] * (math.prod(member.shape) - 1)) if member.shape else count


def stated_tile(kernel: Kernel, block: Block) -> int | None:
    """The elements that one workgroup covers, where `per_invocation` says."""
    if block.per_invocation is None:
        return None
    known: dict[str, Any] = {each.name: each.default for each in kernel.interface.constants}
    known |= {**kernel.parameters, **kernel.axes, **kernel.constants}
    known = {name: value for name, value in known.items() if type(value) is int and value > 0}
    tile = math.prod(kernel.needs.workgroup_size)
    for factor in map(str.strip, str(block.per_invocation).split("*")):
        if not factor.isdigit() and factor not in known:
            raise block.error(
                "per_invocation",
                f"'{factor}' is not a positive axis, constant or default of {kernel.name}."
                + did_you_mean(factor, known),
            )
        tile *= int(known.get(factor, factor))
    return tile


def measures(kernel: Kernel, binding: Binding) -> bool:
    """Whether the shader may take its bounds from the size of this binding."""
    if not binding.dimensions:
        return binding.measured
    if not any(map(operands.is_count, scalar_members(kernel))):
        return True
    # The macros ask for the extent too, but only to find a texel.
    return not operands.uses_macros(kernel) and queries_image_size(kernel)


def queries_image_size(kernel: Kernel) -> bool:
    words = memoryview(kernel.spirv()).cast("I")
    return any(op in _IMAGE_SIZE_QUERIES for op, _, _ in walk(words))


def launch(
    trial: Trial,
    inputs: Mapping[str, Any],
    outputs: Mapping[str, tuple[Shape, Any]],
    groups: int | Sequence[int] | None,
    tile: int | None = None,
) -> dict[str, Tensor]:
    """Dispatch the trial's kernel. An output, given as shape and dtype, may be an input too."""
    kernel, guards = trial.kernel, trial._guards
    written = {operands.output_binding(kernel, name): name for name in outputs}
    arguments: dict[str, Any] = {}
    given: dict[Binding, Array] = {}
    for name, value in inputs.items():
        binding = operands.find_binding(kernel, name)
        if binding is None or hasattr(value, "with_spec"):
            arguments[name] = value
        else:
            given[binding] = as_array(value)

    for binding in {**given, **written}:
        array, exact = given.get(binding), measures(kernel, binding)
        if binding in written:
            spec = _spec(trial, binding, *outputs[written[binding]])
            tensor = guards.output(spec, array, binding.name, exact)
        else:
            array = given[binding]
            spec = _spec(trial, binding, array.shape, array.dtype)
            tensor = guards.input(spec, array, binding.name, exact)
        arguments[binding.name] = tensor

    first = next(iter(written))
    spec = arguments[first.name].spec
    counts = list(filter(operands.is_count, scalar_members(kernel)))
    for member in counts:
        if len(counts) == 1 or operands.is_plain_count(kernel, member):
            arguments.setdefault(member.name, count_value(member, spec.size))
    if groups is None:
        groups = _cover(trial, first, spec, tile)
    grid = (groups,) if isinstance(groups, int | np.integer) else tuple(groups)
    trial.device.dispatch(kernel, groups=(*map(int, grid), 1, 1)[:3], **arguments)
    return {name: arguments[binding.name] for binding, name in written.items()}


def launch_by_block(trial: Trial, scope: Scope, inputs: Mapping[str, Any]) -> dict[str, Tensor]:
    """Dispatch a kernel as its launch block says. An input is an array or a tensor."""
    launcher, guards, kernel = scope.launcher, trial._guards, scope.launcher.kernel
    memories, outputs = {}, {}
    for name, binding in launcher.bindings.items():
        given, writes = inputs.get(name), name in launcher.block.outputs
        is_absent = given is None and launcher.operands[name].optional
        spec = launcher.dummy_spec(name) if is_absent else scope.spec(name)
        plain_image = bool(binding.dimensions) and not operands.uses_macros(kernel)
        exact = spec.is_dense and (binding.measured or (plain_image and queries_image_size(kernel)))
        make = guards.output if writes else guards.input
        tensor: Any = given if hasattr(given, "with_spec") else make(spec, given, name, exact)
        memories[binding.name] = tensor.memory
        if writes:
            outputs[name] = tensor
    device = trial.device
    device.launch(*device.bind(kernel, scope.groups(), {**scope.constants(), **memories}))
    return outputs


def launch_case(trial: Trial, launcher: Launcher, given: Mapping[str, Any]) -> dict[str, Tensor]:
    """Dispatch the inputs and arguments of a written case, by the launch block."""
    device, inputs, specs = trial.device.capabilities, {}, {}
    for name in launcher.block.inputs:
        if hasattr(value := given.get(name), "with_spec"):
            inputs[name], specs[name] = value, given[name].spec
        elif value is not None:
            inputs[name] = array = as_array(value)
            specs[name] = input_spec(launcher, device, name, array.shape, as_dtype(array.dtype))
            if specs[name].physical not in (specs[name].dtype, specs[name].dtype.widened):
                wanted = launcher.logical_dtype(name)
                raise ArgumentError(f"'{name}' takes {wanted}, and the case gives {array.dtype}.")
        elif not launcher.operands[name].optional:
            raise ArgumentError(f"The case lacks the input '{name}'.")
    # What the block works out may be repeated in a case, for its report.
    settled = {*launcher.operands, *launcher.sizes, *launcher.block.values}
    arguments = {name: value for name, value in given.items() if name not in settled}
    launcher.check_arguments(arguments)
    scope = Scope(launcher, device, specs, arguments)
    if not scope.applies():
        raise ArgumentError(f"The case is not for this variant: `{spelled(launcher.block.when)}`.")
    return launch_by_block(trial, scope, inputs)


def _spec(trial: Trial, binding: Binding, shape: Shape, dtype: Any) -> TensorSpec:
    storage, logical = storage_of(binding), as_dtype(dtype)
    spec = dense_spec(shape, logical, storage, trial.device.capabilities)
    if spec.storage != storage:
        raise UnsupportedError(f"The shape {shape} is beyond this device's texture limits.")
    physical = declared_dtype(trial.kernel, binding)
    return spec._replace(physical=physical) if logical in physical.holds else spec


def _cover(trial: Trial, binding: Binding, spec: TensorSpec, tile: int | None) -> Shape:
    """Enough workgroups for every element. With no tile given, that may be more than needed."""
    kernel = trial.kernel
    x, y, z = kernel.needs.workgroup_size
    tile = tile or x * (4 if binding.dimensions else 1)
    if binding.dimensions and not operands.uses_macros(kernel):
        has_count = any(map(operands.is_count, scalar_members(kernel)))
        extent = texture_extent(spec.shape, spec.physical, spec.storage, trial.device.capabilities)
        if extent and (y * z > 1 or not has_count):
            width, height, depth = extent
            return (
                ceil_div(width, x if y * z > 1 else max(tile // 4, 1)),
                ceil_div(height, y),
                ceil_div(depth, z),
            )
    return (ceil_div(spec.size, tile),)
