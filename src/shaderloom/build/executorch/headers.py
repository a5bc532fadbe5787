"""Pasting in `#include`s, with the meaning that the preprocessor gives them.

Unlike a native include, a header counts every time unless it guards itself.
"""

import posixpath
import re
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from shaderloom.build.executorch.lines import LineError
from shaderloom.build.executorch.template import MAX_CHARACTERS
from shaderloom.build.includes import MAX_INCLUDE_DEPTH, Origin, Resolved
from shaderloom.core.errors import did_you_mean

_TOKEN = re.compile(
    r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|#[ \t]*(?:(ifndef|define|undef)[ \t]+(\w+)'
    r'|(include)[ \t]*["<]([^">\n]+)[">]|(if|el|endif))',
    re.DOTALL,
)
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)


class _Include(NamedTuple):
    start: int
    end: int
    line: int
    name: str
    depth: int
    """How many `#if`s are open around it."""


class _File:
    def __init__(self, text: str) -> None:
        self.text = text
        self.includes: list[_Include] = []
        self.macros: list[str] = []
        """One entry for each `#define` and `#undef`."""
        self.guard: str | None = None
        """The macro of an `#ifndef`, `#define` and `#endif` that enclose the whole file."""
        depth, line, counted = 0, 1, 0
        outermost: list[re.Match[str]] = []
        directives = [token for token in _TOKEN.finditer(text) if token.lastindex]
        for token in directives:
            start, word = token.start(), token[1] or token[3] or token[5]
            if word == "include":
                line, counted = line + text.count("\n", counted, start), start
                name = posixpath.basename(token[4])
                self.includes.append(_Include(start, token.end(), line, name, depth))
            elif word in ("define", "undef"):
                self.macros.append(token[2])
            else:
                depth += word.startswith("if")
                if depth == 1:
                    outermost.append(token)
                depth -= word == "endif"
        if len(outermost) == 2 and outermost[0] is directives[0] and directives[0][1] == "ifndef":
            outside = text[: outermost[0].start()] + text[outermost[1].end() :]
            defines_it = directives[1].group(1, 2) == ("define", directives[0][2])
            if defines_it and not _COMMENTS.sub("", outside).strip():
                self.guard = directives[0][2]


class Headers:
    def __init__(self, texts: Mapping[str, str]) -> None:
        self._files = {name: _File(text) for name, text in texts.items()}
        self._uses = Counter(macro for file in self._files.values() for macro in file.macros)

    def resolve(self, text: str) -> Resolved:
        if "include" not in text:
            return Resolved([(text, Origin(None, 1))])
        shader = _File(text)
        pieces: list[tuple[str, Origin]] = []
        spent: set[str] = set()
        """Headers whose guard is surely defined. Leaving them out keeps the text small."""
        size = 0

        def add(file: _File, stack: tuple[str, ...], is_certain: bool, own_depth: int) -> None:
            nonlocal size
            size += len(file.text)
            if size > MAX_CHARACTERS:
                raise LineError(f"includes take it over {MAX_CHARACTERS >> 20} MiB.", None)
            here = stack[-1] if stack else None
            at, line = 0, 1
            for start, end, number, name, depth in file.includes:
                pieces.append((file.text[at:start], Origin(here, line)))
                at, line = end, number
                header = self._files.get(name)
                if header and header.guard and (name in spent or name in stack):
                    continue
                # An #error counts only where the preprocessor would have reached the include.
                if header is None:
                    problem = f"there is no header {name}.{did_you_mean(name, self._files)}"
                    pieces.append((_error(problem), Origin(here, line)))
                elif len(stack) >= MAX_INCLUDE_DEPTH or stack.count(name) > 1:
                    pieces.append((_error(f"{name} nests without end."), Origin(here, line)))
                else:
                    guard = header.guard or ""
                    is_guarded = self._uses[guard] == 1 and guard not in shader.macros
                    is_reached = is_certain and depth == own_depth
                    if is_guarded and is_reached:
                        spent.add(name)
                    add(header, (*stack, name), is_reached, int(is_guarded))
            pieces.append((file.text[at:], Origin(here, line)))

        add(shader, (), True, 0)
        return Resolved(pieces)


def _error(message: str) -> str:
    return "#error " + re.sub(r"[^\w .?]", "", message, flags=re.ASCII) + "\n"
