"""The workload of a family that has a `launch` block and a reference."""

from dataclasses import replace

from shaderloom.registry import Kernel
from shaderloom.registry.launcher import Launcher
from shaderloom.runtime import Device
from shaderloom.runtime.engine import Launched
from shaderloom.testing.block import Block
from shaderloom.testing.calls import Call, CallFinder, scope_of
from shaderloom.testing.derived import DerivedCases
from shaderloom.testing.runner import Runner
from shaderloom.testing.trial import Trial
from shaderloom.tuning.workloads import workload_elements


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
            raise own.no_call_error("tune")

        finder = CallFinder(served, device.capabilities)
        calls = [finder.grown(each, workload_elements(device)) for each in calls]
        self._served = {each.kernel for each in served}
        cases = self._cases(served[0].kernel)
        cases.study(calls[0], draws=1)
        # The reference is slow at this size, so all candidates share its answers.
        self._solved = [(call, *cases.solve(call)) for call in calls]

    def launches(self, kernel: Kernel) -> list[Launched] | None:
        """Run and check a variant, and return what it launched; or None if its `when` declines."""
        if kernel not in self._served:
            return None
        cases = self._cases(kernel)
        with self._device.watch_launches() as launched:
            Runner(cases.trial, self._block).run(cases.posed(*each) for each in self._solved)
        return launched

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
