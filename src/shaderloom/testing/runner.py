"""Running a variant's cases, and judging what the kernel did."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from contextlib import nullcontext, suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from shaderloom.core.dtypes import find_dtype
from shaderloom.core.errors import CheckError, DeviceLostError, SourceError
from shaderloom.core.formats import ImageFormat
from shaderloom.registry.bindings import reach_of
from shaderloom.registry.kernel import Kernel
from shaderloom.registry.launcher import Launcher
from shaderloom.testing.block import Block
from shaderloom.testing.calls import refused_by_device
from shaderloom.testing.compare import Array, as_array, bits, describe_mismatch, is_float, show
from shaderloom.testing.derived import DerivedCases
from shaderloom.testing.guards import poison
from shaderloom.testing.launch import launch, launch_case, stated_tile
from shaderloom.testing.operands import tensor_bindings
from shaderloom.testing.reference import ReferenceCases
from shaderloom.testing.rows import RowCases
from shaderloom.testing.shrinking import Resizable, Sizes, shrink
from shaderloom.testing.standard.harness import is_row
from shaderloom.testing.trial import Case, Trial

if TYPE_CHECKING:
    from shaderloom.runtime import Device
    from shaderloom.runtime.engine import Launched


class Failure(AssertionError):
    """The kernel did something wrong. The message is the whole account."""


class Runner:
    def __init__(self, trial: Trial, block: Block) -> None:
        self._trial, self._block, self._guards = trial, block, trial._guards
        self._source: RowCases | DerivedCases | ReferenceCases | None = None
        self._launcher = launcher_of(trial.kernel)
        self.place = "while preparing its cases"
        """What was going on, for the report of a failure."""
        self.case: Case | None = None
        """The one that is being checked."""
        self.booleans: dict[str, set[bool]] = {}
        """The values that each boolean specialization constant has had."""

    def _cases(self) -> Any:
        trial, block = self._trial, self._block
        if not block.reference:
            return block.function(trial)
        if reach_of(trial.kernel):
            raise block.error(
                "reference",
                f"{trial.kernel.name} uses device addresses, which a test cannot make up. Write "
                "`cases` whose `run` dispatches it on `trial.tensor` and `trial.allocate`.",
            )
        if is_row(trial.kernel):
            self._source = RowCases(trial, block)
        elif self._launcher:
            self._source = DerivedCases(trial, block, self._launcher)
        else:
            self._source = ReferenceCases(trial, block)
        return self._source

    def shrunk(self, error: Exception) -> tuple[Case, Exception] | None:
        """After `run` has raised, find the smallest case that fails in the same way, if smaller."""
        first, start = self.case, self._source.latest if self._source else self._by_trial_sizes()
        if not (first and start and isinstance(error, Failure | CheckError)):
            return None
        found: list[tuple[Case, Exception]] = []

        def fails(cases: Iterable[Case]) -> bool:
            self._guards.take()
            try:
                self.run(cases)
            except DeviceLostError:
                raise
            except Exception as again:
                if is_alike := bool(self.case) and _symptom(again) == _symptom(error):
                    found.append((self.case or first, again))
                return is_alike
            return False

        place = self.place
        # A reference may have no answer at some size. The failure so far is then reported.
        with suppress(SourceError):
            shrink(start, fails)
        self.place = place
        return found[-1] if found and _extent(found[-1][0]) < _extent(first) else None

    def _by_trial_sizes(self) -> Resizable | None:
        """A `cases` function is called again, with one size from `trial.sizes`."""
        trial = self._trial

        def cases(sizes: Sizes) -> Iterator[Case]:
            (trial._only_size,) = sizes
            yield from self._block.function(trial)

        return Resizable((trial._largest_size,), cases) if trial._largest_size else None

    def run(self, given: Iterable[Case] | None = None) -> None:
        """Check the block's cases, or those given."""
        device, self.case = self._trial.device, None
        # A finding of this run must not be raised in the next.
        with device.own_faults() if device.checked else nullcontext():
            self._run(given)

    def _run(self, given: Iterable[Case] | None) -> None:
        trial, block, guards = self._trial, self._block, self._guards
        cases = self._cases() if given is None else given
        if not isinstance(cases, Iterable):
            raise block.error("cases", f"{block.cases} must yield cases, not return {cases!r}.")

        shared = []
        launches = 0
        with trial.device.watch_kernels() as launched, trial.device.watch_launches() as seen:
            for number, case in enumerate(cases, 1):
                if not isinstance(case, Case):
                    raise block.error("cases", f"{block.cases} yielded {case!r}, not a Case.")
                self.place = f"in case {number}" + (f" ({case.label})" if case.label else "")
                self.case = case
                # What was made outside `run` may serve later cases too.
                made_before = guards.take()
                guards.restore(made_before)
                shared += made_before
                before = len(launched)
                outputs = self.outputs(case)
                self._note_booleans(seen)
                if trial.device.checked:
                    trial.device.wait()
                problems = self._check_launches(case, launched[before:] or launched[launches:])
                problems = problems or self._compare(case, outputs) + guards.violations()
                if problems:
                    raise Failure("\n".join(problems))
                guards.take()
                launches, self.case = len(launched), None
                self.place = f"while preparing case {number + 1}"

        self.place = "after its last case"
        if not any(map(self._is_same, launched)):
            raise Failure("No case launched this variant.")
        guards.restore(shared)
        if problems := guards.violations():
            raise Failure("\n".join(problems))

    def outputs(self, case: Case) -> dict[Any, Any]:
        if case.run is not None:
            return by_key(case.run())
        if self._launcher and case.groups is None:
            made = launch_case(self._trial, self._launcher, case.inputs)
            if isinstance(case.expected, Mapping):
                return made
            is_one = len(made) == 1 and not isinstance(case.expected, tuple)
            return by_key(next(iter(made.values())) if is_one else tuple(made.values()))
        if isinstance(case.expected, tuple):
            raise Failure("Without `run`, several expected outputs must be a dict by GLSL name.")
        kernel = self._trial.kernel
        keys = {key or tensor_bindings(kernel)[-1].name: key for key in by_key(case.expected)}
        arrays = map(as_array, by_key(case.expected).values())
        wanted = {name: (a.shape, a.dtype) for name, a in zip(keys, arrays, strict=True)}
        source = self._source
        tile = source.tile if type(source) is ReferenceCases else stated_tile(kernel, self._block)
        tensors = launch(self._trial, case.inputs, wanted, case.groups, tile)
        return {keys[name]: tensor for name, tensor in tensors.items()}

    def _note_booleans(self, seen: list[Launched]) -> None:
        while seen:
            each, _ = seen.pop()
            if each.pipeline and self._is_same(each.kernel):
                for constant in each.kernel.interface.constants:
                    if constant.scalar == "bool":
                        given = each.pipeline.constants.get(constant.id)
                        value = bool(constant.default) if given is None else any(given)
                        self.booleans.setdefault(constant.name, set()).add(value)

    def _is_same(self, kernel: Any) -> bool:
        ours = self._trial.kernel
        return bool((kernel.name, kernel.digest) == (ours.name, ours.digest))

    def _check_launches(self, case: Case, launched: list[Any]) -> list[str]:
        if any(map(self._is_same, launched)):
            return []
        if not any(as_array(array).size for array in by_key(case.expected).values()):
            return []
        others = ", ".join(dict.fromkeys(kernel.name for kernel in launched)) or "no kernel"
        return [f"The case did not launch {self._trial.kernel.name}. It launched {others}."]

    def _compare(self, case: Case, outputs: Mapping[Any, Any]) -> list[str]:
        expected = by_key(case.expected)
        if outputs.keys() != expected.keys():
            return [f"Expected {_describe(expected)}, but the launch gave {_describe(outputs)}."]
        problems = []
        for key, wanted in expected.items():
            if problem := self._compare_one(case, key, outputs[key], as_array(wanted)):
                problems.append(problem if key is None else f"In output {key!r}, {problem}")
        return problems

    def _compare_one(self, case: Case, key: Any, output: Any, expected: Array) -> str | None:
        unwritten = None
        if not hasattr(output, "with_spec"):
            actual = as_array(output)
        else:
            spec, held = output.spec, self._guards.read(output)
            unwritten = held == poison(spec.physical)
            with np.errstate(all="ignore"):
                actual = held.astype(spec.dtype.numpy, copy=False)
            if problem := _unrepresentable(held, actual, unwritten):
                return problem
            if spec.dtype == "bool" and expected.dtype == bool and unwritten.any():
                actual, expected = held, expected.astype(held.dtype)

        block = self._block
        atol = case.atol.get(key) if isinstance(case.atol, Mapping) else case.atol
        accept = [by_key(answer)[key] for answer in case.accept or ()]
        if _is_normalized(output) and actual.shape == expected.shape:
            # Vulkan lets such a store round either way.
            wide = expected.astype(np.int64)
            levels = np.maximum(_first(case.ulp, block.ulp, 1), _first(atol, block.atol)) // 1
            accept.append(np.clip(actual, wide - levels, wide + levels))
        return describe_mismatch(
            actual,
            expected,
            ulp=_first(case.ulp, block.ulp, 1 if expected.itemsize == 2 else 4),
            rtol=_first(case.rtol, block.rtol),
            atol=_first(atol, block.atol),
            accept=accept,
            inputs=case.inputs,
            unwritten=unwritten,
        )


