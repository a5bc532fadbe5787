"""The pipelines of a user's variant: those of small and large calls of its launch block."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import as_dtype
from shaderloom.core.errors import Error
from shaderloom.core.expressions import spelled
from shaderloom.inspection.calls import Input, OperatorCall
from shaderloom.inspection.results import Job, Result
from shaderloom.ops.families import rows
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.registry import Kernel, Registry
from shaderloom.registry.launcher import LOGICAL_DTYPE, Launcher
from shaderloom.registry.manifest import Excerpt
from shaderloom.runtime import Device
from shaderloom.testing.block import Block
from shaderloom.testing.calls import Call, CallFinder, refused_by_device, scope_of
from shaderloom.testing.derived import DerivedCases
from shaderloom.testing.runner import lacking, launcher_of
from shaderloom.testing.standard.harness import is_row
from shaderloom.testing.trial import Trial
from shaderloom.tuning.workloads import CPU_ELEMENTS, GPU_ELEMENTS

DEFAULTS = "default constants"
"""Stands for the call of a variant that has no launch block."""


class _SizesOnly(Block):
    """Nothing runs, so the reference is not imported."""

    @cached_property
    def function(self) -> Callable[..., Any]:
        return lambda **_: None


def plan_variant(
    kernel: Kernel, block: Block | None, capabilities: Capabilities
) -> list[Job] | list[Result]:
    """`block` is the variant's `test`, with the sizes and arguments of `tune` over it."""
    # Planning asks a device for nothing else.
    device = cast(Device, SimpleNamespace(capabilities=capabilities))
    launcher = launcher_of(kernel)

    def unsupported(reason: str) -> list[Result]:
        return [Result(kernel.name, "", "unsupported", reason)]

    if missing := lacking(device, kernel):
        return unsupported(f"The device lacks {', '.join(missing)}.")
    if launcher is None:
        return [Job.of(kernel, DEFAULTS, {})]
    if clause := refused_by_device(launcher, capabilities):
        return unsupported(f"It needs `{clause}`.")
    try:
        found = (
            _row_jobs(kernel, capabilities) if is_row(kernel) else _jobs(launcher, block, device)
        )
        jobs = list(found)
    except Error as error:
        return [Result(kernel.name, "", "failed", f"No call can be planned. {error}")]
    when = spelled(launcher.block.when)
    # Some call may still take it, so it must not go unchecked.
    return jobs or [Job.of(kernel, f"{DEFAULTS}: found no call with `{when}`", {})]


def _jobs(launcher: Launcher, block: Block | None, device: Device) -> Iterator[Job]:
    kernel, capabilities = launcher.kernel, device.capabilities
    block = block or Block(Path(), kernel.path, 1)
    declared: dict[str, Any] = {**launcher.constants, **launcher.members}
    ones = {
        name: np.ones(getattr(declared.get(name), "shape", ()), int).tolist()
        for name in launcher.required
    }
    stated = _SizesOnly(**{**vars(block), "arguments": ones | dict(block.arguments)})
    cases = DerivedCases(Trial(kernel, device), stated, launcher)
    finder = CallFinder([launcher], capabilities)
    starts = (start for each in cases.argument_sets() for start in cases.starts(each))
    for small in filter(None, map(finder.first_served, starts)):
        medium = finder.grown(small, CPU_ELEMENTS)
        large = finder.grown(medium, GPU_ELEMENTS)
        for call in (small, medium, large, *filter(finder.serves, _switched(launcher, large))):
            scope = scope_of(launcher, capabilities, call)
            words = [f"{name}: {Input(spec.shape)}" for name, spec in scope.specs.items()]
            words += [
                f"{name}={value}"
                for name, value in call.arguments.items()
                if name in block.arguments or name not in launcher.members.keys() & ones.keys()
            ]
            yield Job.of(kernel, ", ".join(words) or "no inputs", scope.constants())


def _switched(launcher: Launcher, call: Call) -> Iterator[Call]:
    """With one boolean argument flipped, or one optional input left out."""
    for name, default in launcher.block.arguments.items():
        if isinstance(default, bool) and name not in call.arguments:
            yield replace(call, arguments={**call.arguments, name: not default})
    for name, rule in launcher.block.inputs.items():
        if rule.optional and name not in call.absent:
            yield replace(call, absent=(*call.absent, name))


def _row_jobs(kernel: Kernel, device: Capabilities) -> Iterator[Job]:
    """An elementwise row's constants come from its operator."""
    physical, op = as_dtype(kernel.axes["dtype"]), str(kernel.axes["op"])
    logical = as_dtype(kernel.constants.get(LOGICAL_DTYPE, physical))
    if logical is not physical:
        device = replace(device, features=device.features - {*logical.features})
    registry = Registry.standard() | Registry([Excerpt([kernel])])
    # The operator would promote a dtype whose own variant this registry leaves out.
    dtypes = rows.rows_of(registry, kernel.family)[op].dtypes
    dtypes += [logical] * (logical not in dtypes)

    def row(*operands: Value) -> Any:
        return getattr(rows, kernel.family)(op, *operands)

    row.__name__ = op
    for shape in ((7, 33), (2048, 4096)):
        operand = Input(shape, storage=str(kernel.axes.get("storage", "buffer")))
        call = OperatorCall(row, (operand,) * len(kernel.parameters["operands"]), {}, logical)
        jobs = call.jobs(Plan(device, registry))
        yield from (job for job in jobs if job.kernel.name == kernel.name)
