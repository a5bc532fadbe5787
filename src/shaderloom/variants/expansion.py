"""Expanding a family into its variants."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from shaderloom.core.dtypes import DType, find_dtype
from shaderloom.core.errors import did_you_mean
from shaderloom.variants.document import Node
from shaderloom.variants.model import (
    Axis,
    AxisValue,
    Coupled,
    Family,
    Follows,
    Form,
    HeldBy,
    Row,
    Rows,
    SameAs,
    Settings,
    ShaderFile,
)
from shaderloom.variants.names import name_part
from shaderloom.variants.schema import is_dtype_key, read_dtype, read_shader_file

MAX_VARIANTS = 100_000


@dataclass(frozen=True, eq=False)
class Variant:
    """One combination of a family's axes and constants."""

    name: str
    family: str
    axes: dict[str, AxisValue]
    constants: dict[str, AxisValue]
    parameters: dict[str, Any] = field(repr=False)
    settings: Settings = field(repr=False)
    path: Path = field(repr=False)
    line: int = field(repr=False)
    """The line of its first named row, or else of its family."""
    shader_file: ShaderFile | None = field(default=None, repr=False)
    """What it is built from, if it has no template."""

    @property
    def test(self) -> dict[str, Any] | None:
        """The family's `test` block with its rows' merged over it, or None without one."""
        return self.settings.test

    @property
    def variables(self) -> dict[str, Any]:
        """What its template sees, or the macros of its plain GLSL."""
        return {**self.parameters, **self.axes}


class _Partial(NamedTuple):
    """The choices made so far on the way to one variant."""

    name: str
    axes: dict[str, AxisValue]
    constants: dict[str, AxisValue]
    parameters: dict[str, Any]
    settings: Settings
    replacements: dict[str, Form]
    row: Node | None


def expand(family: Family, room: int) -> list[Variant]:
    """Return the family's variants in declared order. The project has `room` for that many."""
    too_many = family.node.error(
        f"{family.name} takes the project over the limit of {MAX_VARIANTS:,} variants, "
        "counted before exclusions."
    )
    if _least_count(family) > room:
        raise too_many
    start = _Partial(family.name, {}, {}, family.defaults, family.settings, {}, None)
    combinations = []
    for count, combination in enumerate(_combine(family.axes, start)):
        if count >= room:
            raise too_many
        if combination:
            combinations.append(combination)

    rules = [_read_exclusion(rule, combinations) for rule in family.exclude]
    variants = [
        _finish(family, combination)
        for combination in combinations
        if not any(_excludes(rule, combination) for rule in rules)
    ]
    if not variants:
        raise family.node.error(f"`exclude` or `only` leaves {family.name} with no variants.")
    return variants


def _least_count(family: Family) -> int:
    """A lower bound on the combinations, found without making any."""
    forms = forms_by_name(family)

    def least(form: Form) -> int:
        if isinstance(form, Follows):
            return min(map(least, form.cases.values()), default=1)
        return len(form.rows) if isinstance(form, Rows | Coupled) else 1

    return math.prod(min(map(least, forms[axis.name])) for axis in family.axes)


def forms_by_name(family: Family) -> dict[str, list[Form]]:
    """Every form that each axis or constant may take."""
    forms: dict[str, list[Form]] = {}
    for axis in family.axes:
        _collect_forms(axis.name, axis.form, forms)
    return forms


def _collect_forms(name: str, form: Form, forms: dict[str, list[Form]]) -> None:
    forms.setdefault(name, []).append(form)
    inner: list[tuple[str, Form]] = []
    if isinstance(form, Rows):
        inner = [item for row in form.rows for item in row.replacements.items()]
    elif isinstance(form, Coupled):
        inner = [(axis.name, axis.form) for row in form.rows for axis in row]
    elif isinstance(form, Follows):
        inner = [(name, case) for case in form.cases.values()]
    for inner_name, inner_form in inner:
        _collect_forms(inner_name, inner_form, forms)


def _combine(axes: tuple[Axis, ...], partial: _Partial) -> Iterator[_Partial | None]:
    """Yield each combination, and None for each that `only` ends, so that all work is counted."""
    if not axes:
        yield partial
        return
    axis, rest = axes[0], axes[1:]
    form = partial.replacements.get(axis.name, axis.form)
    while isinstance(form, Follows):
        form = _case_of(form, axis, partial)
    if isinstance(form, Coupled):
        # A row may hold a key named like its group, whose replacement is now spent.
        others = {name: new for name, new in partial.replacements.items() if name != axis.name}
        for coupled in form.rows:
            yield from _combine(coupled + rest, partial._replace(replacements=others))
        return

    rows = _rows_of(form, axis, partial)
    if not rows:
        yield None
    for row in rows:
        yield from _combine(rest, _choose(axis, form, row, partial))


