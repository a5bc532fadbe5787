"""Building a kernel project."""

import fnmatch
import re
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, Literal, NamedTuple

from shaderloom.build import validation
from shaderloom.build.cache import Cache, code_key, digest_of, key_of
from shaderloom.build.compiler import Compiler, find_compiler
from shaderloom.build.dependencies import Dependencies
from shaderloom.build.embedding.c_source import emit_c
from shaderloom.build.embedding.depfile import write_depfile
from shaderloom.build.progress import Report, reporter
from shaderloom.build.publishing import holds, intact_library, publish
from shaderloom.build.shipping import WINNERS_FILE, current_winners, read_shipped
from shaderloom.build.sources import Sources
from shaderloom.build.targets import for_targets
from shaderloom.core.capabilities import Capabilities
from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.core.profiles import Profile, devices_of, format_profiles, profile_path
from shaderloom.registry import Registry
from shaderloom.registry.manifest import MANIFEST_NAME, Manifest, Record, write_manifest
from shaderloom.registry.winners import Winners
from shaderloom.variants import Variant
from shaderloom.variants.files import STANDARD_ROOT
from shaderloom.variants.project import parse_project, require_project

DEFAULT_PREFIX = "kernels"


class FamilySize(NamedTuple):
    variants: int
    modules: int
    nbytes: int


@dataclass(frozen=True)
class BuildResult:
    """A built library. It can stand for its folder: `Registry.load(build_project(...))`."""

    out: Path
    registry: Registry
    modules: int
    """How many distinct SPIR-V modules the library has."""
    compiled: int
    """How many sources went to the compiler. The cache had the rest."""
    sizes: Mapping[str, FamilySize]
    """By family. A module that two families share counts in both."""
    notices: Sequence[str] = ()
    """About shipped winners that no longer hold."""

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
    target: Profile | Sequence[Profile] = (),
    compiler: str | PathLike[str] | None = None,
    progress: bool | Report | None = None,
    validate: bool = False,
    debug: bool = False,
    emit: Literal["c"] | None = None,
    prefix: str = DEFAULT_PREFIX,
    depfile: str | PathLike[str] | None = None,
) -> BuildResult:
    """Build the project in `folder` into `out`, by default `folder/build`.

    `only` keeps the variants whose name or family matches a glob, and `target` those that one of
    its devices can run. `progress` is True for a bar on a terminal, or a function that takes the
    modules done and their total. `validate` checks every module with spirv-val first. `debug`
    keeps source lines in the modules. `emit="c"` also writes `prefix.h` and `prefix.c`. The
    standard library goes by default into the cache, in a folder named after all that it depends on.
    """
    _check_options(jobs, emit, prefix)
    started_ns = time.time_ns()
    globs = [only] if isinstance(only, str) else list(only or ())
    targets = [target] if isinstance(target, Profile) else list(target)
    devices = [device for each in targets for device in devices_of(each)]
    sources = Sources(Path(folder).expanduser().resolve())
    require_project(sources.root, sources.variant_files[sources.root])
    tool, cache = find_compiler(compiler), Cache()
    options = repr((globs, format_profiles(devices), emit and prefix, debug))
    key = key_of(code_key(), tool.identity, sources.key, options)
    if out is not None:
        place = Path(out).expanduser().absolute()
    elif sources.root == STANDARD_ROOT:
        place = cache.root / "libraries" / key[:32]
    else:
        place = sources.root / "build"

    def up_to_date() -> tuple[Manifest, dict[str, Any]] | None:
        built: Any = None if validate else cache.get("built", key)
        is_current = built and sources.named.recall(built["named"])
        manifest = is_current and intact_library(place, built["manifest"])
        return (manifest, built) if manifest and holds(place, built["emitted"]) else None

    compiled = 0
    if (found := up_to_date()) is None:
        with cache.lock(key):
            if (found := up_to_date()) is None:
                with reporter(progress) as report:
                    fresh = _build(sources, globs, tool, cache, jobs, report, debug)
                records, compiled, winners, notices = fresh
                content = write_manifest(*for_targets(records, winners, devices, cache))
                manifest = Manifest(place, content)
                if validate:
                    validation.validate(manifest, cache, jobs)
                emitted = emit_c(manifest, prefix, cache.require_module) if emit else {}
                publish(place, content, cache, emitted)
                found = manifest, _summary(manifest, content, emitted, cache)
                found[1].update(named=sources.named.digests, notices=notices)
                cache.put("built", key, found[1])
    manifest, summary = found
    manifest.project = sources.root
    if depfile is not None:
        product = place / (f"{prefix}.c" if emit else MANIFEST_NAME)
        profiles = [profile_path(each) for each in targets if not isinstance(each, Capabilities)]
        write_depfile(Path(depfile), product, sources, [tool.path, *profiles], started_ns)
    sizes = {family: FamilySize(*size) for family, size in summary["sizes"].items()}
    registry, modules = Registry([manifest]), len(manifest.digests)
    return BuildResult(place, registry, modules, compiled, sizes, summary["notices"])


def _summary(
    manifest: Manifest, content: bytes, emitted: Mapping[str, bytes], cache: Cache
) -> dict[str, Any]:
    """What a later build needs, to find that it has nothing to do and still report."""
    sizes = {}
    for family, variants in Counter(manifest.names.values()).items():
        digests = manifest.modules(family)
        sizes[family] = variants, len(digests), sum(len(cache.require_module(d)) for d in digests)
    digests_of_files = {name: digest_of(text) for name, text in emitted.items()}
    return {"manifest": digest_of(content), "emitted": digests_of_files, "sizes": sizes}


def _check_options(jobs: int | None, emit: str | None, prefix: str) -> None:
    if jobs is not None and jobs < 1:
        raise ArgumentError(f"jobs must be at least 1, not {jobs}.")
    if emit not in (None, "c"):
        raise ArgumentError(f"emit must be 'c' or None, not {emit!r}.")
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]{0,63}", prefix):
        raise ArgumentError(
            f"'{prefix}' cannot be the prefix of C names: use up to 64 letters, digits and "
            "underscores, and start with a letter."
        )


class _Built(NamedTuple):
    records: list[Record]
    compiled: int
    winners: Winners
    notices: list[str]


def _build(
    sources: Sources,
    globs: list[str],
    compiler: Compiler,
    cache: Cache,
    jobs: int | None,
    report: Report,
    debug: bool,
) -> _Built:
    # Imported late, to keep a build with nothing to do quick.
    from shaderloom.build.modules import ModuleCompiler
    from shaderloom.build.native import NativeBuild

    project = parse_project(sources.root, sources.variant_files[sources.root])
    modules = ModuleCompiler(compiler, cache, jobs)
    dependencies, variants = Dependencies(sources, project), _selected(project.variants, globs)
    records = released = NativeBuild(dependencies, modules, debug=debug).records(variants, report)
    # Read as a named file, so that the cache and the depfile follow it.
    sources.named.read(WINNERS_FILE)
    shipped = read_shipped(sources.root)
    if debug:
        names = {name for each in shipped for name in each.ranking.names}
        ranked = [variant for variant in variants if variant.name in names]
        released = NativeBuild(dependencies, modules).records(ranked, lambda done, total: None)
    declared = dict.fromkeys(variant.name for variant in project.variants)
    return _Built(records, modules.compiled, *current_winners(shipped, records, released, declared))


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
