"""Rendering a variant's template to GLSL, and tracing a line of that GLSL back to its file."""

import bisect
import itertools
import re
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from types import MappingProxyType
from typing import Any, NoReturn

import jinja2
from jinja2.environment import TemplateModule
from jinja2.ext import Extension
from jinja2.lexer import TOKEN_DATA, Token, TokenStream

from shaderloom.build.braces import advice_on_braces
from shaderloom.build.dependencies import Dependencies, Rendering
from shaderloom.build.includes import IncludeError, IncludeResolver, Origin, Resolved
from shaderloom.build.problems import Place, RenderError
from shaderloom.build.sandbox import LimitError, Sandbox
from shaderloom.build.source_maps import SourceMap, without_line_directives
from shaderloom.build.sources import normalized
from shaderloom.build.trimming import trimmed
from shaderloom.core.dtypes import DTYPES
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.variants import Variant

_MARK = re.compile("\ue000([^\ue001]*)\ue001(\\d+)\ue002")


class _LineMarks(Extension):
    """Ends each line of a template's text with its file and number.

    Only a failure or a debug build is rendered this way. `#line` directives in every module would
    cost time, could not go inside a continued line, and would make moving a line a reason to
    recompile.
    """

    def filter_stream(self, stream: TokenStream) -> Iterator[Token]:
        for token in stream:
            if token.type != TOKEN_DATA:
                yield token
                continue
            *lines, rest = token.value.split("\n")
            marked = (
                f"{text}\ue000{stream.name}\ue001{number}\ue002\n"
                for number, text in enumerate(lines, token.lineno)
            )
            yield Token(token.lineno, TOKEN_DATA, "".join(marked) + rest)


class _Templates(Sandbox):
    """Loads templates from a snapshot, and tells `exists` of each use."""

    def __init__(
        self, dependencies: Dependencies, exists: Callable[[str], bool], *, marked: bool
    ) -> None:
        super().__init__(
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
            extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols", *[_LineMarks] * marked],
            loader=jinja2.FunctionLoader(self._source),
            cache_size=-1,
            auto_reload=False,
        )
        # A build must give the same bytes every time.
        del self.filters["random"], self.globals["lipsum"]
        self._sources = dependencies.sources
        self._exists = exists
        self._used: dict[str, jinja2.Template] = {}
        self._broken: dict[str, jinja2.TemplateSyntaxError] = {}

    def _source(self, name: str) -> tuple[str, str, None]:
        text = self._sources.text(name).removesuffix("\n") + "\n"
        return text, str(self._sources.path(name)), None

    def make_globals(self, d: object) -> Any:
        """No template has globals of its own, and Jinja's ChainMap slows every import."""
        return self.globals

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, TemplateModule) and not hasattr(obj, attribute):
            hint = did_you_mean(attribute, (name for name in vars(obj) if name[0] != "_"))
            return self.undefined(f"{obj.__name__} has no macro or variable '{attribute}'.{hint}")
        return super().getattr(obj, attribute)

    def _load_template(self, name: str, globals: Any) -> jinja2.Template:
        if name not in self._used:
            if not self._exists(file := normalized(name)):
                hint = did_you_mean(name, self._sources.names)
                message = f"there is no '{name}' under shader_templates/.{hint}"
                raise jinja2.TemplateNotFound(name, message)
            if file in self._broken:
                raise self._broken[file].with_traceback(None)
            try:
                self._used[name] = super()._load_template(file, globals)
            except jinja2.TemplateSyntaxError as error:
                self._broken[file] = error
                raise
        return self._used[name]

    def start_module(self) -> None:
        """Forget imports, which Jinja would keep along with any state that they hold."""
        for template in self._used.values():
            template._module = None
        self._used.clear()
        self.steps = self.characters = 0


