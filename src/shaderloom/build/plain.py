"""GLSL files taken as they are, with defines and include folders and no Jinja.

Includes and defines go into the text, so that one compiler process can take many variants.
"""

import contextlib
import posixpath
import re
import unicodedata
from collections.abc import Iterable
from dataclasses import dataclass

from shaderloom.build.defines import Defines
from shaderloom.build.dependencies import Dependencies, Rendering
from shaderloom.build.headers import Headers, included_by
from shaderloom.build.includes import IncludeError, Origin
from shaderloom.build.problems import Place, RenderError
from shaderloom.build.source_maps import SourceMap, without_line_directives
from shaderloom.build.sources import NamedFiles
from shaderloom.core.errors import BuildError, SourceError, did_you_mean
from shaderloom.variants import Variant
from shaderloom.variants.files import decode
from shaderloom.variants.model import ShaderFile

_VERSION = re.compile(r"(?:\s|//[^\n]*+|/\*.*?\*/)*+#[ \t]*version(?:/\*.*?\*/|[^\n])*", re.DOTALL)
_BRANCH_END = re.compile(r"[ \t]*#[ \t]*(?:else|elif|endif)")
_LINE_OFFSET = "SHADERLOOM_LINE_OFFSET"
_SPIRV_MAGIC = b"\x03\x02\x23\x07"

Line = tuple[str, Origin | None]
"""A line of a file, or one that a variable made."""


class FileSearch:
    """Finds a family's file and all that it may include, and notes every name that it tries."""

    def __init__(self, files: NamedFiles, shader: ShaderFile) -> None:
        self._files, self._shader = files, shader
        self.tried: dict[str, None] = {}

    def _find(self, target: str, folders: Iterable[str]) -> str | None:
        for folder in folders:
            name = posixpath.join(folder, target.replace("\\", "/"))
            short = self._files.shortened(name)
            # After a symbolic link, `..` leads elsewhere once the link is changed.
            names = [short] if short == posixpath.normpath(name) else [short, name]
            self.tried |= dict.fromkeys(names)
            if self._files.read(short) is not None:
                return short
        return None

    def main(self) -> str:
        target, node = self._shader.file, self._shader.node
        if name := self._find(target, ("", *self._shader.include)):
            return name
        message = self.missing(target, ("", *self._shader.include))
        if self._find(target, ["shader_templates"]):
            message += f" Write shader_templates/{target}."
        raise RenderError(message, (node.path, node.line))

    def folders(self, written: str, includer: str) -> tuple[str, ...]:
        beside = () if written[0] == "<" else (posixpath.dirname(includer),)
        return (*beside, *self._shader.include)

    def missing(self, target: str, folders: Iterable[str]) -> str:
        paths = [self._files.path(folder) for folder in dict.fromkeys(folders)]
        if not paths:
            return f"<{target}> is looked for in the family's `include` folders, and it has none."
        near: list[str] = []
        inner = posixpath.dirname(target)
        for path in paths:
            with contextlib.suppress(OSError):
                near += sorted(posixpath.join(inner, p.name) for p in (path / inner).iterdir())
        shown = (f"{path}{'' if path.is_dir() else ' (no such folder)'}" for path in paths)
        return f"there is no file '{target}' in {' or '.join(shown)}.{did_you_mean(target, near)}"

    def texts(self, main: str) -> dict[str, str]:
        """Whatever any branch of an #if includes, by name."""
        texts: dict[str, str] = {}
        waiting = [main]
        while waiting:
            if (name := waiting.pop()) not in texts:
                texts[name] = self._text(name)
                waiting += filter(None, (self.locate(t, name) for t in included_by(texts[name])))
        return texts

    def locate(self, written: str, includer: str) -> str | None:
        """`written` has its quotes or its angle brackets."""
        return self._find(written[1:-1], self.folders(written, includer))

    def _text(self, name: str) -> str:
        content, path = self._files.read(name) or b"", self._files.path(name)
        if content[:4] in (_SPIRV_MAGIC, _SPIRV_MAGIC[::-1]):
            raise RenderError("this is SPIR-V. Name it with `spirv:`.", (path, None))
        return decode(content, path).removesuffix("\n") + "\n"


def read_shader_files(files: NamedFiles, variants: Iterable[Variant]) -> None:
    """Ask `files` for all that a build would, even the names that a failed search tries."""
    for shader_file in dict.fromkeys(each.shader_file for each in variants if each.shader_file):
        with contextlib.suppress(SourceError):
            search = FileSearch(files, shader_file)
            main = search.main()
            if not shader_file.is_spirv:
                search.texts(main)


@dataclass(frozen=True)
class _Shader:
    """A file with its includes pasted in, which all its variants share."""

    main: str
    texts: dict[str, str]
    lines: list[Line]
    defines: Defines
    defines_at: int
    problems: dict[Origin, str]
    """Those of includes, which count only if the preprocessor reaches them."""
    stamps: dict[str, str | None]


