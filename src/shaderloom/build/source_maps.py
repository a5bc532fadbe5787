"""Making a module's debug lines name the files that people edit."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from shaderloom.core.instructions import BOUND, Instruction, assemble, parse, string_words

RENDERED_NAME = "rendered.comp"
_SOURCE_CONTINUED, _SOURCE, _STRING, _LINE = 2, 3, 7, 8
# An instruction holds under 2^18 bytes, and a character takes up to four.
_MAX_CHARACTERS = 65_000
_LINE_DIRECTIVE = re.compile(
    r"//[^\n]*|/\*.*?\*/|^[ \t]*(#[ \t]*line\b(?:(?!/[/*])[^\n])*)", re.DOTALL | re.MULTILINE
)


@dataclass(frozen=True)
class SourceMap:
    lines: list[tuple[str, int] | None]
    """The file and line that each line of a module's GLSL came from, if that is known."""
    texts: dict[str, str]


def without_line_directives(text: str) -> str:
    """The compiler then counts lines as a source map does."""
    return _LINE_DIRECTIVE.sub(lambda match: "" if match[1] else match[0], text)


def with_source_lines(code: bytes, text: str, source_map: SourceMap) -> bytes:
    """Rewrite the debug information of `code`, which is `text` compiled with -g."""
    header, instructions = parse(code)
    source = next((each for each in instructions if each.op == _SOURCE), None)
    if source is None or len(source.operands) < 3:
        raise ValueError("it has no source lines")
    language, version, rendered = source.operands[:3]

    ids: dict[str, int] = {}
    places = dict(enumerate(source_map.lines, 1))
    for at, (op, operands) in enumerate(instructions):
        if op == _LINE and (place := places.get(operands[1])):
            file = ids.setdefault(place[0], header[BOUND] + len(ids))
            instructions[at] = Instruction(_LINE, (file, place[1], 0))
    header[BOUND] += len(ids)

    def rewritten() -> Iterator[Instruction]:
        for each in instructions:
            if each is source:
                for name, file in [(RENDERED_NAME, rendered), *ids.items()]:
                    yield Instruction(_STRING, (file, *string_words(name)))
                yield from _source((language, version, rendered), text)
                for name, file in ids.items():
                    yield from _source((language, version, file), source_map.texts[name])
            elif each.op == _STRING:
                # The compiler's name for the source is that of a temporary file.
                if each.operands[0] != rendered:
                    yield each
            elif each.op not in (_SOURCE, _SOURCE_CONTINUED):
                yield each

    return assemble(header, rewritten())


def _source(operands: tuple[int, ...], text: str) -> Iterator[Instruction]:
    yield Instruction(_SOURCE, (*operands, *string_words(text[:_MAX_CHARACTERS])))
    for at in range(_MAX_CHARACTERS, len(text), _MAX_CHARACTERS):
        yield Instruction(_SOURCE_CONTINUED, string_words(text[at : at + _MAX_CHARACTERS]))
