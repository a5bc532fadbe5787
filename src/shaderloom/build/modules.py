"""From GLSL to reflected modules, through the cache. Every front end shares this."""

import re
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass

from shaderloom.build.batches import BatchRunner, Result, default_jobs
from shaderloom.build.cache import Cache, code_key, key_of
from shaderloom.build.compiler import Compiler, Diagnostic
from shaderloom.build.reflection import Reflection, reflect
from shaderloom.build.source_maps import SourceMap, with_source_lines
from shaderloom.core.errors import BuildError, Error


@dataclass(frozen=True)
class Source:
    """A compute shader with its includes resolved, so that `text` and `flags` are all of it."""

    name: str
    text: str
    flags: tuple[str, ...]
    source_map: SourceMap | None = None
    """Where the debug lines should point, if `flags` ask for them."""


@dataclass(frozen=True)
class Module:
    key: str
    """What `ModuleCompiler.cached` finds it by."""
    digest: str
    reflection: Reflection


@dataclass(frozen=True)
class Rejection:
    """Why a source gave no module. Lines count in the source's text."""

    diagnostics: list[Diagnostic]

    @property
    def missing_extensions(self) -> list[str]:
        messages = "\n".join(diagnostic.message for diagnostic in self.diagnostics)
        return re.findall(r"extension not supported: (\w+)", messages)


class ModuleCompiler:
    def __init__(self, compiler: Compiler, cache: Cache, jobs: int | None = None) -> None:
        self.compiler = compiler
        self.cache = cache
        self.compiled = 0
        """How many sources have gone to the compiler."""
        self._jobs = jobs or default_jobs()

    def cached(self, key: str) -> Module | None:
        entry = self.cache.get("reflected", key_of(code_key(), key))
        if entry is None or self.cache.get_module(entry[0]) is None:
            return None
        return Module(key, entry[0], Reflection.decode(entry[1]))

    def compile(
        self, sources: Iterable[Source], expected: int
    ) -> Generator[tuple[str, Module | Rejection], None, None]:
        """Yield each source's name and outcome, in any order.

        `sources` is drawn from while the compiler runs. `expected`, about how many there are,
        sizes the batches. Close the iterator to stop early.
        """
        outcomes: dict[str, Module | Rejection] = {}
        pending: dict[str, tuple[Source, list[str]]] = {}

        def finish(results: Iterator[Result]) -> Iterator[tuple[str, Module | Rejection]]:
            for key, result in results:
                source, names = pending.pop(key)
                if isinstance(result, bytes):
                    outcomes[key] = self._finish(key, result, source)
                else:
                    outcomes[key] = Rejection(result)
                yield from ((name, outcomes[key]) for name in names)

        try:
            with BatchRunner(self.compiler, self._jobs, expected) as runner:
                for source in sources:
                    key = key_of(self.compiler.identity, source.text, *source.flags)
                    if source.source_map:
                        key = key_of(code_key(), key, repr(source.source_map))
                    if key in pending:
                        pending[key][1].append(source.name)
                    elif outcome := outcomes.get(key) or self._recall(key, source.text):
                        outcomes[key] = outcome
                        yield source.name, outcome
                    else:
                        pending[key] = source, [source.name]
                        runner.add(key, source.text, source.flags)
                        self.compiled += 1
                    yield from finish(runner.poll())
                yield from finish(runner.drain())
        except OSError as error:
            raise BuildError(f"The compiler could not be given its work: {error}") from None

    def _recall(self, key: str, text: str) -> Module | Rejection | None:
        """Find a module in the cache, even one that another release reflected."""
        if module := self.cached(key):
            return module
        digest = self.cache.get("compiled", key)
        code = digest and self.cache.get_module(digest)
        return self._admit(key, code, text) if code else None

    def adopt(self, code: bytes, text: str = "") -> Module | Rejection:
        """Take a module that was edited, or that no compiler here made."""
        key = key_of(code, text)
        return self.cached(key) or self._admit(key, code, text)

    def _finish(self, key: str, code: bytes, source: Source) -> Module | Rejection:
        if source.source_map:
            try:
                code = with_source_lines(code, source.text, source.source_map)
            except ValueError as error:
                return Rejection([Diagnostic(f"the compiler's output is of no use: {error}.")])
        return self._admit(key, code, source.text)

    def _admit(self, key: str, code: bytes, text: str) -> Module | Rejection:
        try:
            reflection = reflect(code, text)
        except Error as error:
            return Rejection([Diagnostic(str(error))])
        digest = self.cache.put_module(code)
        self.cache.put("compiled", key, digest)
        self.cache.put("reflected", key_of(code_key(), key), [digest, reflection.encode()])
        return Module(key, digest, reflection)