def _is_normalized(output: Any) -> bool:
    """Whether it is an image of integers that a shader sees as fractions, such as rgba8."""
    held = getattr(output, "physical_dtype", None)
    return isinstance(held, ImageFormat) and held.is_normalized


def _symptom(error: Exception) -> tuple[type, str]:
    """What stays the same when one mistake shows at another size."""
    is_finding = isinstance(error, CheckError)
    return type(error), str(error).partition(":")[0] if is_finding else ""


def _extent(case: Case) -> tuple[int, int]:
    """The elements of its operands, and then their dimensions."""
    shapes = [
        getattr(x, "shape", ()) for x in (*case.inputs.values(), *by_key(case.expected).values())
    ]
    return sum(map(math.prod, shapes)), sum(map(len, shapes))


def launcher_of(kernel: Kernel) -> Launcher | None:
    return Launcher(kernel, kernel.launch) if kernel.launch else None


def declined(device: Device, kernel: Kernel, block: Block) -> str | None:
    """The part of `when` that rules out this device, for cases that follow the launch block."""
    launcher = launcher_of(kernel) if block.reference else None
    return refused_by_device(launcher, device.capabilities) if launcher else None


def lacking(device: Device, kernel: Kernel) -> list[str]:
    """What the module needs, and what the device needs to hold the variant's dtype at all."""
    missing = device.capabilities.lacks(kernel.needs)
    if not missing and (dtype := find_dtype(kernel.axes.get("dtype"))):
        missing = [name for name in dtype.features if name not in device.capabilities.features]
    return missing


def _unrepresentable(held: Array, narrowed: Array, unwritten: Array) -> str | None:
    """Wide memory must hold values of the logical dtype: the next kernel reads it as is."""
    if held.dtype == narrowed.dtype:
        return None
    wrong = (bits(narrowed.astype(held.dtype)) != bits(held)) & ~unwritten
    if is_float(held.dtype):
        wrong &= ~np.isnan(held)
    if not wrong.any():
        return None
    index = tuple(np.argwhere(wrong)[0])
    return (
        f"{wrong.sum()} of {held.size} elements were not rounded to {narrowed.dtype}: "
        f"at {list(map(int, index))}, the {held.dtype} memory holds {show(held[index])}."
    )


def by_key(outputs: Any) -> dict[Any, Any]:
    if isinstance(outputs, Mapping):
        return dict(outputs)
    return dict(enumerate(outputs)) if isinstance(outputs, tuple) else {None: outputs}


def _describe(outputs: Mapping[Any, Any]) -> str:
    return "one output" if None in outputs else f"the outputs {list(outputs)}"


def _first(*choices: Any) -> Any:
    return next(choice for choice in choices if choice is not None)
