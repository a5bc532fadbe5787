"""A family's `launch` block, as the manifest holds it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from shaderloom.core.expressions import Expression, names_in, spelled

LEADING = "..."
"""In a shape: any number of dimensions, the same in every operand."""
ANY_DTYPE = "any"


@dataclass(frozen=True)
class OperandRule:
    """What a launch takes, or makes, for one binding."""

    shape: list[Expression] | None = None
    """None takes any shape, and makes that of the first input."""
    dtype: str | None = None
    """A dtype, `ANY_DTYPE`, or the name of an axis or a parameter that gives one."""
    optional: bool = False
    view: bool = False
    """Whether the shader follows strides and an offset. Otherwise a view is copied first."""

    def __str__(self) -> str:
        shape = "any shape" if self.shape is None else spelled(["list", *self.shape])
        notes = [self.dtype, "optional" * self.optional, "view" * self.view]
        return ", ".join([shape, *filter(None, notes)])


@dataclass(frozen=True, eq=False)
class LaunchBlock:
    inputs: Mapping[str, OperandRule] = field(default_factory=dict)
    outputs: Mapping[str, OperandRule] = field(default_factory=dict)
    """One that is also an input is written in place."""
    arguments: Mapping[str, Expression] = field(default_factory=dict)
    """The defaults of the caller's arguments. None is no default."""
    values: Mapping[str, Expression] = field(default_factory=dict)
    threads: Expression = None
    groups: Expression = None
    when: Expression = True

    @classmethod
    def from_data(cls, data: Mapping[str, Any]) -> Self:
        rules = {
            side: {name: OperandRule(**rule) for name, rule in data.get(side, {}).items()}
            for side in ("inputs", "outputs")
        }
        return cls(**{**data, **rules})

    def as_data(self) -> dict[str, Any]:
        rules = {
            side: {name: vars(rule) for name, rule in getattr(self, side).items()}
            for side in ("inputs", "outputs")
        }
        return {**vars(self), **rules}

    @property
    def operands(self) -> dict[str, OperandRule]:
        return {**self.inputs, **{k: v for k, v in self.outputs.items() if k not in self.inputs}}

    def expressions(self) -> Iterator[tuple[tuple[str, ...], Expression]]:
        """Each expression, with the keys that lead to it."""
        for side in ("inputs", "outputs"):
            for name, rule in getattr(self, side).items():
                yield from (((side, name), size) for size in rule.shape or () if size != LEADING)
        for key in ("arguments", "values"):
            yield from (((key, k), v) for k, v in getattr(self, key).items() if v is not None)
        for key in ("threads", "groups", "when"):
            if getattr(self, key) is not None:
                yield (key,), getattr(self, key)

    def names_read(self) -> set[str]:
        return {name for _, expression in self.expressions() for name in names_in(expression)}

    def rows(self) -> Iterator[tuple[str, str, str]]:
        """A table of it, for readers."""
        for side in ("inputs", "outputs"):
            for name, rule in getattr(self, side).items():
                in_place = side == "outputs" and name in self.inputs
                yield side[:-1], name, "in place" if in_place else str(rule)
        for key in ("arguments", "values"):
            for name, each in getattr(self, key).items():
                yield key[:-1], name, "no default" if each is None else spelled(each)
        for key in ("threads", "groups", "when"):
            if (each := getattr(self, key)) is not None and each is not True:
                yield key, "", spelled(each)