class PlainRenderer:
    def __init__(self, dependencies: Dependencies, *, debug: bool = False) -> None:
        self._dependencies, self._debug = dependencies, debug
        self._files = dependencies.sources.named
        self._shaders: dict[ShaderFile, _Shader] = {}

    def _shader(self, variant: Variant) -> _Shader:
        assert variant.shader_file
        if variant.shader_file not in self._shaders:
            try:
                self._shaders[variant.shader_file] = self._read(variant.shader_file)
            except RenderError:
                raise
            except SourceError as error:
                raise RenderError(str(error), (variant.path, variant.line)) from None
        return self._shaders[variant.shader_file]

    def _read(self, shader_file: ShaderFile) -> _Shader:
        search = FileSearch(self._files, shader_file)
        main = search.main()
        texts = search.texts(main)
        headers = Headers(
            texts,
            lambda written, includer: search.locate(written, includer or main),
            lambda written, includer: search.missing(
                written[1:-1], search.folders(written, includer or main)
            ),
        )
        try:
            resolved = headers.resolve(texts[main])
        except IncludeError as error:
            raise RenderError(str(error), self._place(main, error.origin)) from None
        text = without_line_directives(resolved.text)
        version = _VERSION.match(text)
        labels = map(Dependencies.named_label, search.tried)
        return _Shader(
            main,
            texts,
            list(zip(text.split("\n"), resolved.origins, strict=True)),
            Defines(text),
            version[0].count("\n") + 1 if version else 0,
            resolved.problems,
            {label: self._dependencies.stamp(label) for label in labels},
        )

    def defines(self, variant: Variant) -> Defines:
        return self._shader(variant).defines

    def _lines(self, variant: Variant) -> list[Line]:
        shader = self._shader(variant)
        try:
            defines = [(line, None) for line in shader.defines.lines(variant.variables)]
        except BuildError as error:
            raise RenderError(str(error), (variant.path, variant.line)) from None
        head, body = shader.lines[: shader.defines_at], shader.lines[shader.defines_at :]
        if any("__LINE__" in text for text, _ in (*defines, *body)):
            return _counting_in_files(head, [*defines, *body])
        return [*head, *defines, *body]

    def _place(self, main: str, origin: Origin | None) -> Place:
        return self._files.path((origin and origin.file) or main), origin and origin.line

    def render(self, variant: Variant) -> Rendering:
        shader, lines = self._shader(variant), self._lines(variant)
        places = [o and (o.file or shader.main, o.line) for _, o in lines] if self._debug else None
        source_map = None if places is None else SourceMap(places, shader.texts)
        return Rendering("\n".join(text for text, _ in lines), shader.stamps, source_map)

    def explain(self, variant: Variant, line: int | None, message: str) -> tuple[str, Place, str]:
        """Return the compiler's message, the place that it is about, and the text there."""
        shader = self._shader(variant)
        if not shader.defines_at:
            message = "this does not start with #version, so it is no whole GLSL shader."
        if not line or not shader.defines_at:
            return message, self._place(shader.main, None), ""
        text, origin = self._lines(variant)[:-1][:line][-1]
        if origin is None:
            return message, (variant.path, variant.line), text
        if text.lstrip().startswith("#error") and origin in shader.problems:
            return shader.problems[origin], self._place(shader.main, origin), ""
        if foreign := re.search(r"[^\t -~]", re.split("/[/*]", text)[0]):
            character = unicodedata.name(foreign[0], repr(foreign[0]))
            message += f"\n  The line has a character that GLSL lacks: {character}."
        words = re.findall(r"\w+", text)
        macros = [d for d in shader.defines.lines(variant.variables) if d.split()[1] in words]
        # Variants that fail alike are reported once, so the values are left out.
        if names := ", ".join(define.split()[1] for define in macros):
            message += f"\n  The variant file defines {names} here."
        return message, self._place(shader.main, origin), text


def _counting_in_files(head: list[Line], body: list[Line]) -> list[Line]:
    """Make `__LINE__` count in each file. `#line` would, but messages could not be traced then."""
    lines = [*head]
    offset, is_continued = None, False
    for text, origin in body:
        if origin and not is_continued and offset != len(lines) + 1 - origin.line:
            offset = len(lines) + 3 - origin.line
            lines += [(f"#undef {_LINE_OFFSET}", None), (f"#define {_LINE_OFFSET} {offset}", None)]
        lines.append((re.sub(r"\b__LINE__\b", f"(__LINE__ - {_LINE_OFFSET})", text), origin))
        is_continued = text.endswith("\\")
        if _BRANCH_END.match(text):
            # The last offset may have been in a branch that was skipped.
            offset = None
    return lines
