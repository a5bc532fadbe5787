"""Building a kernel project."""

import fnmatch
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from shaderloom.build import validation
from shaderloom.build.cache import Cache, code_key, digest_of, key_of
from shaderloom.build.compiler import Compiler, find_compiler
from shaderloom.build.dependencies import Dependencies
from shaderloom.build.progress import Report, reporter
from shaderloom.build.publishing import intact_library, publish
from shaderloom.build.sources import STANDARD_ROOT, Sources
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.registry import Registry
from shaderloom.registry.manifest import Manifest, write_manifest
from shaderloom.variants import Variant
from shaderloom.variants.project import parse_project, require_project


@dataclass(frozen=True)
class BuildResult:
    """A built library. It can stand for its folder: `Registry.load(build_project(...))`."""

    out: Path
    registry: Registry
    modules: int
    """How many distinct SPIR-V modules the library has."""
    compiled: int
    """How many sources went to the compiler. The cache had the rest."""

    @property
    def variants(self) -> int:
        return len(self.registry)

    @property
    def skipped(self) -> Mapping[str, str]:
        return self.registry.skipped

    def __fspath__(self) -> str:
        return str(self.out)


def build_project(
    folder: str | PathLike[str],
    out: str | PathLike[str] | None = None,
    *,
    jobs: int | None = None,
    only: str | Sequence[str] | None = None,
    compiler: str | PathLike[str] | None = None,
    progress: bool | Report | None = None,
    validate: bool = False,
) -> BuildResult:
    """Build the project in `folder` into `out`, by default `folder/build`.

    `only` keeps the variants whose name or family matches a glob. `progress` is True for a bar
    on a terminal, or a function that takes the modules done and their total. `validate` checks
    every module with spirv-val first. The standard library goes by default into the cache, in
    a folder named after all that it depends on.
    """
    if jobs is not None and jobs < 1:
        raise ArgumentError(f"jobs must be at least 1, not {jobs}.")
    globs = [only] if isinstance(only, str) else list(only or ())
    sources = Sources(Path(folder).expanduser().resolve())
    require_project(sources.root, sources.variant_files[sources.root])
    tool, cache = find_compiler(compiler), Cache()
    key = key_of(code_key(), tool.identity, sources.key, *globs)
    if out is not None:
        target = Path(out).expanduser().absolute()
    elif sources.root == STANDARD_ROOT:
        target = cache.root / "libraries" / key[:32]
    else:
        target = sources.root / "build"

    def up_to_date() -> Manifest | None:
        return None if validate else intact_library(target, cache.get("built", key))

    compiled = 0
    manifest = up_to_date()
    if manifest is None:
        with cache.lock(key):
            manifest = up_to_date()
            if manifest is None:
                with reporter(progress) as report:
                    content, compiled = _build(sources, globs, tool, cache, jobs, report)
                manifest = Manifest(target, content)
                if validate:
                    validation.validate(manifest, cache, jobs)
                publish(target, content, cache)
                cache.put("built", key, digest_of(content))
    return BuildResult(target, Registry([manifest]), len(manifest.digests), compiled)


def render_variant(folder: str | PathLike[str], name: str) -> str:
    """Return the GLSL that a build of the project would give the compiler for one variant."""
    from shaderloom.build.rendering import Renderer

    sources = Sources(Path(folder).expanduser().resolve())
    project = parse_project(sources.root, sources.variant_files[sources.root])
    variants = {variant.name: variant for variant in project.variants}
    if name not in variants:
        raise ArgumentError(
            f"{sources.root} has no variant '{name}'.{did_you_mean(name, variants)}"
        )
    return Renderer(Dependencies(sources, project)).render(variants[name]).text


def _build(
    sources: Sources,
    globs: list[str],
    compiler: Compiler,
    cache: Cache,
    jobs: int | None,
    report: Report,
) -> tuple[bytes, int]:
    # Imported late, to keep a build with nothing to do quick.
    from shaderloom.build.modules import ModuleCompiler
    from shaderloom.build.native import NativeBuild

    project = parse_project(sources.root, sources.variant_files[sources.root])
    modules = ModuleCompiler(compiler, cache, jobs)
    build = NativeBuild(Dependencies(sources, project), modules)
    records = build.records(_selected(project.variants, globs), report)
    return write_manifest(records), modules.compiled


def _selected(variants: Sequence[Variant], globs: list[str]) -> Sequence[Variant]:
    if not globs:
        return variants
    names = {name: None for variant in variants for name in (variant.family, variant.name)}
    chosen: set[str] = set()
    for glob in globs:
        if not (matches := [name for name in names if fnmatch.fnmatchcase(name, glob)]):
            raise ArgumentError(
                f"No family or variant matches '{glob}'.{did_you_mean(glob, names)}"
            )
        chosen.update(matches)
    return [variant for variant in variants if variant.name in chosen or variant.family in chosen]
