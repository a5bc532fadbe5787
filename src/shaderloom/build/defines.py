"""A variant's variables as preprocessor macros, which is what -D would make of them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from shaderloom.core.dtypes import DType
from shaderloom.core.errors import BuildError
from shaderloom.variants.document import Switch

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_WORD = re.compile(r"\w+")
_TEST = re.compile(r"^[ \t]*#[ \t]*(?:el)?if\w*(.*)", re.MULTILINE)
_DEFAULT = re.compile(
    r"#[ \t]*(?:ifndef[ \t]+|if[ \t]*![ \t]*defined[ \t(]+)(\w+)[\s)]*"
    r"#[ \t]*define[ \t]+\1[ \t]+(\S+)"
)
_GLSL_TYPES = {"float32": "float", "int32": "int", "uint32": "uint"}


class Defines:
    """The defines of one GLSL text, for any variables."""

    def __init__(self, text: str) -> None:
        code = _COMMENT.sub(" ", text.replace("\\\n", ""))
        self._words = set(_WORD.findall(code))
        self._pastes = "##" in code
        self._tested = sorted(set(_WORD.findall(" ".join(_TEST.findall(code)))) - {"defined"})
        self.defaults = dict(_DEFAULT.findall(code))
        """What it defines for itself, where it is not given a value."""

    @property
    def macros(self) -> set[str]:
        """The names that look like macros."""
        return {*self._tested, *filter(str.isupper, self._words)}

    def lines(self, variables: Mapping[str, Any]) -> list[str]:
        words, pastes = self._reached(variables)
        lines = []
        for name, value in variables.items():
            if name not in words:
                self._check_case(name, variables)
            # Without those that it cannot reach, variants can share one compilation.
            is_wanted = name in words or (pastes and _is_flat(value))
            if is_wanted and (body := self._body(name, value)) is not None:
                lines.append(f"#define {name} {body}".rstrip())
        return lines

    def read(self, variables: Mapping[str, Any]) -> set[str]:
        """The variables that it names, that those name, or that `##` could put together."""
        words, pastes = self._reached(variables)
        if pastes:
            words = words | set(_WORD.findall(" ".join(map(_spelled, variables.values()))))
        return {name for name in variables if name in words or (pastes and _joins(name, words))}

    def _reached(self, variables: Mapping[str, Any]) -> tuple[set[str], bool]:
        """The words that expansion can come to, and whether it can come to a `##`."""
        words, pastes, waiting = set(self._words), self._pastes, dict(variables)
        while named := waiting.keys() & words:
            text = " ".join(_spelled(waiting.pop(name)) for name in named)
            words.update(_WORD.findall(text))
            pastes = pastes or "##" in text
        return words, pastes

    def _check_case(self, name: str, variables: Mapping[str, Any]) -> None:
        for tested in self._tested:
            if tested.lower() == name.lower() and tested not in variables:
                raise BuildError(
                    f"the shader tests the macro {tested}, and never names '{name}'. "
                    f"Write {tested} to set it, or another name to leave it alone."
                )

    def _body(self, name: str, value: Any) -> str | None:
        if not isinstance(value, bool | Switch):
            return None if value is None else _text(name, value)
        if self.defaults.get(name) in ("true", "false"):
            return _text(name, value)
        # False is undefined, for #ifdef, unless the shader would then put its own default in.
        return "1" if value else "0" if name in self.defaults else None


def _is_flat(value: Any) -> bool:
    if isinstance(value, list):
        return all(item is not None and _is_flat(item) for item in value)
    return not isinstance(value, dict)


def _spelled(value: Any) -> str:
    """For its words alone, so that a value which is no macro is no error."""
    if isinstance(value, list):
        return " ".join(map(_spelled, value))
    if isinstance(value, bool | Switch):
        return "1 0 true false"
    return _text("", value) if isinstance(value, DType) else str(value)


def _joins(name: str, words: set[str]) -> bool:
    ends = [0]
    for end in range(1, len(name) + 1):
        if any(name[start:end] in words for start in ends):
            ends.append(end)
    return ends[-1] == len(name)


def _text(name: str, value: Any) -> str:
    if isinstance(value, DType):
        return _GLSL_TYPES.get(value.scalar, f"{value.scalar}_t")
    if isinstance(value, bool | Switch):
        return "true" if value else "false"
    if isinstance(value, list):
        return ", ".join(_text(name, item) for item in value)
    if isinstance(value, float) and not math.isfinite(value):
        bits = 0x7FC00000 if math.isnan(value) else 0x7F800000 | (value < 0) << 31
        return f"uintBitsToFloat({bits:#x}u)"
    if not isinstance(value, int | float | str):
        raise BuildError(f"'{name}' cannot be a macro: give it text, a number, or a list of them.")
    text = _COMMENT.sub(" ", str(value).replace("\\\n", ""))
    text = re.sub(r"[\r\n]", " ", text).strip()
    if "/*" in text or text.endswith("\\"):
        raise BuildError(f"'{name}' cannot be a macro: its text would run on into the shader.")
    return text