def _choose(axis: Axis, form: Form, row: Row, partial: _Partial) -> _Partial:
    name, axes, constants, parameters, settings, replacements, first_row = partial
    if not isinstance(form, SameAs):
        name = f"{name}_{name_part(axis.name, row.value)}"
    if axis.is_constant:
        constants = {**constants, axis.name: row.value}
    else:
        axes = {**axes, axis.name: row.value}
    if isinstance(form, Rows) and form.named:
        parameters = {**parameters, **row.parameters}
        settings = settings.updated(row.settings)
        replacements = {**replacements, **row.replacements}
        first_row = first_row or row.node
    return _Partial(name, axes, constants, parameters, settings, replacements, first_row)


def _value_of(other: Node, axis: Axis, partial: _Partial) -> AxisValue:
    known = {**partial.parameters, **partial.axes, **partial.constants}
    if other.value not in known:
        raise other.error(
            f"'{axis.name}' depends on '{other.value}', which is not declared before it."
            f"{did_you_mean(other.value, known)}"
        )
    value = known[other.value]
    if not isinstance(value, AxisValue):
        raise other.error(f"'{axis.name}' depends on '{other.value}', which is not one value.")
    return value


def _case_of(form: Follows, axis: Axis, partial: _Partial) -> Form:
    value = _value_of(form.other, axis, partial)
    if value not in form.cases:
        raise form.other.error(
            f"'{axis.name}' has no values for {form.other.value}={value}, "
            f"only for {', '.join(map(str, form.cases))}."
        )
    return form.cases[value]


def _rows_of(form: Rows | HeldBy | SameAs, axis: Axis, partial: _Partial) -> tuple[Row, ...]:
    if isinstance(form, Rows):
        return form.rows
    value = _value_of(form.other, axis, partial)
    if isinstance(form, SameAs) and not is_dtype_key(axis.name):
        return (Row(value, form.other),)
    dtype = read_dtype(Node(value, form.other.path, form.other.line))
    if isinstance(form, SameAs):
        return (Row(dtype, form.other),)
    return tuple(Row(d, form.other) for d in dtype.holds if form.only is None or d in form.only)


def _read_exclusion(rule: Node, combinations: list[_Partial]) -> dict[str, set[str]]:
    """Check that a rule names real values, since a misspelt one would exclude nothing."""
    excluded: dict[str, set[str]] = {}
    for key, wanted in rule.value.items():
        taken = (c.axes.get(key, c.constants.get(key)) for c in combinations)
        values = {repr(value): value for value in taken if value is not None}
        if not values:
            names = {name: None for c in combinations for name in (*c.axes, *c.constants)}
            raise rule.keys[key].error(
                f"'{key}' is not an axis or a constant.{did_you_mean(key, names)}"
            )
        if not wanted.listed():
            raise wanted.error(f"this exclusion gives no value of '{key}'.")
        has_dtypes = any(isinstance(value, DType) for value in values.values())
        excluded[key] = set()
        for node in wanted.listed():
            value = (has_dtypes and node.is_scalar and find_dtype(node.value)) or node.plain()
            if repr(value) not in values and type(value) is int:
                value = float(value)
            if repr(value) not in values:
                raise node.error(
                    f"'{key}' is never {node.plain()}.{did_you_mean(value, values.values())} "
                    f"Its values are {', '.join(map(str, values.values()))}."
                )
            excluded[key].add(repr(value))
    return excluded


def _excludes(rule: dict[str, set[str]], partial: _Partial) -> bool:
    return all(
        repr(partial.axes.get(key, partial.constants.get(key))) in values
        for key, values in rule.items()
    )


def _finish(family: Family, partial: _Partial) -> Variant:
    place = partial.row or family.node
    shader_file, taken = None, set()
    if not partial.settings.template:
        shader_file = read_shader_file(partial.settings.file_keys)
        taken = {word for word, _ in partial.settings.file_keys}
        if shader_file is None:
            raise place.error(
                f"{family.name} needs a `template`: a file under shader_templates/. "
                "Or name a plain shader with `glsl`, or a ready module with `spirv`."
            )
    parameters = {
        key: value
        for key, value in partial.parameters.items()
        if key not in partial.axes and key not in partial.constants and key not in taken
    }
    return Variant(
        partial.name,
        family.name,
        partial.axes,
        partial.constants,
        parameters,
        partial.settings,
        place.path,
        place.line,
        shader_file,
    )
