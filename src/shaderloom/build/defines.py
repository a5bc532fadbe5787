"""A variant's variables as preprocessor macros, which is what -D would make of them."""

import math
import re
from collections.abc import Mapping
from typing import Any

from shaderloom.core.dtypes import DType
from shaderloom.core.errors import BuildError
from shaderloom.variants.document import Switch

_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
_WORD = re.compile(r"[A-Za-z_]\w*")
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
        self._defaults = dict(_DEFAULT.findall(code))

    def lines(self, variables: Mapping[str, Any]) -> list[str]:
        lines = []
        for name, value in variables.items():
            if name not in self._words:
                self._check_case(name, variables)
            # Without those that it never names, variants can share one compilation.
            is_wanted = name in self._words or (self._pastes and not isinstance(value, dict))
            if is_wanted and (body := self._body(name, value)) is not None:
                lines.append(f"#define {name} {body}".rstrip())
        return lines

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
        if self._defaults.get(name) in ("true", "false"):
            return _text(name, value)
        # False is undefined, for #ifdef, unless the shader would then put its own default in.
        return "1" if value else "0" if name in self._defaults else None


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
