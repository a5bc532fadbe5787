"""From rendered shaders to SPIR-V.

Every shader is first compiled plainly, for its errors and its interface: the optimizer drops
names and unused bindings. Flags then take a second compilation.
"""

import contextlib
import re
import tempfile
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from shaderloom.build.cache import Cache, key_of
from shaderloom.build.compiler import Compiler
from shaderloom.build.executorch.debugging import SearchingCompiler, with_paths
from shaderloom.build.executorch.notices import Notices
from shaderloom.build.executorch.options import Options
from shaderloom.build.executorch.outputs import Rendered
from shaderloom.build.headers import Headers
from shaderloom.build.includes import IncludeError, Resolved
from shaderloom.build.modules import Module, ModuleCompiler, Rejection, Source
from shaderloom.build.problems import Problems
from shaderloom.build.progress import Report
from shaderloom.build.reflection import Reflection
from shaderloom.core.errors import BuildError

_REQUIRED = re.compile(r"extension[ \t]+(\w+)[ \t]*:[ \t]*require")


@dataclass(frozen=True)
class Shader:
    rendered: Rendered
    reflection: Reflection
    digest: str
    extensions: set[str]
    """Those that it or a header requires, on a line that the preprocessor reaches."""


@dataclass
class Compilation:
    options: Options
    compiler: Compiler
    cache: Cache
    headers: dict[str, Rendered]
    problems: Problems
    notices: Notices
    progress: Report
    compiled: int = 0

    def __post_init__(self) -> None:
        self._includes = Headers({name: header.text for name, header in self.headers.items()})
        self._rendered: dict[str, Rendered] = {}
        self._counting_lines: set[str] = set()
        self._extensions: dict[str, set[str]] = {}

    def shaders(self, texts: Iterable[Rendered], expected: int) -> list[Shader]:
        """Compile `texts`, which is drawn from meanwhile, or raise every problem so far."""
        plain = self._compile(self.compiler, self._pasted(texts, ()), expected)
        final = dict(plain)
        optimize = (self.options.optimization,) if self.options.optimization else ()
        debug = ("-g",) if self.options.debug else ()
        # Pasting headers in would show in the source text that -g embeds, and in __LINE__.
        apart = [name for name in plain if debug or name in self._counting_lines]
        if apart:
            final |= self._compile_apart(apart, debug)
        if optimize:
            rest = [self._rendered[name] for name in sorted(plain.keys() - apart)]
            final |= self._compile(self.compiler, self._pasted(rest, optimize), len(rest))
            final |= self._compile_apart(apart, (*optimize, *debug))
        self.problems.raise_any()
        return [self._shader(name, plain[name], final[name]) for name in self._rendered]

    def _flags(self, rendered: Rendered, more: tuple[str, ...]) -> tuple[str, ...]:
        return (*self.compiler.target_flags(rendered.vulkan), "-Werror", *more)

    def _pasted(self, texts: Iterable[Rendered], flags: tuple[str, ...]) -> Iterator[Source]:
        for rendered in texts:
            target = rendered.target
            self._rendered[target.name] = rendered
            try:
                text = self._includes.resolve(rendered.text).text
            except IncludeError as error:
                self.problems.add(str(error), target.source.path, None, [target.name])
                continue
            if "__LINE__" in text:
                self._counting_lines.add(target.name)
            self._extensions[target.name] = set(_REQUIRED.findall(text))
            yield Source(target.name, text, self._flags(rendered, flags))

    def _compile_apart(self, names: list[str], flags: tuple[str, ...]) -> dict[str, Module]:
        if not names:
            return {}
        with tempfile.TemporaryDirectory(prefix="shaderloom-") as folder:
            for name, header in self.headers.items():
                Path(folder, name).write_bytes(header.text.encode())
            texts = (part for name, header in self.headers.items() for part in (name, header.text))
            tool = replace(self.compiler, identity=key_of(self.compiler.identity, *texts))
            shaders = [self._rendered[name] for name in names]
            sources = (Source(s.target.name, s.text, self._flags(s, flags)) for s in shaders)
            return self._compile(
                SearchingCompiler(**vars(tool), folder=folder), sources, len(names)
            )

    def _compile(
        self, compiler: Compiler, sources: Iterable[Source], expected: int
    ) -> dict[str, Module]:
        found = {}
        modules = ModuleCompiler(compiler, self.cache, self.options.jobs)
        with contextlib.closing(modules.compile(sources, expected)) as results:
            for done, (name, outcome) in enumerate(results, 1):
                if isinstance(outcome, Module):
                    found[name] = outcome
                else:
                    self._report(self._rendered[name], outcome, compiler is self.compiler)
                self.progress(done, expected)
        self.compiled += modules.compiled
        return found

    def _report(self, rendered: Rendered, rejection: Rejection, is_pasted: bool) -> None:
        target = rendered.target
        first = next(diagnostic for diagnostic in rejection.diagnostics if diagnostic.is_error)
        message, line = first.message, first.line
        if "failed to optimize" in message:
            self.notices.add("the optimizer failed, so this is not optimized.", target.source.path)
            return
        if extensions := rejection.missing_extensions:
            message = (
                f"the compiler {self.compiler} lacks {', '.join(extensions)}. Use a newer one."
            )
            line = next(d.line for d in rejection.diagnostics if extensions[0] in d.message)
        pasted = self._includes.resolve(rendered.text) if is_pasted else Resolved([])
        if line and (origin := pasted.origin(line)):
            file = self.headers[origin.file] if origin.file else rendered
            place = file.target.source.path, file.rendering.origin(origin.line)
            self.problems.add(message, *place, [target.name], file.excerpt(origin.line))
        else:
            self.problems.add(message, target.source.path, None, [target.name])

    def _shader(self, name: str, plain: Module, final: Module) -> Shader:
        rendered, digest = self._rendered[name], final.digest
        if self.options.debug:
            code = module_of(self.cache, digest)
            code = with_paths(code, self.options.out, rendered.target.file_name)
            digest = self.cache.put_module(code)
        # A plain module names the extensions that were in force.
        code = module_of(self.cache, plain.digest)
        extensions = {word for word in self._extensions[name] if f"{word}\0".encode() in code}
        return Shader(rendered, plain.reflection, digest, extensions)


def module_of(cache: Cache, digest: str) -> bytes:
    code = cache.get_module(digest)
    if code is None:
        raise BuildError(f"The cache in {cache.root} was emptied during the build. Build again.")
    return code
