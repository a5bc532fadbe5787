"""`shaderloom bench DIR`: each variant of a kernel project, on the workload that tuning uses."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from shaderloom.bench.against import Against, Arguments
from shaderloom.bench.case import Case
from shaderloom.bench.results import Result
from shaderloom.bench.runner import Bench
from shaderloom.bench.session import Session
from shaderloom.bench.sides import Replay, sample_array, sample_tensor
from shaderloom.bench.traffic import bytes_moved
from shaderloom.core.dtypes import as_dtype
from shaderloom.core.errors import ArgumentError, DeviceLostError, Error
from shaderloom.eager import Device
from shaderloom.registry import Kernel, Registry
from shaderloom.testing.block import Block
from shaderloom.testing.compare import Array, as_array
from shaderloom.testing.runner import Failure, declined, lacking, launcher_of
from shaderloom.testing.session import Subject
from shaderloom.testing.trial import Trial
from shaderloom.tuning.candidates import CandidateGroup, chosen, find_candidates
from shaderloom.tuning.derived import DerivedWorkload, NoCallError, UncheckedWorkload, workload_for
from shaderloom.tuning.workloads import Run, Workload
from shaderloom.variants import load_project


class ProjectBench:
    """`stated` has keys of a `tune` block, which replace the project's."""

    def __init__(
        self,
        root: Path,
        only: Sequence[str],
        stated: Mapping[str, Any],
        against: Against | None,
        registry: Registry | None,
        use_reference: bool,
    ) -> None:
        variants = load_project(root).variants
        self._chosen, self._against = chosen(variants, only), against
        self._use_reference = use_reference
        self._registry = Subject(root).registry if registry is None else registry
        groups = find_candidates(root, variants, self._registry, self._chosen)
        self._groups = [replace(group, overrides=stated) for group in groups]
        self.names = [each.name for each in variants if each.name in self._chosen]

    def results(self, session: Session, skip: Callable[[str, str], object]) -> Iterator[Result]:
        """`skip` hears of each variant that is left out, and why."""
        for name, reason in self._registry.skipped.items():
            if name in self._chosen:
                skip(name, reason)
        for group in self._groups:
            obstacles = {k: _obstacle(session.device, group, k) for k in group.kernels}
            runnable = [kernel for kernel in obstacles if not obstacles[kernel]]
            workloads = _Workloads(session.device, group, runnable, self._use_reference)
            for kernel in (each for each in group.kernels if each.name in self._chosen):
                if obstacles[kernel]:
                    skip(kernel.name, obstacles[kernel])
                    continue
                try:
                    runs = workloads.runs(kernel)
                    cases = [
                        self._case(session.device, kernel, run, label, workloads.is_written)
                        for run, label in zip(runs, _labels(runs), strict=True)
                    ]
                except NoCallError:
                    skip(kernel.name, "its `when` does not hold for the workload.")
                except DeviceLostError:
                    raise
                except Failure as error:
                    yield Result(kernel.name, "gpu", "wrong", checked=True, note=str(error))
                except Exception as error:
                    kind = "" if isinstance(error, Error) else f"{type(error).__name__}: "
                    yield Result(kernel.name, "gpu", "failed", note=f"{kind}{error}")
                else:
                    for case in cases:
                        yield Bench(session).run(replace(case, checked=workloads.is_checked))

    def _case(self, device: Device, kernel: Kernel, run: Run, label: str, is_written: bool) -> Case:
        arrays, scalars = _inputs(run)
        outputs = [run.outputs[key] for key in _in_order(kernel, run.outputs)]
        if run.case.run and is_written:
            # The case launched by itself, and need not list all of its inputs.
            nbytes = bytes_moved(
                run.launches, run.uploads, [x for x in outputs if hasattr(x, "spec")]
            )
        else:
            trial = Trial(kernel, device)
            nbytes = sum(_bytes_held(trial, x) for x in (*arrays.values(), *outputs))
        case = Case(f"{kernel.name}/{label}", Replay(run.launches), nbytes=nbytes or None)
        if not self._against:
            return case
        extras = {**kernel.parameters, **kernel.axes, **kernel.constants, **scalars}
        arguments = Arguments([*arrays.items()], scalars if kernel.launch else {}, extras)
        samples = [sample_tensor(x) if hasattr(x, "spec") else sample_array(x) for x in outputs]
        return replace(
            case,
            ours=Replay(run.launches, samples),
            peers={"torch": self._against.peer(arguments)},
            tolerance=self._against.tolerance(arguments),
        )


