"""Checking one family's YAML against the schema."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from shaderloom.core.dtypes import DTYPES, DType, find_dtype
from shaderloom.core.errors import did_you_mean
from shaderloom.variants.document import Node, Switch
from shaderloom.variants.launch import read_launch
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

MAX_AXES = 100
_FAMILY_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_-]{0,199}")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,199}")
_VULKAN_VERSIONS = ("1.0", "1.1", "1.2", "1.3", "1.4")
_LINKS = ("follows", "held_by", "same_as")


def is_dtype_key(key: str) -> bool:
    return key == "dtype" or key.endswith("_dtype")


def read_dtype(node: Node) -> DType:
    if isinstance(node.value, str) and (dtype := find_dtype(node.value.strip())):
        return dtype
    shown = node.value if node.is_scalar else "this"
    raise node.error(
        f"'{shown}' is not a dtype.{did_you_mean(shown, DTYPES)}{_comma_hint(node)} "
        f"The dtypes are {', '.join(DTYPES)}."
    )


def _comma_hint(node: Node) -> str:
    if isinstance(node.value, str) and "," in node.value:
        return f" A list needs brackets: [{node.value}]."
    return ""


def _read_text(node: Node, what: str) -> str:
    if not isinstance(node.value, str) or not node.value.strip():
        raise node.error(f"{what} must be text.")
    return node.value.strip()


def _read_identifier(node: Node, what: str) -> str:
    if not isinstance(node.value, str) or not _IDENTIFIER.fullmatch(node.value):
        shown = f"'{node.value}'" if node.is_scalar else "this"
        raise node.error(
            f"{shown} cannot name {what}: use letters, digits and underscores, "
            f"and start with a letter.{_comma_hint(node)}"
        )
    return str.__str__(node.value)


def _read_integer(node: Node, what: str) -> int:
    if node.is_scalar and re.fullmatch(r"[-+]?[0-9]{1,9}(\.0)?", str(node.value).strip()):
        return int(float(node.value))
    raise node.error(f"{what} must be a whole number.")


def _read_vulkan(node: Node) -> tuple[int, int]:
    text = str(node.value).lower().removeprefix("vulkan").strip() if node.is_scalar else ""
    if text not in _VULKAN_VERSIONS:
        raise node.error(f"vulkan must be one of {', '.join(_VULKAN_VERSIONS)}.")
    return 1, int(text[-1])


def _read_subgroup_size(node: Node) -> int | None:
    if node.value is None:
        return None
    size = _read_integer(node, "subgroup_size")
    if not 1 <= size <= 128 or size & (size - 1):
        raise node.error(f"subgroup_size must be a power of two from 1 to 128, not {size}.")
    return size


def _read_optional(node: Node) -> bool:
    if not isinstance(node.value, bool | Switch):
        raise node.error("optional must be true or false.")
    return bool(node.value)


def _read_tune(node: Node) -> dict[str, Any]:
    entries = node.mapping("tune", ("fixed", "sizes", "shapes", "arguments", "cases"))
    tune = {key: each.plain(switches=False) for key, each in entries.items()}
    if "fixed" in entries:
        tune["fixed"] = [_read_identifier(n, "a constant") for n in entries["fixed"].listed()]
    return {key: value for key, value in tune.items() if value is not None}


_SETTINGS: dict[str, Callable[[Node], Any]] = {
    "template": lambda node: _read_text(node, "template").replace("\\", "/"),
    "vulkan": _read_vulkan,
    "subgroup_size": _read_subgroup_size,
    "requires": lambda node: tuple(
        _read_identifier(n, "a feature or an extension") for n in node.listed()
    ),
    "optional": _read_optional,
    "priority": lambda node: _read_integer(node, "priority"),
    "launch": read_launch,
    "test": lambda node: {k: v.plain(switches=False) for k, v in node.mapping("test").items()},
    "tune": _read_tune,
}
SOURCE_KEYS = ("template", "glsl", "spirv")
FILE_KEYS = ("glsl", "spirv", "include")
_TEMPLATE_KEYS = ("extends", "description", "defaults", "axes", "constants", "exclude", *_SETTINGS)
FAMILY_KEYS = (*_TEMPLATE_KEYS, *FILE_KEYS)


def _read_path(node: Node, what: str) -> str:
    text = _read_text(node, what).replace("\\", "/")
    if not text.isprintable():
        raise node.error(
            f"{text!r} has a control character. Write paths with /, or in single quotes."
        )
    return os.path.expanduser(text)  # noqa: PTH111 (Path.expanduser raises for an unknown user)


def read_shader_file(keys: Sequence[tuple[str, Node]]) -> ShaderFile | None:
    """The last file named counts, and a row's folders go before its family's."""
    folders = [
        _read_path(each, "each folder of include")
        for word, node in reversed(keys)
        if word == "include"
        for each in node.listed()
    ]
    files = [(word, node) for word, node in keys if word != "include"]
    if not files:
        return None
    word, node = files[-1]
    return ShaderFile(_read_path(node, word), word == "spirv", tuple(folders), node)


def read_family(key: Node, node: Node) -> Family:
    name = key.value
    if not isinstance(name, str) or not _FAMILY_NAME.fullmatch(name):
        raise key.error(
            f"'{name}' cannot name a family: use letters, digits, underscores and hyphens, "
            "and start with a letter."
        )
    is_mapping = isinstance(node.value, dict)
    has_source = is_mapping and any(word in node.value for word in SOURCE_KEYS)
    if (name in _TEMPLATE_KEYS and not has_source) or (name in FILE_KEYS and not is_mapping):
        raise key.error(f"'{name}' belongs inside a family. Indent it under the family's name.")
    entries = node.mapping(f"the family {name}", FAMILY_KEYS)
    nothing = Node(None, node.path, node.line)

    settings = {word: read(entries[word]) for word, read in _SETTINGS.items() if word in entries}
    if len(given := [word for word in SOURCE_KEYS if word in entries]) > 1:
        raise node.keys[given[1]].error(f"give `{given[0]}` or `{given[1]}`, and not both.")
    if "template" in entries and "include" in entries:
        raise node.keys["include"].error(
            "`include` goes with `glsl`. A template's includes are under shader_templates/."
        )
    settings["file_keys"] = [(word, entries[word]) for word in FILE_KEYS if word in entries]
    description = entries.get("description", nothing)
    defaults = entries.get("defaults", nothing)
    reader = _AxisReader(entries.get("axes", nothing), entries.get("constants", nothing), defaults)
    exclude = entries.get("exclude", nothing).listed()
    for rule in exclude:
        if not rule.mapping("an exclusion"):
            raise rule.error("an empty exclusion would remove every variant.")
    return Family(
        name=str.__str__(name),
        node=key,
        description="" if description.value is None else _read_text(description, "description"),
        settings=Settings().updated(settings),
        defaults=dict(
            _read_parameter(defaults.keys[word], value)
            for word, value in defaults.mapping("defaults").items()
        ),
        axes=reader.read(),
        exclude=tuple(exclude),
        keys=reader.keys,
    )


def _read_parameter(key: Node, node: Node) -> tuple[str, Any]:
    name = _read_identifier(key, "a template parameter")
    if is_dtype_key(name) and isinstance(node.value, str):
        return name, read_dtype(node)
    if is_dtype_key(name) and isinstance(node.value, list):
        return name, [read_dtype(item) for item in node.value]
    return name, node.plain()


def _is_coupled(node: Node) -> bool:
    return isinstance(node.value, list) and any(isinstance(n.value, dict) for n in node.value)


class _AxisReader:
    """Reads a family's axes and constants, knowing the order in which they are declared."""

    def __init__(self, axes: Node, constants: Node, defaults: Node) -> None:
        self._defaults = defaults.mapping("defaults")
        self.keys: dict[str, Node] = dict(defaults.keys)
        self._declared: list[tuple[str, Node, bool]] = []
        self._positions: dict[str, int] = {}
        self._constants: set[str] = set()
        for section, is_constant in ((axes, False), (constants, True)):
            for word, node in section.mapping("constants" if is_constant else "axes").items():
                names = [self._declare(key, is_constant) for key in self._keys(section, word)]
                self._declared.append((names[0], node, is_constant))

    @staticmethod
    def _keys(section: Node, word: Any) -> Iterator[Node]:
        """An axis's own key, then those of its coupled rows."""
        keys = {word: section.keys[word]}
        if _is_coupled(section.value[word]):
            for row in section.value[word].value:
                keys |= row.keys
        yield from keys.values()

    def _declare(self, key: Node, is_constant: bool) -> str:
        name = _read_identifier(key, "a constant" if is_constant else "an axis")
        if name in self._positions:
            raise key.error(f"'{name}' is declared twice among the axes and constants.")
        if name == "device":
            raise key.error("'device' cannot name an axis or a constant: lookup() takes it.")
        if len(self._positions) >= MAX_AXES:
            raise key.error(f"a family is limited to {MAX_AXES} axes and constants.")
        self._positions[name] = len(self._positions)
        self.keys[name] = key
        if is_constant:
            self._constants.add(name)
        return name

    def read(self) -> tuple[Axis, ...]:
        return tuple(
            Axis(name, self._form(name, node), is_constant)
            for name, node, is_constant in self._declared
        )

    def _form(self, name: str, node: Node) -> Form:
        if node.value is None or node.value in ([], {}):
            raise node.error(f"'{name}' has no values, so it would give no variants.")
        if _is_coupled(node):
            return self._coupled(name, node)
        if not isinstance(node.value, dict):
            return _distinct(name, [Row(_read_value(name, n), n) for n in node.listed()])
        for link in _LINKS:
            if link in node.value and isinstance(node.value[link].value, str):
                return self._link(name, link, node)
        rows = [self._row(name, node.keys[word], row) for word, row in node.value.items()]
        return _distinct(name, rows, named=True)

    def _link(self, name: str, link: str, node: Node) -> Form:
        other = node.value[link]
        if link == "same_as":
            node.mapping(f"'{name}'", ("same_as",))
            return SameAs(other)
        if link == "held_by":
            only = node.mapping(f"'{name}'", ("held_by", "only")).get("only")
            return HeldBy(other, tuple(map(read_dtype, only.listed())) if only else None)
        values = node.mapping(f"'{name}'", ("follows", "values")).get("values")
        if values is None:
            raise node.error(f"'{name}' needs `values`, a list for each value of {other.value}.")
        cases: dict[Any, Form] = {}
        for word, case in values.mapping("values").items():
            value = _read_value(other.value, values.keys[word])
            if value in cases:
                raise values.keys[word].error(f"'{word}' repeats the value {value}.")
            cases[value] = self._form(name, case)
        return Follows(other, cases)

    def _coupled(self, label: str, node: Node) -> Coupled:
        keys = {
            word: row.keys[word]
            for row in node.value
            for word in row.mapping(f"each coupled row of '{label}'")
        }
        is_constant = label in self._constants
        for word, key in keys.items():
            if word not in self._positions:
                self._declare(key, is_constant)
        rows = []
        for row in node.value:
            entries = {**self._defaults, **row.mapping("a coupled row")}
            for word in keys:
                if word not in entries:
                    hint = did_you_mean(word, set(keys) - {word})
                    raise row.error(
                        f"this row of '{label}' lacks '{word}', which line {keys[word].line} "
                        f"has and `defaults` does not.{hint}"
                    )
            rows.append(tuple(Axis(k, self._form(k, entries[k]), is_constant) for k in keys))
        return Coupled(tuple(rows))

    def _row(self, axis: str, key: Node, node: Node) -> Row:
        if node.value is not None and not isinstance(node.value, dict):
            raise key.error(
                f"'{key.value}' is neither a named row of '{axis}', which is a mapping of "
                f"parameters, nor one of {', '.join(_LINKS)}.{did_you_mean(key.value, _LINKS)}"
            )
        row = Row(_read_value(axis, key), key)
        for word, value in node.mapping("a named row").items():
            if word in self._positions:
                if self._positions[word] <= self._positions[axis]:
                    raise node.keys[word].error(
                        f"a row of '{axis}' can replace only what is declared after '{axis}', "
                        f"and '{word}' is not."
                    )
                row.replacements[word] = self._form(word, value)
            elif word in _SETTINGS:
                row.settings[word] = _SETTINGS[word](value)
            else:
                row.parameters.update([_read_parameter(node.keys[word], value)])
                self.keys.setdefault(word, node.keys[word])
                # Only the whole variant shows whether it has a template, whose variable this is.
                if word in FILE_KEYS:
                    row.settings.setdefault("file_keys", []).append((word, value))
        return row


def _read_value(name: str, node: Node) -> AxisValue:
    if not node.is_scalar or node.value is None:
        raise node.error(f"each value of '{name}' must be a name, a number, true or false.")
    value: AxisValue = read_dtype(node) if is_dtype_key(name) else node.value
    return value


def _distinct(name: str, rows: list[Row], *, named: bool = False) -> Rows:
    seen: set[str] = set()
    for row in rows:
        if repr(row.value) in seen:
            raise row.node.error(
                f"'{name}' lists {row.value} twice, which would give two variants of one name."
            )
        seen.add(repr(row.value))
    return Rows(tuple(rows), named)
