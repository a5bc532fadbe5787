"""Leaving out the functions of the standard includes that a module never calls.

The compiler would parse each one and then drop it, which takes longer than the rest of its work.
Whatever this file cannot read with certainty stays in. A vec4 form also goes if the project defines
the same one, since GLSL allows only one definition.
"""

import functools
import re
import string
from collections.abc import Sequence
from typing import NamedTuple

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_SYMBOLS = str.maketrans(dict.fromkeys(string.punctuation.replace("_", ""), " "))
# A definition on one line, or one that ends at the first brace in the first column.
_FUNCTION = re.compile(
    r"^\w+[ \t]+(\w+)\([^(){};#]*\)\s*\{(?:[^\n{}#]*\}|[ \t]*\n(?:[ \t][^\n#]*\n|\n)*\})[ \t]*$",
    re.MULTILINE,
)
_VEC4_FORM = re.compile(r"(sl_\w+)\s*\(([^(){};]*vec4[^(){};]*)\)\s*\{")
_TYPE = re.compile(r"\b(?:[biud]?vec[234]|float|bool|u?int)\b")


class _Function(NamedTuple):
    name: str
    start: int
    end: int
    words: frozenset[str]
    forms: frozenset[str]


class _Outline(NamedTuple):
    functions: tuple[_Function, ...]
    words: frozenset[str]
    """Those outside the functions."""


def _words(text: str) -> frozenset[str]:
    return frozenset(_COMMENT.sub(" ", text).translate(_SYMBOLS).split())


def _vec4_forms(text: str) -> frozenset[str]:
    """The signatures of the `sl_` functions of vectors that a text defines."""
    found = _VEC4_FORM.findall(_COMMENT.sub(" ", text)) if _VEC4_FORM.search(text) else ()
    return frozenset(" ".join([name, *_TYPE.findall(parameters)]) for name, parameters in found)


@functools.lru_cache(maxsize=512)
def _outline(text: str) -> _Outline:
    functions, rest, at = [], [], 0
    for match in () if "/*" in text else _FUNCTION.finditer(text):
        is_continued = text.endswith("\\\n", 0, match.start())
        if match[0].count("{") == match[0].count("}") and not is_continued:
            words, forms = _words(match[0]), _vec4_forms(match[0])
            functions.append(_Function(match[1], *match.span(), words, forms))
            rest.append(text[at : match.start()])
            at = match.end()
    return _Outline(tuple(functions), _words("\n".join([*rest, text[at:]])))


def trimmed(pieces: Sequence[tuple[str, bool]]) -> str:
    """Join texts, each marked true if it is a library's. Every line keeps its number."""
    library = [text for text, is_library in pieces if is_library]
    own = "\n".join(text for text, is_library in pieces if not is_library)
    names = _uncalled(own, library) if library else frozenset()
    forms = _vec4_forms(own) if library else frozenset()
    return "".join(_without(t, names, forms) if is_library else t for t, is_library in pieces)


def _uncalled(own: str, library: list[str]) -> frozenset[str]:
    if "##" in own or "\\\n" in own.replace(" \\\n", "") or any("##" in t for t in library):
        # Pasting and continued lines can spell a name that is nowhere in the text.
        return frozenset()
    calls: dict[str, frozenset[str]] = {}
    reached = {"main", *own.translate(_SYMBOLS).split()}
    for outline in map(_outline, library):
        reached |= outline.words
        for name, _, _, words, _ in outline.functions:
            calls[name] = calls[name] | words if name in calls else words
    while found := reached & calls.keys():
        reached = set().union(*map(calls.pop, found))
    return frozenset(calls)


def _without(text: str, names: frozenset[str], own_forms: frozenset[str]) -> str:
    parts, at = [], 0
    for name, start, end, _, forms in _outline(text).functions:
        if name in names or forms & own_forms:
            parts += [text[at:start], "\n" * text.count("\n", start, end)]
            at = end
    return "".join([*parts, text[at:]])
