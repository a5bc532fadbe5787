"""Runs an operator so that it uses the variant on trial, on poisoned and guarded memory."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields
from functools import lru_cache
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import DType
from shaderloom.eager import PreparedCall
from shaderloom.ops.families.rows import ROW_FAMILIES, rows_of
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.registry import Kernel, Registry
from shaderloom.registry.manifest import Excerpt
from shaderloom.registry.scope import Scope
from shaderloom.testing.compare import Array
from shaderloom.testing.trial import Trial


@dataclass(frozen=True, eq=False)
class _Widening(Capabilities):
    """A device that holds one dtype as the variant does, though it could do better."""

    held: dict[DType, DType] = field(default_factory=dict)

    def physical_dtype(self, logical: DType) -> DType:
        return self.held.get(logical) or super().physical_dtype(logical)


class _PinnedPlan(Plan):
    """Takes the variant on trial wherever it fits the operands, whatever its `when` prefers.

    Every path and tile is right for every shape, so small cases serve them all.
    """

    pinned: Kernel

    def choose(self, family: str, selectors: Mapping[str, Any], /, **arguments: Any) -> Scope:
        kernel, launcher = self.pinned, self.registry.launcher(self.pinned)
        specs = {name: each.spec for name, each in arguments.items() if type(each) is Value}
        values = {k: v for k, v in arguments.items() if k not in specs and v is not None}
        if (
            launcher
            and family == kernel.family
            and selectors.items() <= {**kernel.axes, **kernel.constants}.items()
            and launcher.fits(specs)
            and all(launcher.storages[name] == spec.storage for name, spec in specs.items())
        ):
            return Scope(launcher, self.capabilities, specs, values)
        return super().choose(family, selectors, **arguments)


@lru_cache(maxsize=32)
def _widening(
    real: Capabilities, logical: DType, physical: DType, few_buffers: bool
) -> Capabilities:
    members = {each.name: getattr(real, each.name) for each in fields(real)}
    if few_buffers:
        members["limits"] = {**real.limits, "maxPerStageDescriptorStorageBuffers": 4}
    return _Widening(**members, held={logical: physical})


@lru_cache(maxsize=4)
def _registry_with(kernel: Kernel) -> Registry:
    standard = Registry.standard()
    is_standard = kernel.library.folder == standard.manifests[0].folder
    return standard if is_standard else standard | Registry([Excerpt([kernel])])


def is_row(kernel: Kernel) -> bool:
    """Whether it is a row of `unary` or `binary`, which their operator launches."""
    is_map = kernel.family in ROW_FAMILIES and "operands" in kernel.parameters
    return is_map and "op" in kernel.axes


def size_class(trial: Trial) -> str:
    """The name that the launch block gives the variant's size class."""
    launcher = _registry_with(trial.kernel).launcher(trial.kernel)
    assert launcher
    own = trial.kernel.constants["size_class"]
    return next(
        name for name, each in launcher.block.values.items() if name.isupper() and each == own
    )


class Harness:
    def __init__(self, trial: Trial) -> None:
        self.trial = trial

    def runner(self, operation: Callable[..., Any], *arrays: Array, **placing: Any) -> Any:
        """Return a case's `run`, which gives `operation` one value for each array.

        An operation that takes no array gets the plan instead.
        """

        def run() -> Any:
            trial = self.trial
            is_mixed = trial.kernel.axes.get("storage") == "mixed"
            device = _widening(trial.device.capabilities, trial.dtype, trial.physical, is_mixed)
            plan = _PinnedPlan(device, _registry_with(trial.kernel))
            plan.pinned = kernel = trial.kernel
            if is_row(kernel):
                # The operator would promote a dtype whose own variant this registry leaves out.
                row = rows_of(plan.registry, kernel.family)[str(kernel.axes["op"])]
                row.dtypes += [trial.dtype] * (trial.dtype not in row.dtypes)
            tensors = [trial.tensor(array, **placing) for array in arrays]
            values = [plan.input(each.spec, each.memory.nbytes) for each in tensors]
            result = operation(*values) if values else operation(plan)
            call = PreparedCall.of(trial.device, plan, result)
            return call.run(trial.device, tensors, trial.allocate)

        return run
