"""ExecuTorch's variant files, and their expansion into named outputs."""

import itertools
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from shaderloom.core.errors import SourceError, did_you_mean
from shaderloom.variants.document import Node, parse_documents

MAX_OUTPUTS = 100_000
FULL_PATH = "YAML_SRC_FULLPATH"

_DEFAULTS = "parameter_names_with_default_values"
_AXES = "generate_variant_forall"
_VARIANTS = "shader_variants"
_COMBINATION = re.compile(r"combination\d*")
_SCALAR_TAGS = tuple(f"tag:yaml.org,2002:{kind}" for kind in ("null", "bool", "int", "float"))


@dataclass(frozen=True)
class Output:
    name: str
    variant: str
    """The variant's name, before any suffix."""
    parameters: dict[str, Any]
    axes: dict[str, Any]
    """The parameters that the axes chose."""
    path: Path
    line: int | None = None


class Description(NamedTuple):
    """What a variant file says of the template with this stem."""

    stem: str
    place: Node
    outputs: list[Output]


class _Choice(NamedTuple):
    suffix: str
    values: dict[str, Any]


def read_descriptions(files: Mapping[Path, str]) -> list[Description]:
    found: dict[str, Description] = {}
    room = MAX_OUTPUTS
    for path, text in files.items():
        documents = parse_documents(text, path, _read_scalar)
        if len(documents) != 1 or not documents[0].value:
            raise SourceError("a variant file must hold one mapping of template names.", path, 1)
        for key, node in documents[0].mapping("a variant file").items():
            stem, place = str(key), documents[0].keys[key]
            if stem in found:
                first = found[stem].place
                raise place.error(f"'{stem}' is also described at {first.path}:{first.line}.")
            found[stem] = Description(stem, place, list(_expand(stem, node, room)))
            room -= len(found[stem].outputs)
    return list(found.values())


def _read_scalar(text: str, node: Node) -> Any:
    """YAML 1.1, where `on` is true and `1e-5` is text."""
    for tag, pattern in yaml.SafeLoader.yaml_implicit_resolvers.get(text[:1], ()):
        if tag in _SCALAR_TAGS and pattern.match(text):
            construct = yaml.SafeLoader.yaml_constructors[tag]
            try:
                value = construct(yaml.constructor.SafeConstructor(), yaml.ScalarNode(tag, text))
                str(value)
            except (ValueError, OverflowError):
                raise node.error(f"'{text[:40]}' is not a usable number.") from None
            return value
    return text


def _entries(node: Node, what: str, required: tuple[str, ...], *optional: str) -> dict[str, Node]:
    entries = node.mapping(what, (*required, *optional))
    for key in required:
        if key not in entries:
            raise node.error(f"{what} lacks the key '{key}'.")
    return entries


def _items(node: Node, what: str) -> list[Node]:
    if not isinstance(node.value, list):
        raise node.error(f"{what} must be a list.")
    return node.value


def _named(node: Node, what: str) -> dict[str, Node]:
    entries = node.mapping(what)
    for key in entries:
        if not isinstance(key, str):
            raise node.keys[key].error(f"a parameter's name must be text, not {key!r}.")
    return entries


def _expand(stem: str, node: Node, room: int) -> Iterator[Output]:
    description = _entries(node, f"the description of {stem}", (_DEFAULTS, _VARIANTS), _AXES)
    defaults = {k: v.plain() for k, v in _named(description[_DEFAULTS], _DEFAULTS).items()}
    defaults[FULL_PATH] = str(node.path)
    shared_axes = _named(description[_AXES], _AXES) if _AXES in description else {}
    known = ["NAME", _AXES, *defaults, *shared_axes]

    for variant in _items(description[_VARIANTS], _VARIANTS):
        entries = dict(_named(variant, "a variant"))
        for key in entries:
            if key not in known:
                raise variant.keys[key].error(
                    f"'{key}' is not a parameter of {stem}.{did_you_mean(key, known)} "
                    f"A variant may set only what is under {_DEFAULTS} or is an axis."
                )
        if "NAME" not in entries or not isinstance(entries["NAME"].value, str):
            raise variant.error("a variant needs a NAME, which is text.")
        name = entries.pop("NAME")
        axes = _named(entries.pop(_AXES), _AXES) if _AXES in entries else shared_axes
        own = {key: value.plain() for key, value in entries.items()}
        choices = [
            _combination(axis, entries) if _COMBINATION.fullmatch(key) else _plain_axis(key, axis)
            for key, axis in axes.items()
            if key not in entries
        ]
        room -= math.prod(map(len, choices))
        if room < 0:
            raise name.error(f"{name.value} takes the build over {MAX_OUTPUTS:,} outputs.")
        for chosen in itertools.product(*choices):
            full = "_".join([name.value, *(choice.suffix for choice in chosen if choice.suffix)])
            values = {key: value for choice in chosen for key, value in choice.values.items()}
            parameters = {**defaults, **own, **values, "NAME": full, "VARIANT_NAME": name.value}
            yield Output(full, name.value, parameters, values, name.path, name.line)


def _plain_axis(key: str, axis: Node) -> list[_Choice]:
    choices = []
    for item in [] if axis.value is None else _items(axis, f"the axis {key}"):
        entry = _entries(item, f"an entry of the axis {key}", (), "VALUE", "RANGE", "SUFFIX")
        if "RANGE" in entry:
            suffix = entry["SUFFIX"].plain() if "SUFFIX" in entry else None
            prefix = f"{suffix}_" if suffix else ""
            choices += [_Choice(f"{prefix}{n}", {key: n}) for n in _range(entry["RANGE"])]
        elif "VALUE" in entry:
            suffix = entry.get("SUFFIX", entry["VALUE"]).plain()
            choices.append(_Choice(str(suffix), {key: entry["VALUE"].plain()}))
        else:
            raise item.error(f"an entry of the axis {key} needs VALUE or RANGE.")
        if len(choices) > MAX_OUTPUTS:
            raise item.error(f"the axis {key} has over {MAX_OUTPUTS:,} values.")
    if not choices:
        raise axis.error(f"the axis {key} is empty, so its variants would give no shader.")
    return choices


def _range(node: Node) -> range:
    bounds = node.plain()
    if not isinstance(bounds, list) or list(map(type, bounds)) != [int, int]:
        raise node.error("RANGE must be two integers, such as [1, 4].")
    first, last = bounds
    return range(first, min(last, first + MAX_OUTPUTS) + 1)


def _combination(axis: Node, overrides: dict[str, Node]) -> list[_Choice]:
    entries = _entries(axis, "a combination", ("parameter_names", "combos"))
    names = [str(name.plain()) for name in _items(entries["parameter_names"], "parameter_names")]
    choices = []
    for item in _items(entries["combos"], "combos"):
        combo = _entries(item, "a combo", ("parameter_values",), "suffix")
        values = [value.plain() for value in _items(combo["parameter_values"], "parameter_values")]
        if len(values) != len(names):
            raise item.error(
                f"this combo has {len(values)} values for {len(names)} names: {', '.join(names)}."
            )
        chosen = dict(zip(names, values, strict=True))
        for name, value in chosen.items():
            if name in overrides and overrides[name].plain() != value:
                raise overrides[name].error(
                    f"{name} is also set by the combo on line {item.line}, to {value!r}. "
                    f"Remove it here, or give this variant its own {_AXES}."
                )
        joined = "_".join(filter(None, map(str, values)))
        choices.append(
            _Choice(str(combo["suffix"].plain()) if "suffix" in combo else joined, chosen)
        )
    if not choices:
        raise axis.error("this combination is empty, so its variants would give no shader.")
    return choices
