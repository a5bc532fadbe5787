"""One variant of a project, for a person to look into: its GLSL, or its module with lines."""

from os import PathLike
from pathlib import Path

from shaderloom.build.cache import Cache
from shaderloom.build.compiler import find_compiler
from shaderloom.build.dependencies import Dependencies
from shaderloom.build.modules import ModuleCompiler
from shaderloom.build.native import NativeBuild
from shaderloom.build.plain import PlainRenderer
from shaderloom.build.sources import Sources
from shaderloom.core.errors import ArgumentError, BuildError, did_you_mean
from shaderloom.variants import Variant
from shaderloom.variants.project import parse_project


def render_variant(folder: str | PathLike[str], name: str) -> str:
    """Return the GLSL that a build of the project would give the compiler for one variant."""
    from shaderloom.build.rendering import Renderer

    dependencies, variant = _find(folder, name)
    if variant.shader_file is None:
        return Renderer(dependencies).whole_text(variant)
    if variant.shader_file.is_spirv:
        raise ArgumentError(
            f"{name} is the ready module {variant.shader_file.file}, and has no GLSL. "
            f"`shaderloom show {name} --disassembly` prints its SPIR-V."
        )
    return PlainRenderer(dependencies).render(variant).text


def debug_module(project: Path, variant: str) -> bytes:
    """Return the SPIR-V that `build --debug` gives one variant, and write no library."""
    dependencies, found = _find(project, variant)
    modules = ModuleCompiler(find_compiler(), Cache(), 1)
    build = NativeBuild(dependencies, modules, debug=True)
    (record,) = build.records([found], lambda done, total: None)
    if record.digest is None:
        raise BuildError(f"{variant} was skipped: {record.skipped}")
    return modules.cache.require_module(record.digest)


def _find(folder: str | PathLike[str], name: str) -> tuple[Dependencies, Variant]:
    sources = Sources(Path(folder).expanduser().resolve())
    project = parse_project(sources.root, sources.variant_files[sources.root])
    variants = {variant.name: variant for variant in project.variants}
    if name not in variants:
        raise ArgumentError(
            f"{sources.root} has no variant '{name}'.{did_you_mean(name, variants)}"
        )
    return Dependencies(sources, project), variants[name]
