"""Pasting in `#include`s, with the meaning that the preprocessor gives them.

Unlike a template's include, a header counts every time unless it guards itself.
"""

import functools
import posixpath
import re
from collections import Counter
from collections.abc import Callable, Mapping
from typing import NamedTuple

from shaderloom.build.includes import MAX_INCLUDE_DEPTH, IncludeError, Origin, Resolved
from shaderloom.build.sources import MAX_RENDERED_CHARACTERS
from shaderloom.core.errors import did_you_mean

_TOKEN = re.compile(
    r'//[^\n]*|/\*.*?(?:\*/|\Z)|"[^"\n]*"|#[ \t]*(?:(ifndef|define|undef)[ \t]+(\w+)'
    r'|(include)[ \t]*(["<][^">\n]+[">])|(if|el|endif))',
    re.DOTALL,
)
_COMMENTS = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)


class _Include(NamedTuple):
    start: int
    end: int
    line: int
    written: str
    """The name, with its quotes or its angle brackets."""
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
                self.includes.append(_Include(start, token.end(), line, token[4], depth))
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


_parsed = functools.lru_cache(maxsize=256)(_File)


def included_by(text: str) -> list[str]:
    return [include.written for include in _parsed(text).includes]


class Headers:
    """`locate` gives an include's name in `texts`, and `missing` says why there is none.

    Both take the include as written and the header that has it, or None for the shader. By
    default a header goes by its name alone, in whatever folder.
    """

    def __init__(
        self,
        texts: Mapping[str, str],
        locate: Callable[[str, str | None], str | None] | None = None,
        missing: Callable[[str, str | None], str] | None = None,
    ) -> None:
        self._files = {name: _parsed(text) for name, text in texts.items()}
        self._uses = Counter(macro for file in self._files.values() for macro in file.macros)
        self._locate = functools.cache(locate or _base_name)
        self._missing = functools.cache(missing or self._no_header)

    def _no_header(self, written: str, includer: str | None) -> str:
        name = _base_name(written, includer)
        return f"there is no header {name}.{did_you_mean(name, self._files)}"

    def resolve(self, text: str) -> Resolved:
        if "include" not in text:
            return Resolved([(text, Origin(None, 1))])
        shader = _File(text)
        pieces: list[tuple[str, Origin]] = []
        problems: dict[Origin, str] = {}
        spent: set[str] = set()
        """Headers whose guard is surely defined. Leaving them out keeps the text small."""
        size = 0

        def add(file: _File, stack: tuple[str, ...], is_certain: bool, own_depth: int) -> None:
            nonlocal size
            size += len(file.text)
            here = stack[-1] if stack else None
            at, line = 0, 1
            for start, end, number, written, depth in file.includes:
                pieces.append((file.text[at:start], Origin(here, line)))
                at, line, origin = end, number, Origin(here, number)
                if size > MAX_RENDERED_CHARACTERS:
                    limit = MAX_RENDERED_CHARACTERS >> 20
                    raise IncludeError(f"includes take it over {limit} MiB.", origin)
                name = self._locate(written, here) or ""
                header = self._files.get(name)
                if header and header.guard and (name in spent or name in stack):
                    continue
                if header and len(stack) < MAX_INCLUDE_DEPTH and stack.count(name) <= 1:
                    guard = header.guard or ""
                    is_guarded = self._uses[guard] == 1 and guard not in shader.macros
                    is_reached = is_certain and depth == own_depth
                    if is_guarded and is_reached:
                        spent.add(name)
                    add(header, (*stack, name), is_reached, int(is_guarded))
                    continue
                # An #error counts only where the preprocessor would have reached the include.
                endless = f"{name} nests without end."
                problems[origin] = endless if header else self._missing(written, here)
                brief = endless if header else self._no_header(written, here)
                pieces.append((_error(brief), origin))
            pieces.append((file.text[at:], Origin(here, line)))

        add(shader, (), True, 0)
        return Resolved(pieces, problems)


def _base_name(written: str, includer: str | None) -> str:
    return posixpath.basename(written[1:-1])


def _error(message: str) -> str:
    return "#error " + re.sub(r"[^\w .?]", "", message, flags=re.ASCII) + "\n"
