"""Which variants compete: those of one module that differ only in tunable constants."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Any

from shaderloom.core.dtypes import DType
from shaderloom.core.errors import ArgumentError, SourceError, did_you_mean
from shaderloom.registry import Kernel, Registry
from shaderloom.testing.block import Block, read_block
from shaderloom.variants import Variant

_SIZE_KEYS = {"cases", "sizes", "shapes"}


@dataclass(frozen=True)
class CandidateGroup:
    root: Path
    variant: Variant
    """The first of them."""
    kernels: list[Kernel]
    """In the order that an untuned lookup prefers."""
    overrides: Mapping[str, Any] = field(default_factory=dict)
    """Keys of `tune` from the command line."""

    @cached_property
    def test(self) -> Block | None:
        return _test_block(self.root, self.variant)

    @cached_property
    def workload(self) -> Block | None:
        return self.test and self.sized(self.test)

    @cached_property
    def _stated(self) -> dict[str, Any]:
        own = {key: each for key, each in self.variant.settings.tune.items() if key != "fixed"}
        if not self.overrides:
            return own
        if self.test and self.test.cases:
            raise ArgumentError(
                f"The test of {self.variant.family} has `cases`, which take no other sizes or "
                "arguments. State a workload with `tune: {cases: ...}`."
            )
        replaced = _SIZE_KEYS if self.overrides.keys() & _SIZE_KEYS else {"cases"}
        arguments = {**own.get("arguments", {}), **self.overrides.get("arguments", {})}
        kept = {key: each for key, each in own.items() if key not in replaced}
        return {**kept, **self.overrides, "arguments": arguments}

    def sized(self, test: Block) -> Block:
        """A `test` block with the keys of `tune` over it."""
        variant, stated = self.variant, self._stated
        if not stated:
            return test
        if "cases" in stated:
            test = replace(test, reference=None)
        elif test.cases:
            raise test.error("tune", "With `cases` in `test`, state a workload as `cases` too.")
        named = {} if "cases" in stated else {"reference": test.reference}
        block = read_block(named | stated, self.root, variant.path, variant.line)
        arguments = {**test.arguments, **block.arguments}
        sized = block if block.shapes or block.sizes else test
        return replace(
            test, cases=block.cases, shapes=sized.shapes, sizes=sized.sizes, arguments=arguments
        )

    @property
    def states_sizes(self) -> bool:
        return bool(self._stated.keys() & _SIZE_KEYS)


def chosen(variants: Sequence[Variant], only: Sequence[str]) -> set[str]:
    """Return the names of the variants whose own name or family matches a glob."""
    names = set() if only else {variant.name for variant in variants}
    for glob in only:
        found = {
            v.name for v in variants if fnmatchcase(v.name, glob) or fnmatchcase(v.family, glob)
        }
        if not found:
            families = list(dict.fromkeys(variant.family for variant in variants))
            raise ArgumentError(
                f"No family or variant matches '{glob}'.{did_you_mean(glob, families)} "
                f"The families are {', '.join(families)}."
            )
        names |= found
    return names


def find_candidates(
    root: Path, variants: Sequence[Variant], registry: Registry, names: set[str]
) -> Iterator[CandidateGroup]:
    """Yield each group of built variants that has one of `names`, groups of one included."""
    for family in dict.fromkeys(v.family for v in variants if v.name in names):
        members = [variant for variant in variants if variant.family == family]
        _check_fixed(members)
        built = {k.name: k for k in registry.kernels(family)} if family in registry else {}
        groups: dict[str, list[Variant]] = {}
        for variant in sorted(members, key=lambda each: -each.settings.priority):
            if variant.name in built:
                shared = (built[variant.name].digest, variant.axes, _fixed(root, variant))
                groups.setdefault(repr(shared), []).append(variant)
        for group in groups.values():
            if any(variant.name in names for variant in group):
                yield CandidateGroup(root, group[0], [built[variant.name] for variant in group])


def _test_block(root: Path, variant: Variant) -> Block | None:
    return read_block(variant.test, root, variant.path, variant.line) if variant.test else None


def _fixed(root: Path, variant: Variant) -> dict[str, object]:
    """The constants that change what a variant computes, or what it is for."""
    names = set(variant.settings.tune.get("fixed", ()))
    if variant.test and "reference" in variant.test and (test := _test_block(root, variant)):
        names |= inspect.signature(test.function).parameters.keys()
    constants = variant.constants.items()
    return {name: value for name, value in constants if name in names or isinstance(value, DType)}


def _check_fixed(members: Sequence[Variant]) -> None:
    constants = {name: None for variant in members for name in variant.constants}
    for variant in members:
        for name in variant.settings.tune.get("fixed", ()):
            if name not in constants:
                raise SourceError(
                    f"`fixed` names '{name}', which is not a constant of {variant.family}."
                    f"{did_you_mean(name, constants)} It has {', '.join(constants) or 'none'}.",
                    variant.path,
                    variant.line,
                )
