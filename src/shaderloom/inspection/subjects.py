"""What to compile: the standard library's default variants, or every variant of a user's."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import ArgumentError
from shaderloom.inspection.calls import plan_calls
from shaderloom.inspection.default_calls import default_calls
from shaderloom.inspection.derived import plan_variant
from shaderloom.inspection.results import Job, Result
from shaderloom.inspection.survey import Planner
from shaderloom.registry import Registry
from shaderloom.testing.block import Block
from shaderloom.testing.session import Subject
from shaderloom.tuning.candidates import CandidateGroup, chosen
from shaderloom.variants import load_project


def standard_defaults(variants: Sequence[str] = ()) -> Planner:
    registry = Registry.standard()
    names, calls = _chosen(registry, variants), list(default_calls())

    def planner(device: Capabilities) -> Iterator[Job | Result]:
        planned = plan_calls(calls, registry, device)
        return (each for each in planned if isinstance(each, Result) or each.kernel.name in names)

    return planner


def of_project(root: Path, variants: Sequence[str] = ()) -> Planner:
    """It is built into the cache, as for its tests, whose sizes and arguments the calls take."""
    groups = (CandidateGroup(root, each, []) for each in load_project(root).variants)
    blocks = {each.variant.name: each.workload for each in groups}
    return of_library(Subject(root).registry, variants, blocks)


def of_library(
    registry: Registry,
    variants: Sequence[str] = (),
    blocks: Mapping[str, Block | None] | None = None,
) -> Planner:
    names = _chosen(registry, variants)

    def planner(device: Capabilities) -> Iterator[Job | Result]:
        for kernel in registry.kernels():
            if kernel.name in names:
                yield from plan_variant(kernel, (blocks or {}).get(kernel.name), device)
        for name, reason in registry.skipped.items():
            if name in names:
                yield Result(name, "", "unsupported", f"It was not built: {reason}")

    return planner


def with_calls(planner: Planner, globs: Sequence[str]) -> Planner:
    """Keep the calls that have a match of some glob anywhere in their text."""

    def narrowed(device: Capabilities) -> Iterable[Job | Result]:
        planned = planner(device)
        return (x for x in planned if any(fnmatchcase(x.call, f"*{glob}*") for glob in globs))

    return narrowed if globs else planner


def _chosen(registry: Registry, globs: Sequence[str]) -> set[str]:
    families = {name: family for each in registry.manifests for name, family in each.names.items()}
    families |= {skip.entry.name: skip.family for m in registry.manifests for skip in m.skipped}
    if not families:
        raise ArgumentError("The library has no variants.")
    variants: list[Any] = [SimpleNamespace(name=k, family=v) for k, v in families.items()]
    return chosen(variants, globs)
