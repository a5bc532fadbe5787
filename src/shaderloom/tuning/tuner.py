"""Checking and timing candidates, and storing the outcome."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from shaderloom import standard
from shaderloom.core.errors import ArgumentError, DeviceLostError, Error, SourceError
from shaderloom.eager import Device
from shaderloom.registry import Kernel, Registry
from shaderloom.testing.runner import Failure, Runner, declined, lacking
from shaderloom.testing.session import Subject
from shaderloom.testing.trial import Trial
from shaderloom.tuning import stopwatch
from shaderloom.tuning.candidates import CandidateGroup, chosen, find_candidates
from shaderloom.tuning.derived import workload_for
from shaderloom.tuning.store import Ship, Store
from shaderloom.variants import load_project

MARGIN = 0.02
"""By how much a candidate must beat the default, so that noise does not choose."""


@dataclass(frozen=True)
class Candidate:
    kernel: Kernel
    seconds: float | None = None
    """The time of the workload, or None if it was not timed."""
    problem: str = ""
    """Why it was rejected. One whose `when` declines the workload has no time and no problem."""


@dataclass(frozen=True)
class Contest:
    candidates: tuple[Candidate, ...]
    """Those that the device can run. The first is the default."""

    @property
    def ranking(self) -> list[Kernel]:
        """The candidates that gave right answers, best first."""
        default = self.candidates[0]
        scores = {
            each.kernel: each.seconds * (1 - MARGIN if each is default else 1)
            for each in self.candidates
            if each.seconds is not None
        }
        return sorted(scores, key=scores.__getitem__)

    @property
    def winner(self) -> Kernel | None:
        return next(iter(self.ranking), None)


def tune(
    project: str | PathLike[str] | None = None,
    *,
    only: str | Sequence[str] = (),
    device: Device | None = None,
    registry: Registry | None = None,
    progress: Callable[[Contest], object] | None = None,
    ship: Ship = False,
) -> list[Contest]:
    """Time the candidates of a kernel project (default: the standard library); store the winners.

    `only` takes globs of families or variants. `registry` is the project's library, if it was
    built with other than the default options. `progress` hears of each contest as it ends.
    `ship` also writes the winners into the project, for its builds to carry: for devices like this
    one, or else for the device of a profile.
    """
    contests = []
    with _opened(device) as device:
        stopwatch.require_unchecked(device)
        store = Store(device.capabilities, project, ship)
        groups = _groups(project, only, registry)
        runnable = [[k for k in each.kernels if _runs(device, each, k)] for each in groups]
        # A constant may have been tunable the last time.
        alone = [kernels[0] for kernels in runnable if len(kernels) == 1]
        store.replace(alone)
        for group, kernels in zip(groups, runnable, strict=True):
            if len(kernels) > 1:
                contest = Contest(tuple(_candidates(device, group, kernels)))
                store.replace(group.kernels, contest.ranking, _rejected(contest))
                contests.append(contest)
                if progress:
                    progress(contest)
    return contests


def forget(
    project: str | PathLike[str] | None = None,
    *,
    only: str | Sequence[str] = (),
    device: Device | None = None,
    registry: Registry | None = None,
    ship: Ship = False,
) -> None:
    """Undo `tune`. With `ship`, the project's own winners for the device go too."""
    with _opened(device) as device:
        store = Store(device.capabilities, project, ship)
        store.replace([k for each in _groups(project, only, registry) for k in each.kernels])


@contextmanager
def _opened(device: Device | None) -> Iterator[Device]:
    if device is None:
        with Device(checked=False) as own:
            yield own
    elif isinstance(device, Device):
        yield device
    else:
        raise ArgumentError(f"device must be a Device, not {device!r}.")


def _groups(
    project: str | PathLike[str] | None, only: str | Sequence[str], registry: Registry | None
) -> list[CandidateGroup]:
    if not isinstance(registry, Registry | None):
        raise ArgumentError(f"registry must come from Registry.load(), and is {registry!r}.")
    root = standard.ROOT if project is None else Path(project).expanduser().resolve()
    variants = load_project(root).variants
    names = chosen(variants, [only] if isinstance(only, str) else only)
    library = Subject(root).registry if registry is None else registry
    if registry is not None and not any(name in registry for name in names):
        raise ArgumentError(f"The library has none of the chosen variants of {root}.")
    return list(find_candidates(root, variants, library, names))


def _runs(device: Device, group: CandidateGroup, kernel: Kernel) -> bool:
    if lacking(device, kernel):
        return False
    return not (kernel.launch and group.test and declined(device, kernel, group.test))


def _candidates(
    device: Device, group: CandidateGroup, kernels: list[Kernel]
) -> Iterator[Candidate]:
    test, block = group.test, group.workload
    if test is None or block is None:
        problem = f"{group.variant.family} has no `test` block to say what is right."
        yield from (Candidate(kernel, problem=problem) for kernel in kernels)
        return
    workload = None
    for kernel in kernels:
        stage = "its test"
        try:
            Runner(Trial(kernel, device, test.options), test).run()
            stage = "the workload"
            workload = workload or workload_for(device, block, kernels, group.states_sizes)
            launches = [each for run in workload.runs(kernel) or () for each in run.launches]
            seconds = stopwatch.seconds_of(device, launches) if launches else None
            yield Candidate(kernel, seconds)
        except (DeviceLostError, SourceError):
            raise
        except ImportError as error:
            extra = " Install shaderloom[test]." if group.root == standard.ROOT else ""
            raise Error(f"The test of {kernel.family} cannot run: {error}.{extra}") from error
        except Exception as error:
            kind = "" if isinstance(error, Failure | Error) else f"{type(error).__name__}: "
            yield Candidate(kernel, problem=f"It failed {stage}. {kind}{error}")


def _rejected(contest: Contest) -> list[Kernel]:
    return [each.kernel for each in contest.candidates if each.problem]
