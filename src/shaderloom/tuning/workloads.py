"""The work on which candidates are timed: the same for all, and checked like a test's."""

import math
import time
import zlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from shaderloom.core.errors import Error
from shaderloom.core.specs import Shape
from shaderloom.registry import Kernel
from shaderloom.runtime import Device, Tensor
from shaderloom.runtime.engine import Launched
from shaderloom.testing import operands
from shaderloom.testing.block import Block
from shaderloom.testing.compare import as_array
from shaderloom.testing.reference import ReferenceCases
from shaderloom.testing.runner import Failure, Runner, by_key
from shaderloom.testing.standard.harness import is_row
from shaderloom.testing.trial import Case, Trial

CPU_ELEMENTS, GPU_ELEMENTS = 1 << 16, 1 << 23
_FIRST_SIZE = 64
_SLOW_CASES = 1.0
"""Once the host takes this many seconds to make the cases, they grow no more."""

_Answers = list[tuple[Shape, int]]
"""The shape and the checksum of each expected output."""


class Run(NamedTuple):
    """One case of a workload, as a variant ran it."""

    case: Case
    outputs: dict[Any, Any]
    launches: list[Launched]
    uploads: Sequence[Tensor] = ()
    """What `trial.tensor` has made, for cases that launch by themselves."""


def workload_elements(device: Device) -> int:
    return CPU_ELEMENTS if device.capabilities.kind == "cpu" else GPU_ELEMENTS


class Workload:
    """Of written cases, or of a reference with no launch block."""

    def __init__(
        self, device: Device, block: Block, kernels: list[Kernel], states_sizes: bool
    ) -> None:
        self._device, self._block, self._first = device, block, kernels[0]
        self._elements = workload_elements(device)
        self._size: int | None = None
        self._answers: _Answers | None = None
        if block.reference:
            shapes = block.shapes if states_sizes else (self._large_shape(kernels),)
            self._block = replace(block, shapes=shapes, special=False)
        elif states_sizes:
            self._answers = _answers(self._first_cases())
        else:
            self._answers = _answers(self._grown_cases())

    def runs(self, kernel: Kernel) -> list[Run]:
        """Run and check a variant."""
        trial = self._trial(kernel)
        runs = [run._replace(uploads=trial.uploads) for run in checked_runs(trial, self._block)]
        if self._answers is not None and not self._agrees(_answers([run.case for run in runs])):
            raise Failure(
                f"Its cases have other answers than those of {self._first.name}. Name a constant "
                "that changes the result in `tune: {fixed: ...}`, or give every candidate the "
                "same work with `tune: {cases: ...}`."
            )
        return runs

    def _agrees(self, answers: _Answers) -> bool:
        assert self._answers is not None
        if [shape for shape, _ in answers] != [shape for shape, _ in self._answers]:
            return False
        # Cases that are not seeded differ from one run to the next.
        return answers == self._answers or _answers(self._first_cases()) != self._answers

    def _trial(self, kernel: Kernel) -> "_LevelTrial":
        return _LevelTrial(kernel, self._device, self._block.options, self._size)

    def _first_cases(self) -> list[Case]:
        cases = list(self._block.function(self._trial(self._first)))
        if not all(isinstance(case, Case) for case in cases):
            raise self._block.error("cases", f"{self._block.cases} must yield only cases.")
        return cases

    def _grown_cases(self) -> list[Case]:
        """Double what `trial.sizes` returns until the cases are large, or do not grow."""
        self._size, before = _FIRST_SIZE, -1
        while True:
            start = time.perf_counter()
            cases = self._first_cases()
            arrays = (a for c in cases for a in (*c.inputs.values(), *by_key(c.expected).values()))
            elements = sum(math.prod(getattr(array, "shape", ())) for array in arrays)
            is_slow = time.perf_counter() - start > _SLOW_CASES
            if is_slow or not before < elements < self._elements:
                return cases
            self._size, before = 2 * self._size, elements

    def _large_shape(self, kernels: list[Kernel]) -> Shape | Mapping[str, Shape]:
        if is_row(self._first):
            return (self._elements,)
        tiles, most = [], self._elements
        for kernel in kernels:
            cases = ReferenceCases(self._trial(kernel), self._block)
            # A variant that cannot be launched is rejected in its turn.
            with suppress(Error):
                cases.plan()
                tiles.append(cases.tile)
                groups = self._device.capabilities.limits["maxComputeWorkGroupCount"][0]
                most = min(most, cases.longest_row(), cases.tile * groups)
        if not self._block.shapes:
            # Whole tiles, for shaders that do not know where their operands end.
            step = math.lcm(*tiles)
            return (max(most // step, 1) * step,)

        output = operands.tensor_bindings(self._first)[-1].name

        def of_output(shape: Shape | Mapping[str, Shape]) -> Shape:
            return shape.get(output, ()) if isinstance(shape, Mapping) else shape

        def lengthened(shape: Shape) -> Shape:
            if not shape or shape != of_output(largest):
                return shape
            return (shape[0] * max(most // max(math.prod(shape), 1), 1), *shape[1:])

        largest = max(self._block.shapes, key=lambda shape: math.prod(of_output(shape)))
        if isinstance(largest, Mapping):
            return {name: lengthened(shape) for name, shape in largest.items()}
        return lengthened(largest)


class _LevelTrial(Trial):
    """Gives every variant the same values, and one size whatever its tile."""

    def __init__(
        self, kernel: Kernel, device: Device, options: Mapping[str, Any], size: int | None
    ) -> None:
        super().__init__(kernel, device, options)
        self.rng, self._size = np.random.default_rng(0), size
        self.uploads: list[Tensor] = []

    def tensor(self, array: Any, **options: Any) -> Tensor:
        self.uploads.append(super().tensor(array, **options))
        return self.uploads[-1]

    def sizes(self, tile: int) -> list[int]:
        return [self._size] if self._size else super().sizes(tile)


def checked_runs(trial: Trial, block: Block, cases: Iterable[Case] | None = None) -> list[Run]:
    with trial.device.watch_launches() as launched:
        runner = _NotingRunner(trial, block, launched)
        runner.run(cases)
    return runner.noted


class _NotingRunner(Runner):
    def __init__(self, trial: Trial, block: Block, launched: list[Launched]) -> None:
        super().__init__(trial, block)
        self._launched = launched
        self.noted: list[Run] = []

    def outputs(self, case: Case) -> dict[Any, Any]:
        if self._block.reference:
            self._launched.clear()  # So far, only the probes that find the tile.
        outputs = super().outputs(case)
        self.noted.append(Run(case, outputs, [*self._launched]))
        self._launched.clear()
        return outputs


def _answers(cases: list[Case]) -> _Answers:
    arrays = (as_array(each) for case in cases for each in by_key(case.expected).values())
    return [(array.shape, zlib.crc32(array.tobytes())) for array in arrays]
