"""Reading a `launch` block. Its names are checked by the build, which knows the shader."""

import math
from typing import Any, NamedTuple

from shaderloom.core import expressions
from shaderloom.core.errors import ArgumentError
from shaderloom.variants.document import Node, Switch

LAUNCH_KEYS = ("inputs", "outputs", "arguments", "values", "threads", "groups", "when")
OPERAND_KEYS = ("shape", "dtype", "optional", "view")


class DeclaredLaunch(NamedTuple):
    data: dict[str, Any]
    """As the manifest holds it."""
    places: dict[tuple[str, ...], Node]
    """Where each entry is written, by the keys that lead to it."""

    def updated(self, row: "DeclaredLaunch") -> "DeclaredLaunch":
        """A row's keys replace the family's. Its `arguments` and `values` do so one by one."""
        data = dict(self.data)
        if row.data.keys() & {"threads", "groups"}:
            data = {key: each for key, each in data.items() if key not in ("threads", "groups")}
        merged = {key: data.get(key, {}) | row.data.get(key, {}) for key in ("arguments", "values")}
        return DeclaredLaunch(data | row.data | merged, self.places | row.places)


def read_launch(node: Node) -> DeclaredLaunch | None:
    if node.value is None:
        return None
    entries = node.mapping("launch", LAUNCH_KEYS)
    if "threads" in entries and "groups" in entries:
        raise node.keys["groups"].error("give `threads` or `groups`, not both.")
    launch = DeclaredLaunch({}, {(): node})
    for key, entry in entries.items():
        launch.places[key,] = node.keys[key]
        if key in ("threads", "groups", "when"):
            launch.data[key] = _read_expression(entry)
            continue
        launch.data[key] = {}
        for name, each in entry.mapping(f"`{key}`").items():
            place = launch.places[key, str(name)] = entry.keys[name]
            if not all(map(str.isidentifier, str(name).split("."))):
                hint = " Inside { }, YAML ends text at a comma: put the expression in quotes."
                raise place.error(f"'{name}' is not a name.{hint * (each.value is None)}")
            if key in ("inputs", "outputs"):
                launch.data[key][str(name)] = _read_operand(name, each)
            elif key == "arguments" and each.value is None:
                launch.data[key][str(name)] = None
            else:
                launch.data[key][str(name)] = _read_expression(each, floats=True)
    return launch


def _read_expression(node: Node, floats: bool = False) -> Any:
    value = node.value
    if isinstance(value, list):
        return ["list", *(_read_expression(each, floats) for each in value)]
    if isinstance(value, Switch):
        return bool(value)
    if isinstance(value, int) or (floats and isinstance(value, float)):
        return value
    if isinstance(value, float) and math.isfinite(value) and value.is_integer():
        return int(value)
    if not isinstance(value, str):
        raise node.error("this must be an expression of integers, such as (n + 3) // 4.")
    try:
        return expressions.parse(value)
    except ArgumentError as error:
        raise node.error(str(error)) from None


def _read_operand(name: str, node: Node) -> dict[str, Any]:
    entries = {"shape": node}
    if isinstance(node.value, dict):
        entries = node.mapping(f"the operand '{name}'", OPERAND_KEYS)
    rule: dict[str, Any] = {}
    for key, each in entries.items():
        if each.value is None:
            continue
        if key == "shape":
            rule[key] = _read_shape(name, each)
        elif key == "dtype" and isinstance(each.value, str):
            rule[key] = str.__str__(each.value).strip()
        elif key != "dtype" and isinstance(each.value, bool | Switch):
            rule[key] = bool(each.value)
        else:
            wanted = "a dtype, or the name of an axis" if key == "dtype" else "true or false"
            raise each.error(f"`{key}` must be {wanted}.")
    return rule


def _read_shape(name: str, node: Node) -> list[Any]:
    if not isinstance(node.value, list) or not all(each.is_scalar for each in node.value):
        raise node.error(f"the shape of '{name}' must be a list of sizes, such as [..., columns].")
    # Some editors turn three dots into one character.
    leading = [each.value in ("...", "\N{HORIZONTAL ELLIPSIS}") for each in node.value]
    if sum(leading) > 1:
        raise node.error(f"the shape of '{name}' has `...` more than once.")
    pairs = zip(leading, node.value, strict=True)
    return ["..." if is_leading else _read_expression(each) for is_leading, each in pairs]
