"""The template language: from lines of GLSL and `$` statements to one Python program."""

import ast
import codecs
import re
import warnings
from collections.abc import Callable
from typing import NamedTuple

EMIT, TURN, TEXT = "_shaderloom_emit", "_shaderloom_turn", "_shaderloom_text"

_MAX_DEPTH = 64
_LINT_COMMENT = re.compile(r"\s*(//.*|/\*((?!\*/).)*\*/\s*)")
_PYTHON_TOKEN = re.compile(r"""("(?:\\.|[^"\\])*"?|'(?:\\.|[^'\\])*'?)|#.*|\$""")
_CONTINUATION = re.compile(r"\s*\$\s*(else|elif|except|finally)\b")
_ESCAPE = re.compile(r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|[0-3][0-7]{0,2}|[\\'abfnrtv])")
_GLSL_TOKEN = re.compile(rf'("(?:\\.|[^"\\])*"?|//.*|/\*.*?(?:\*/|$))|{_ESCAPE.pattern}')
_HOLE = "\0"


class LineError(Exception):
    def __init__(self, message: str, line: int | None) -> None:
        super().__init__(message)
        self.line = line


class _Block(NamedTuple):
    prefix: str
    margin: int


class Program:
    """Python for a template. `origins` has the template's line for each line of `code`."""

    def __init__(self, text: str, warn: Callable[[str, int], None]) -> None:
        self.code: list[str] = []
        self.origins: list[int] = []
        self.python: list[str] = []
        """The statements and the expressions, without the GLSL."""
        self._warn = warn
        self._blocks = [_Block("", 0)]
        self._header: tuple[int, str, str] | None = None
        """The line, indentation and Python of a statement that awaits its body."""
        self._run: list[str] = []
        self._run_start = self._run_depth = 0
        """Lines of plain text that follow one another, which one call will emit."""

        held: list[tuple[int, str]] = []
        for number, line in enumerate(text.removesuffix("\n").split("\n") if text else (), 1):
            if _HOLE in line:
                raise LineError("this line holds a NUL character.", number)
            if not line.strip():
                held.append((number, line))
            elif not ("LINT" in line and _LINT_COMMENT.fullmatch(line)):
                self._add_line(number, line, held)
                held.clear()
        if self._header:
            raise LineError("this statement has no indented lines after it.", self._header[0])
        self._add_blanks(held, None)
        self._end_run()

    def _add(self, code: str, number: int) -> None:
        self._end_run()
        self.code.append(" " * (len(self._blocks) - 1) + code)
        self.origins.append(number)

    def _end_run(self) -> None:
        if self._run:
            text = "\n".join(self._run) + "\n"
            self.code.append(f"{' ' * (self._run_depth - 1)}{EMIT}({self._run_start}, 1, {text!r})")
            self.origins.append(self._run_start)
            self._run.clear()

    def _depth_of(self, line: str) -> int:
        depth = len(self._blocks)
        while not line.startswith(self._blocks[depth - 1].prefix):
            depth -= 1
        return depth

    def _add_line(self, number: int, line: str, held: list[tuple[int, str]]) -> None:
        body = line.lstrip()
        indent = line[: len(line) - len(body)]
        if self._header:
            self._open(number, indent, *self._header)
        depth = self._depth_of(indent)
        if held:
            # Nothing may come between a body and its `else`, so these stay in the body.
            self._add_blanks(held, depth + bool(_CONTINUATION.match(line)))
        del self._blocks[depth:]
        if body.startswith("$") and not body.startswith("${"):
            self._add_statement(number, indent, body[1:])
        else:
            self._add_text(number, line[self._blocks[-1].margin :])

    def _add_blanks(self, held: list[tuple[int, str]], floor: int | None) -> None:
        """Place blank lines, leaving `floor` blocks open for the line that follows, if any.

        A line of spaces goes by its indentation, and an empty one goes with the next line.
        """
        depths, depth = [], floor or len(self._blocks)
        for _, line in reversed(held):
            depth = max(self._depth_of(line), floor or 1) if line else depth
            depths.append(depth)
        for (number, line), depth in zip(held, reversed(depths), strict=True):
            del self._blocks[depth:]
            self._add_text(number, line[self._blocks[-1].margin :])

    def _open(self, number: int, indent: str, header: int, outer: str, python: str) -> None:
        if indent == outer or not indent.startswith(outer):
            raise LineError(
                f"this line must be indented further than the statement on line {header}, "
                "with the same spaces or tabs.",
                number,
            )
        if len(self._blocks) > _MAX_DEPTH:
            raise LineError(f"blocks nest deeper than the limit of {_MAX_DEPTH}.", number)
        self._blocks.append(_Block(indent, self._blocks[-1].margin + len(indent) - len(outer)))
        self._header = None
        if not python.startswith("match"):
            self._add(f"{TURN}()" if python.startswith(("for", "while")) else "pass", header)

    def _add_statement(self, number: int, indent: str, body: str) -> None:
        def keep_strings(token: re.Match[str]) -> str:
            if token[0] == "$":
                self._warn("a `$` inside a statement is ignored.", number)
            return token[1] or ""

        python = _PYTHON_TOKEN.sub(keep_strings, body).strip()
        self._add(python, number)
        self.python.append(python)
        if python.endswith(":"):
            self._header = number, indent, python

    def _add_text(self, number: int, line: str) -> None:
        if "${" not in line and "\\" not in line:
            if (number, len(self._blocks)) != (self._run_start + len(self._run), self._run_depth):
                self._end_run()
            if not self._run:
                self._run_start, self._run_depth = number, len(self._blocks)
            self._run.append(line)
            return
        literal, expressions, at = "", [], 0
        while (start := line.find("${", at)) >= 0:
            end = line.find("}", start)
            if end < 0:
                raise LineError("`${` has no closing `}` on this line.", number)
            literal += line[at:start] + _HOLE
            expressions.append(_expression(line[start + 2 : end], number))
            at = end + 1
        literal += line[at:] + "\n"
        if "\\" in literal:
            literal = self._unescaped(literal, number)
        first, *rest = map(repr, literal.split(_HOLE))
        parts = [f"{TEXT}({e}), {after}" for e, after in zip(expressions, rest, strict=True)]
        self._add(f"{EMIT}({number}, 0, {', '.join([first, *parts])})", number)
        self.python += expressions

    def _unescaped(self, literal: str, number: int) -> str:
        """Read escapes only where GLSL could not mean them, so that `\\n` in a string survives."""

        def replace(token: re.Match[str]) -> str:
            if token[1]:
                return token[1].replace("\\\\", "\\")
            character = codecs.decode(token[0], "unicode_escape")
            return token[0] if character == _HOLE else character

        result = _GLSL_TOKEN.sub(replace, literal)
        if result != literal:
            self._warn(
                "a backslash is read as a Python escape. In a GLSL string, one is enough.", number
            )
        return result


def _expression(text: str, number: int) -> str:
    if text.isidentifier():
        return text
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip(), mode="eval")
        return f"({ast.unparse(tree) if '#' in text else text})"
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = getattr(error, "msg", "it is nested too deeply")
        raise LineError(
            f"`${{{text[:80]}}}` is not a Python expression: {reason}.", number
        ) from None
