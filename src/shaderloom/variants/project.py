"""A kernel project: a folder with `variants/`, and the shaders that its files name."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path

from shaderloom.core.errors import SourceError, did_you_mean
from shaderloom.variants.document import Node, parse_documents
from shaderloom.variants.expansion import MAX_VARIANTS, Variant, expand
from shaderloom.variants.files import STANDARD_ROOT, decode, read_variant_files
from shaderloom.variants.model import Family
from shaderloom.variants.schema import read_family


@dataclass(frozen=True, eq=False)
class Project:
    root: Path
    families: Mapping[str, Family]
    variants: tuple[Variant, ...]


def load_project(folder: str | PathLike[str]) -> Project:
    """Read, check and expand every variant file of the project in `folder`."""
    root = Path(folder).expanduser().resolve()
    return parse_project(root, read_variant_files(root))


def require_project(root: Path, files: Mapping[str, bytes]) -> None:
    if not files:
        raise SourceError(
            "is not a kernel project: it has no variants/*.yaml. `shaderloom new NAME` writes one.",
            root,
        )


def parse_project(root: Path, files: Mapping[str, bytes]) -> Project:
    require_project(root, files)
    families = parse_families(root, files)
    variants: dict[str, Variant] = {}
    for family in families.values():
        for variant in expand(family, MAX_VARIANTS - len(variants)):
            _check_name(variant, variants, families)
            _check_source(root, variant, family)
            variants[variant.name] = variant
    if not variants:
        raise SourceError("no file here declares a family.", root / "variants")
    return Project(root, families, tuple(variants.values()))


def parse_families(root: Path, files: Mapping[str, bytes]) -> dict[str, Family]:
    families: dict[str, Family] = {}
    for key, node in _declarations(root, files):
        if first := families.get(key.value):
            place = f"{first.node.path}:{first.node.line}"
            raise key.error(f"the family {key.value} is already declared at {place}.")
        extends = isinstance(node.value, dict) and "extends" in node.value
        family = read_family(key, _extended(key, node) if extends else node)
        families[family.name] = family
    return families


def _declarations(root: Path, files: Mapping[str, bytes]) -> Iterator[tuple[Node, Node]]:
    for file_name, content in files.items():
        path = root / "variants" / file_name
        for document in parse_documents(decode(content, path), path):
            for name, node in document.mapping("a variant file").items():
                if not (isinstance(name, str) and name.startswith((".", "_"))):
                    yield document.keys[name], node


def _extended(key: Node, node: Node) -> Node:
    """The standard family of this name, with the keys of `node` over its own."""
    if node.value["extends"].value != "standard":
        raise node.value["extends"].error("write `extends: standard`, under that family's name.")
    files = read_variant_files(STANDARD_ROOT)
    standard = {name.value: each for name, each in _declarations(STANDARD_ROOT, files)}
    if key.value not in standard:
        hint = did_you_mean(key.value, standard)
        raise key.error(f"there is no standard family '{key.value}' to extend.{hint}")

    def overlaid(base: Node, own: Node) -> Node:
        values = base.value | own.mapping("this")
        return replace(own, value=values, keys=base.keys | own.keys)

    base = standard[key.value]
    merged = overlaid(base, node)
    if node.value.keys() & {"glsl", "spirv"} and "template" not in node.value:
        merged.value.pop("template", None)
    for section in {"defaults", "axes", "constants"} & base.value.keys() & node.value.keys():
        merged.value[section] = overlaid(base.value[section], node.value[section])
    return merged


def _check_source(root: Path, variant: Variant, family: Family) -> None:
    """Beside a template, a row's `glsl` is a variable. One that names a file meant otherwise."""
    if variant.shader_file:
        return
    for word, node in variant.settings.file_keys[len(family.settings.file_keys) :]:
        # Path.is_file raises for a long text, which a variable may well be.
        if word != "include" and os.path.isfile(root / str(node.plain())):  # noqa: PTH113
            raise node.error(
                f"{variant.name} has both this `{word}` and the template "
                f"{variant.settings.template}. Move `template` into the rows that use it."
            )


def _check_name(
    variant: Variant, variants: Mapping[str, Variant], families: Mapping[str, Family]
) -> None:
    if first := variants.get(variant.name):
        clash = f"another variant of {first.family}, from {first.path}:{first.line}"
    elif variant.name in families and variant.name != variant.family:
        node = families[variant.name].node
        clash = f"the family at {node.path}:{node.line}"
    else:
        return
    message = f"the variant {variant.name} of {variant.family} has the same name as {clash}."
    raise SourceError(message, variant.path, variant.line)