class _NoReference(Block):
    @cached_property
    def function(self) -> Callable[..., Any]:
        return lambda **_: None


class _Workloads:
    """Tuning candidates share one, so that their times compare."""

    def __init__(
        self, device: Device, group: CandidateGroup, kernels: list[Kernel], use_reference: bool
    ) -> None:
        self._device, self._group, self._kernels = device, group, kernels
        self._use_reference = use_reference

    @property
    def is_written(self) -> bool:
        return bool(self._group.workload and self._group.workload.cases)

    @property
    def is_checked(self) -> bool:
        return not isinstance(self._shared, UncheckedWorkload)

    @cached_property
    def _shared(self) -> Workload | DerivedWorkload:
        return self._workload(self._kernels)

    def runs(self, kernel: Kernel) -> list[Run]:
        runs = self._shared.runs(kernel) or self._workload([kernel]).runs(kernel) or []
        return [run for run in runs if any(launch.pieces for launch, _ in run.launches)]

    def _workload(self, kernels: list[Kernel]) -> Workload | DerivedWorkload:
        device, group, variant = self._device, self._group, self._group.variant
        launchers = list(filter(None, map(launcher_of, kernels)))
        if block := group.workload:
            workload = workload_for(device, block, kernels, group.states_sizes)
            if self._use_reference or not isinstance(workload, DerivedWorkload):
                return workload
            return UncheckedWorkload(device, block, launchers, group.states_sizes)
        if not launchers:
            raise ArgumentError(
                f"{variant.family} has neither a `launch` block nor a `test` to say how it is "
                "called. Add one, or give its kernel and its grid to sl.benchmark()."
            )
        block = group.sized(_NoReference(group.root, variant.path, variant.line, "none.py:none"))
        return UncheckedWorkload(device, block, launchers, group.states_sizes)


def _obstacle(device: Device, group: CandidateGroup, kernel: Kernel) -> str:
    if missing := lacking(device, kernel):
        return f"the device lacks {', '.join(missing)}."
    if kernel.launch and group.test and (clause := declined(device, kernel, group.test)):
        return f"it needs `{clause}`."
    return ""


def _inputs(run: Run) -> tuple[dict[str, Array], dict[str, Any]]:
    given = run.case.inputs
    arrays = {
        name: as_array(value)
        for name, value in given.items()
        if hasattr(value, "shape") and not isinstance(value, np.generic)
    }
    return arrays, {name: value for name, value in given.items() if name not in arrays}


def _labels(runs: Sequence[Run]) -> list[str]:
    """The shapes of each case, the arguments in which they differ, and if need be a number."""
    labels = []
    for run in runs:
        arrays, scalars = _inputs(run)
        shapes = [x.shape for x in (arrays or run.outputs).values()]
        words = list(dict.fromkeys("x".join(map(str, shape)) or "scalar" for shape in shapes))
        for key, value in scalars.items():
            if any(repr(each.case.inputs.get(key)) != repr(value) for each in runs):
                words.append(f"{key}={value}")
        labels.append(",".join(words))
    return [x + f"#{number}" * (labels.count(x) > 1) for number, x in enumerate(labels, 1)]


def _in_order(kernel: Kernel, outputs: Mapping[Any, Any]) -> list[Any]:
    """As the family's operator returns them."""
    declared = list(kernel.launch.outputs) if kernel.launch else []
    return declared if outputs.keys() == set(declared) else list(outputs)


def _bytes_held(trial: Trial, array: Any) -> int:
    dtype, device = as_dtype(array.dtype), trial.device.capabilities
    held = trial.physical if dtype is trial.dtype else device.physical_dtype(dtype)
    return int(np.prod(array.shape)) * held.itemsize
