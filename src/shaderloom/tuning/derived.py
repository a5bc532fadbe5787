"""The workload of a family that has a `launch` block and a reference."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from shaderloom.core.errors import SourceError
from shaderloom.registry import Kernel
from shaderloom.registry.launcher import Launcher
from shaderloom.runtime import Device
from shaderloom.testing.answers import Answer
from shaderloom.testing.block import Block
from shaderloom.testing.calls import Call, CallFinder, scope_of
from shaderloom.testing.compare import Array
from shaderloom.testing.derived import DerivedCases
from shaderloom.testing.launch import launch_by_block
from shaderloom.testing.runner import launcher_of
from shaderloom.testing.standard.harness import is_row
from shaderloom.testing.trial import Case, Trial
from shaderloom.tuning.workloads import Run, Workload, checked_runs, workload_elements


class NoCallError(SourceError):
    """No candidate serves the stated sizes."""


class DerivedWorkload:
    """Large calls, which as many of the candidates as possible serve."""

    def __init__(
        self, device: Device, block: Block, launchers: list[Launcher], states_sizes: bool
    ) -> None:
        self._device, self._block, self._states_sizes = device, block, states_sizes
        self._launchers = {each.kernel: each for each in launchers}
        own = self._cases(launchers[0].kernel)
        starts = [list(own.starts(arguments)) for arguments in own.argument_sets()]

        served: list[Launcher] = []
        calls: list[Call] = []
        for launcher in launchers:
            finder = CallFinder([*served, launcher], device.capabilities)
            found = [call for each in starts for call in self._chosen(finder, launcher, each)]
            if found and len(found) >= len(calls):
                served, calls = [*served, launcher], found
        if not served:
            raise NoCallError(str(own.no_call_error("tune")))

        finder = CallFinder(served, device.capabilities)
        self._calls = [finder.grown(each, workload_elements(device)) for each in calls]
        self._served = [each.kernel for each in served]

    @cached_property
    def _solved(self) -> list[tuple[Call, dict[str, Array], Answer]]:
        """The reference is slow at this size, so all candidates share its answers."""
        cases = self._cases(self._served[0])
        cases.study(self._calls[0], draws=1)
        return [(call, *cases.solve(call)) for call in self._calls]

    def runs(self, kernel: Kernel) -> list[Run] | None:
        """Run and check a variant; or return None if its `when` declines."""
        if kernel not in self._served:
            return None
        cases, solved = self._cases(kernel), self._solved
        return checked_runs(cases.trial, self._block, (cases.posed(*each) for each in solved))

    def _cases(self, kernel: Kernel) -> DerivedCases:
        return DerivedCases(Trial(kernel, self._device), self._block, self._launchers[kernel])

    def _chosen(self, finder: CallFinder, launcher: Launcher, starts: list[Call]) -> list[Call]:
        """All that `tune` states; or else the test's largest, with some size left to grow."""
        calls = list(filter(None, map(finder.first_served, starts)))
        if self._states_sizes or not calls:
            return calls
        call, device = max(calls, key=finder.elements), self._device.capabilities
        freed = replace(call, shapes={}, pinned=[*call.sizes][1:])
        specs, same = (scope_of(launcher, device, each).specs for each in (call, freed))
        return [freed if not call.free and specs == same else call]


class UncheckedWorkload(DerivedWorkload):
    """The same calls with no reference, by which a family can be timed but not tuned."""

    def runs(self, kernel: Kernel) -> list[Run] | None:
        return [self._run(kernel, call) for call in self._calls] if kernel in self._served else None

    def _run(self, kernel: Kernel, call: Call) -> Run:
        trial, launcher = Trial(kernel, self._device), self._launchers[kernel]
        scope, arrays = scope_of(launcher, self._device.capabilities, call), {}
        for name in (name for name in launcher.block.inputs if name in scope.specs):
            spec = scope.specs[name]
            # An integer may be an index, and nothing says into what.
            arrays[name] = np.zeros(spec.shape, spec.dtype.numpy)
            if spec.dtype.is_floating_point:
                arrays[name] = trial.values(spec.shape, spec.dtype, special=False)
        with self._device.watch_launches() as launched:
            outputs = launch_by_block(trial, scope, arrays)
        return Run(Case({**arrays, **call.arguments}, {}), dict(outputs), launched)


def workload_for(
    device: Device, block: Block, kernels: list[Kernel], states_sizes: bool
) -> Workload | DerivedWorkload:
    launchers = list(filter(None, map(launcher_of, kernels)))
    if block.reference and len(launchers) == len(kernels) and not is_row(kernels[0]):
        return DerivedWorkload(device, block, launchers, states_sizes)
    return Workload(device, block, kernels, states_sizes)
