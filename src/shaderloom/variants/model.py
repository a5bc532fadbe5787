"""A family as its file declares it, before expansion."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from shaderloom.variants.document import Node
from shaderloom.variants.launch import DeclaredLaunch

AxisValue = bool | int | float | str
_ANSWERS = {"reference", "cases"}


@dataclass(frozen=True)
class ShaderFile:
    """A GLSL file to take as it is, or a ready module. Paths start at the project's folder."""

    file: str
    is_spirv: bool
    include: tuple[str, ...]
    node: Node = field(compare=False, repr=False)


@dataclass(frozen=True)
class Settings:
    """How a variant is built and chosen. A family sets these, and a named row may change them."""

    template: str = ""
    vulkan: tuple[int, int] = (1, 1)
    subgroup_size: int | None = None
    requires: tuple[str, ...] = ()
    optional: bool = False
    priority: int = 0
    test: dict[str, Any] | None = None
    tune: dict[str, Any] = field(default_factory=dict)
    launch: DeclaredLaunch | None = None
    file_keys: tuple[tuple[str, Node], ...] = ()
    """Each `glsl`, `spirv` and `include`, the family's first. With a template they are unread."""

    def updated(self, changes: dict[str, Any]) -> Settings:
        if not changes:
            return self
        merged = {**changes, "requires": (*self.requires, *changes.get("requires", ()))}
        merged["file_keys"] = (*self.file_keys, *changes.get("file_keys", ()))
        for block in changes.keys() & {"test", "tune"}:
            # A row's `reference` takes the place of its family's `cases`, and the other way round.
            replaced = _ANSWERS if changes[block].keys() & _ANSWERS else set()
            kept = {k: v for k, v in (getattr(self, block) or {}).items() if k not in replaced}
            merged[block] = {**kept, **changes[block]}
        if self.launch and changes.get("launch"):
            merged["launch"] = self.launch.updated(changes["launch"])
        return replace(self, **merged)


@dataclass(frozen=True)
class Row:
    """One value of an axis, with whatever it brings along if it is a named row."""

    value: AxisValue
    node: Node
    parameters: dict[str, Any] = field(default_factory=dict)
    settings: dict[str, Any] = field(default_factory=dict)
    replacements: dict[str, Form] = field(default_factory=dict)


@dataclass(frozen=True)
class Rows:
    rows: tuple[Row, ...]
    named: bool = False


@dataclass(frozen=True)
class Coupled:
    rows: tuple[tuple[Axis, ...], ...]


@dataclass(frozen=True)
class Follows:
    other: Node
    cases: dict[Any, Form]


@dataclass(frozen=True)
class HeldBy:
    other: Node
    only: tuple[AxisValue, ...] | None


@dataclass(frozen=True)
class SameAs:
    other: Node


Form = Rows | Coupled | Follows | HeldBy | SameAs


@dataclass(frozen=True)
class Axis:
    """An axis or a constant: they expand alike."""

    name: str
    form: Form
    is_constant: bool


@dataclass(frozen=True)
class Family:
    name: str
    node: Node
    description: str
    settings: Settings
    defaults: dict[str, Any]
    axes: tuple[Axis, ...]
    """The axes, then the constants."""
    exclude: tuple[Node, ...]
    keys: dict[str, Node]
    """Where each axis, constant, default and row parameter is first written."""