class Renderer:
    def __init__(self, dependencies: Dependencies, *, debug: bool = False) -> None:
        self._debug = debug
        self._dependencies = dependencies
        self._sources = dependencies.sources
        self._includes = IncludeResolver(self._sources, self._exists)
        self._plain, self._marked = (self._environment(marked) for marked in (False, True))
        self._text = ""
        """The last module rendered, before its includes were resolved."""
        self._start_module()

    def _start_module(self) -> None:
        self._labels: set[str] = set()
        self._seen: set[object] = set()
        self._bindings, self._constant_ids = itertools.count(), itertools.count()

    def _environment(self, marked: bool) -> _Templates:
        environment = _Templates(self._dependencies, self._exists, marked=marked)
        environment.globals.update(
            dtypes=MappingProxyType(DTYPES),
            next_binding=lambda: next(self._bindings),
            next_constant_id=lambda: next(self._constant_ids),
            once=self._once,
            fail=_fail,
            rows=self._rows,
        )
        return environment

    def _exists(self, name: str) -> bool:
        self._labels.add(Dependencies.file_label(name))
        return self._sources.digest(name) is not None

    def _once(self, key: object) -> bool:
        key = tuple(key) if isinstance(key, list) else key
        is_first = key not in self._seen
        self._seen.add(key)
        return is_first

    def _rows(self, family: str, axis: str) -> Any:
        rows = self._dependencies.rows(family, axis)
        self._labels.add(Dependencies.rows_label(family, axis))
        return _copied(rows)

    def _expand(self, variant: Variant, environment: _Templates) -> str:
        self._start_module()
        environment.start_module()
        template = environment.get_template(variant.settings.template)
        return template.render(_copied(variant.variables))

    def _resolve(self, variant: Variant) -> Resolved:
        try:
            self._text = self._expand(variant, self._plain)
            return self._includes.resolve(self._text, normalized(variant.settings.template))
        except IncludeError as error:
            raise RenderError(str(error), self._place(variant, error.origin)) from None
        except Exception as error:
            # Whatever a template's expressions raise is a fault in that template.
            raise self._render_error(error, variant) from None

    def render(self, variant: Variant) -> Rendering:
        is_standard = self._sources.is_standard
        resolved = self._resolve(variant)
        text = trimmed([(t, is_standard(o.file)) for t, o in resolved.pieces])
        stamps = {label: self._dependencies.stamp(label) for label in sorted(self._labels)}
        if not self._debug:
            return Rendering(text, stamps)
        places = self._files_and_lines(variant, resolved.origins)
        name = self._sources.debug_name
        source_map = SourceMap(
            [place and (name(place[0]), place[1]) for place in places],
            {name(file): self._sources.text(file) for file in dict(filter(None, places))},
        )
        return Rendering(without_line_directives(text), stamps, source_map)

    def whole_text(self, variant: Variant) -> str:
        """The GLSL with even the standard functions that it never calls."""
        return self._resolve(variant).text

    def explain(self, variant: Variant, line: int | None, message: str) -> tuple[str, Place, str]:
        """Return the compiler's message, the place that it is about, and the GLSL there."""
        resolved = self._resolve(variant)
        lines = resolved.text.rstrip("\n").split("\n")
        line = min(line or 0, len(lines))
        origin = resolved.origin(line)
        place = self._place(variant, origin)
        advice = self._advice(place) if origin and not origin.file else ""
        return message + advice, place, lines[line - 1] if line else ""

    def _advice(self, place: Place) -> str:
        path, line = place
        names = [name for name in self._sources.names if self._sources.path(name) == path]
        return advice_on_braces(self._sources.text(names[0]), line) if names and line else ""

    def _place(self, variant: Variant, origin: Origin | None) -> Place:
        if origin and (place := self._files_and_lines(variant, [origin])[0]):
            return self._sources.path(place[0]), place[1]
        return self._sources.path(normalized(variant.settings.template)), None

    def _files_and_lines(
        self, variant: Variant, origins: list[Origin]
    ) -> list[tuple[str, int] | None]:
        lines = self._template_lines(variant) if any(not o.file for o in origins) else {}
        return [(file, line) if file else lines.get(line) for file, line in origins]

    def _template_lines(self, variant: Variant) -> dict[int, tuple[str, int]]:
        """The template or macro, and its line, that wrote each line of the last module."""
        try:
            marked = self._expand(variant, self._marked)
        except Exception:
            return {}
        # Marks can defeat `trim` and shift lines, so count what is not white space.
        ends, places, passed = [], [], 0
        for line in marked.split("\n"):
            parts = _MARK.split(line)
            passed += sum(map(_visible_length, parts[0::3]))
            if len(parts) > 1:
                pieces = zip(parts[0::3], parts[1::3], parts[2::3], strict=False)
                _, name, number = max(pieces, key=lambda piece: len(piece[0].strip()))
                if self._sources.digest(name):
                    ends.append(passed)
                    places.append((name, int(number)))
        starts = itertools.accumulate(map(_visible_length, self._text.split("\n")), initial=0)
        found = (bisect.bisect_right(ends, start) for start in starts)
        return {line: places[at] for line, at in enumerate(found, 1) if at < len(places)}

    def _render_error(self, error: Exception, variant: Variant) -> RenderError:
        if isinstance(error, jinja2.TemplateSyntaxError) and error.filename:
            at = Path(error.filename), error.lineno
            return RenderError(f"{error.message}{self._advice(at)}", at)
        files = {str(self._sources.path(name)) for name in self._sources.names}
        places: list[Place] = [
            (Path(frame.f_code.co_filename), line)
            for frame, line in traceback.walk_tb(error.__traceback__)
            if frame.f_code.co_filename in files
        ]
        message = str(error) or type(error).__name__
        if isinstance(error, RecursionError):
            message = "macros or templates call each other without end"
        elif undefined := re.fullmatch(r"'(\w+)' is undefined", message):
            message += f".{did_you_mean(undefined[1], [*variant.variables, *self._plain.globals])}"
            if undefined[1] in variant.constants:
                message = (
                    f"'{undefined[1]}' is a constant, which a template cannot see. Declare it in "
                    "GLSL with layout(constant_id = ...), or make it an axis."
                )
        if places and places[0][0] != places[-1][0]:
            message += "\n  called from {}:{}".format(*places[0])
        place = places[-1] if places else (variant.path, variant.line)
        over_limit = isinstance(error, LimitError | MemoryError)
        return RenderError(message + self._advice(place), place, over_limit=over_limit)


def _visible_length(text: str) -> int:
    return len("".join(text.split()))


def _fail(message: object) -> NoReturn:
    raise ArgumentError(str(message))


def _copied(value: Any) -> Any:
    """A template may change a list or a mapping, and the next module must not see that."""
    if isinstance(value, dict):
        return {key: _copied(item) for key, item in value.items()}
    return [_copied(item) for item in value] if isinstance(value, list) else value
