"""Running a template's program for one output."""

import copy
import re
import traceback
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from shaderloom.build.executorch.helpers import Helpers
from shaderloom.build.executorch.lines import EMIT, TEXT, TURN, LineError, Program
from shaderloom.core.errors import Error, did_you_mean

MAX_CHARACTERS = 16 << 20
MAX_TURNS = 1_000_000

_FILE = "<template>"
_REACHES_OUT = re.compile(r"\b(import|__import__|__builtins__|open|eval|exec|input)\b")


class Rendering:
    """The text of one output. Templates see it as the stream `OUT_STREAM`."""

    def __init__(self) -> None:
        self.pieces: list[tuple[int | None, int, str]] = []
        """A template's line, how far it advances with each line of the text, and the text."""
        self._size = self._turns = 0

    def emit(self, line: int | None, step: int, *parts: str) -> None:
        text = "".join(parts)
        self.pieces.append((line, step, text))
        self._size += len(text)
        if self._size > MAX_CHARACTERS:
            raise Error(f"the output is over the limit of {MAX_CHARACTERS >> 20} MiB.")

    def turn(self) -> None:
        self._turns += 1
        if self._turns > MAX_TURNS:
            raise Error(f"loops ran for over the limit of {MAX_TURNS:,} turns.")

    def write(self, text: str) -> int:
        self.emit(None, 0, text)
        return len(text)

    def flush(self) -> None:
        """There is nothing to flush, but `print` may ask."""

    def getvalue(self) -> str:
        return "".join([text for _, _, text in self.pieces])

    def origin(self, line: int) -> int | None:
        """The template's line for a line of the text."""
        for origin, step, text in self.pieces:
            if line <= text.count("\n"):
                return origin and origin + step * (line - 1)
            line -= text.count("\n")
        return None


class Template:
    def __init__(self, text: str, warn: Callable[[str, int | None], None]) -> None:
        program = Program(text, warn)
        self._origins = program.origins
        self._warn = warn
        self.is_pure = not _REACHES_OUT.search("\n".join(program.python))
        """False if it might read something that is not among the sources."""
        try:
            with warnings.catch_warnings(action="ignore"):
                self._code = compile("\n".join(program.code), _FILE, "exec", dont_inherit=True)
        except SyntaxError as error:
            reason = re.sub(r" \(?(detected at|on) line \d+\)?", "", error.msg)
            raise LineError(
                f"this is not valid Python: {reason}.", self._line(error.lineno)
            ) from None
        except (ValueError, RecursionError, MemoryError):
            raise LineError("its Python is nested too deeply.", None) from None

    def _line(self, line: int | None) -> int | None:
        return self._origins[min(line, len(self._origins)) - 1] if line else None

    def render(self, parameters: Mapping[str, Any], old_types: bool = False) -> Rendering:
        rendering = Rendering()
        variables: dict[str, Any] = {}
        variables |= Helpers(variables, self._warn, old_types).environment()
        # Outputs share their variant's lists, and a template may change one.
        for name, value in parameters.items():
            variables[name] = copy.deepcopy(value) if isinstance(value, list | dict) else value
        variables |= {EMIT: rendering.emit, TURN: rendering.turn, TEXT: str}
        variables["OUT_STREAM"] = rendering
        try:
            exec(self._code, variables)
        except (Exception, SystemExit) as error:
            frames = traceback.walk_tb(error.__traceback__)
            lines = [line for frame, line in frames if frame.f_code.co_filename == _FILE]
            raise LineError(_explain(error, variables), self._line(lines[-1])) from None
        return rendering


def _explain(error: BaseException, variables: dict[str, Any]) -> str:
    if isinstance(error, NameError) and error.name:
        return f"'{error.name}' is undefined.{did_you_mean(error.name, variables)}"
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
