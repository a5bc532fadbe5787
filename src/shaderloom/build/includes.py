"""Resolving `#include`, so that the text given to the compiler is all that a module depends on."""

import posixpath
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from shaderloom.build.sources import MAX_RENDERED_CHARACTERS, Sources, normalized
from shaderloom.core.errors import did_you_mean

MAX_INCLUDE_DEPTH = 32

_TOKEN = re.compile(r"//[^\n]*|/\*.*?(?:\*/|\Z)|#[ \t]*(include|if|endif)", re.DOTALL)
_TARGET = re.compile(r'[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>)')


class Origin(NamedTuple):
    """A line of an include, or of the rendered template if `file` is None."""

    file: str | None
    line: int


class IncludeError(Exception):
    def __init__(self, message: str, origin: Origin) -> None:
        super().__init__(message)
        self.origin = origin


class _Directive(NamedTuple):
    start: int
    end: int
    line: int
    target: str | None
    is_conditional: bool


def _directives(text: str) -> list[_Directive]:
    """The includes of a text, apart from those in comments."""
    directives = []
    depth, line, counted = 0, 1, 0
    last = text.rfind("include")
    for token in _TOKEN.finditer(text):
        start = token.start()
        if start > last:
            break
        if not token[1] or text[text.rfind("\n", 0, start) + 1 : start].strip():
            continue
        if token[1] != "include":
            depth += 1 if token[1] == "if" else -1
            continue
        line, counted = line + text.count("\n", counted, start), start
        target = _TARGET.match(text, token.end())
        name = (target[1] or target[2]) if target else None
        directives.append(_Directive(start, (target or token).end(), line, name, depth > 0))
    return directives


@dataclass(frozen=True)
class Resolved:
    pieces: list[tuple[str, Origin]]
    problems: dict[Origin, str] = field(default_factory=dict)
    """What is wrong with each include that became an #error."""

    @property
    def text(self) -> str:
        return "".join(text for text, _ in self.pieces)

    @property
    def origins(self) -> list[Origin]:
        """Where each line of `text` came from."""
        origins: list[Origin] = []
        for text, (file, first) in self.pieces:
            # A piece goes on with the line that the one before it left open.
            origins[-1:] = (Origin(file, first + n) for n in range(text.count("\n") + 1))
        return origins

    def origin(self, line: int) -> Origin | None:
        """Past the end it is the last line, where a compiler reports what is missing."""
        origins = self.origins[: max(line, 0)]
        return origins[-1] if origins else None


class IncludeResolver:
    """`exists` is asked about every name tried, since a missing file is a dependency too."""

    def __init__(self, sources: Sources, exists: Callable[[str], bool]) -> None:
        self._sources = sources
        self._exists = exists
        self._files: dict[str, tuple[str, list[_Directive]]] = {}

    def resolve(self, rendered: str, template: str) -> Resolved:
        pieces: list[tuple[str, Origin]] = []
        certain: set[str] = set()
        guards: dict[str, str] = {}
        size = 0

        def add(
            text: str, directives: list[_Directive], stack: tuple[str, ...], conditional: bool
        ) -> None:
            nonlocal size
            file = stack[-1] if stack else None
            size += len(text)
            at, line = 0, 1
            for directive in directives:
                here = Origin(file, directive.line)
                pieces.append((text[at : directive.start], Origin(file, line)))
                at, line = directive.end, directive.line
                name = self._find(directive.target, file or template, here)
                if name in certain or name in stack:
                    continue
                if len(stack) >= MAX_INCLUDE_DEPTH:
                    message = f"includes nest deeper than the limit of {MAX_INCLUDE_DEPTH}."
                    raise IncludeError(message, here)
                if size > MAX_RENDERED_CHARACTERS:
                    limit = MAX_RENDERED_CHARACTERS >> 20
                    raise IncludeError(f"includes take the module over {limit} MiB.", here)
                # Under an #if, only the preprocessor knows whether this one counts.
                is_conditional = conditional or directive.is_conditional
                is_guarded = is_conditional or name in guards
                if not is_conditional:
                    certain.add(name)
                if is_guarded:
                    guard = guards.setdefault(name, f"SHADERLOOM_INCLUDED_{len(guards)}")
                    pieces.append((f"#ifndef {guard}\n#define {guard}\n", here))
                add(*self._file(name), (*stack, name), is_conditional)
                if is_guarded:
                    pieces.append(("#endif\n", here))
            pieces.append((text[at:], Origin(file, line)))

        add(rendered, _directives(rendered), (), False)
        return Resolved(pieces)

    def _find(self, target: str | None, includer: str, origin: Origin) -> str:
        if target is None:
            raise IncludeError('#include needs a file in quotes: #include "lib/math.glsl".', origin)
        beside = posixpath.join(posixpath.dirname(includer), target)
        for name in map(normalized, (target, beside)):
            if self._exists(name):
                return name
        hint = did_you_mean(target, self._sources.names)
        raise IncludeError(f"there is no '{target}' under shader_templates/.{hint}", origin)

    def _file(self, name: str) -> tuple[str, list[_Directive]]:
        if name not in self._files:
            text = self._sources.text(name).removesuffix("\n") + "\n"
            self._files[name] = text, _directives(text)
        return self._files[name]
