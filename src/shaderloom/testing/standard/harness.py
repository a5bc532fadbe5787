"""Runs an operator so that it uses the variant on trial, on poisoned and guarded memory."""

from collections.abc import Callable
from dataclasses import dataclass, field, fields
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import DType
from shaderloom.eager import PreparedCall
from shaderloom.ops.planning.plan import Plan
from shaderloom.registry import Kernel, Registry
from shaderloom.testing.compare import Array
from shaderloom.testing.trial import Trial

_PREFERENCES = ("size_class",)


@dataclass(frozen=True, eq=False)
class _Widening(Capabilities):
    """A device that holds one dtype as the variant does, though it could do better."""

    held: dict[DType, DType] = field(default_factory=dict)

    def physical_dtype(self, logical: DType) -> DType:
        return self.held.get(logical) or super().physical_dtype(logical)


class _PinnedPlan(Plan):
    """Takes the variant on trial wherever it would do, even if another would be preferred."""

    pinned: Kernel

    def kernel(self, family: str, **selectors: Any) -> Kernel:
        own = {**self.pinned.axes, **self.pinned.constants}
        # Every path and tile is right for every shape, so small cases serve them all.
        decisive = {key: each for key, each in selectors.items() if key not in _PREFERENCES}
        if family == self.pinned.family and decisive.items() <= own.items():
            return self.pinned
        return super().kernel(family, **selectors)


class Harness:
    def __init__(self, trial: Trial) -> None:
        self.trial, real = trial, trial.device.capabilities
        members = {each.name: getattr(real, each.name) for each in fields(real)}
        # Without the hardware of the faster paths, operators take the variant's.
        needs = trial.kernel.needs.features
        if "cooperativeMatrix" not in needs:
            members["cooperative_matrices"] = ()
        members["features"] -= {"shaderIntegerDotProduct"} - set(needs)
        self._capabilities = _Widening(**members, held={trial.dtype: trial.physical})

    def runner(self, operation: Callable[..., Any], *arrays: Array, **placing: Any) -> Any:
        """Return a case's `run`, which gives `operation` one value for each array.

        An operation that takes no array gets the plan instead.
        """

        def run() -> Any:
            trial = self.trial
            plan = _PinnedPlan(self._capabilities, Registry.standard())
            plan.pinned = trial.kernel
            tensors = [trial.tensor(array, **placing) for array in arrays]
            values = [plan.input(each.spec, each.memory.nbytes) for each in tensors]
            result = operation(*values) if values else operation(plan)
            call = PreparedCall.of(trial.device, plan, result)
            return call.run(trial.device, tensors, trial.allocate)

        return run
