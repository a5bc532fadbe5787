"""Finding the axes and defines of plain GLSL that change nothing, as misspelt ones do."""

import difflib
import re
from collections.abc import Iterator, Sequence

from shaderloom.build.defines import Defines
from shaderloom.core.errors import did_you_mean
from shaderloom.variants import Variant
from shaderloom.variants.document import Node
from shaderloom.variants.expansion import forms_by_name
from shaderloom.variants.files import STANDARD_ROOT
from shaderloom.variants.model import Coupled, Family, Follows, HeldBy, Rows, SameAs
from shaderloom.variants.schema import is_dtype_key

_ONE_SLIP = 0.85
"""How alike GAINN and GAIN are, and A_TYPE and B_TYPE are not."""


def unused_defines(
    family: Family, shaders: Sequence[tuple[Variant, Defines]]
) -> Iterator[tuple[str, Node]]:
    """A message and a place for each. `shaders` has all the family's variants of plain GLSL."""
    given = {name: None for variant, _ in shaders for name in variant.variables}
    used = _read_by_the_family(family, [variant for variant, _ in shaders])
    for variant, defines in shaders:
        if given.keys() <= used:
            return
        used |= defines.read(variant.variables)

    texts = {defines for _, defines in shaders}
    macros = sorted({name for defines in texts for name in defines.macros} - given.keys())
    defaulted = sorted({name for defines in texts for name in defines.defaults} - given.keys())
    bare = _bare_axes(family)
    for name in given:
        place = family.keys[name]
        if name in used or place.path.parent == STANDARD_ROOT / "variants":
            continue
        problem = f"nothing uses '{name}': not the shader, another define or the launch block."
        if name in bare and len({repr(each.variables.get(name)) for each, _ in shaders}) > 1:
            advice = "Remove it, or write named rows such as {a: , b: } if it is only a label."
            yield f"{problem}{did_you_mean(name, macros)} {advice}", place
        # Labels, and defaults that families share, may well be idle.
        elif near := difflib.get_close_matches(name, defaulted, 1, _ONE_SLIP):
            yield f"{problem}{did_you_mean(name, near)} The shader's default is built.", place


def _read_by_the_family(family: Family, variants: Sequence[Variant]) -> set[str]:
    """The names that choose operands or other values, or that one of its blocks has."""
    names = {key for rule in family.exclude for key in rule.value}
    names.update(key for key in family.keys if is_dtype_key(key) or key.split("_")[-1] == "storage")
    for forms in forms_by_name(family).values():
        names.update(f.other.value for f in forms if isinstance(f, Follows | HeldBy | SameAs))
    for each in {id(variant.settings): variant.settings for variant in variants}.values():
        names.update(re.findall(r"\w+", repr((each.launch and each.launch.data, each.test))))
    return names


def _bare_axes(family: Family) -> set[str]:
    """Those whose values bring nothing along, and so can only be meant as macros."""
    forms = forms_by_name(family)
    return {
        axis.name
        for axis in family.axes
        if not any(
            isinstance(form, Coupled | HeldBy) or (isinstance(form, Rows) and form.named)
            for form in forms[axis.name]
        )
    }
