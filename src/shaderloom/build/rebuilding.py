"""Builds one variant of the standard library again, with other template variables or more rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from shaderloom.build.cache import Cache, code_key, digest_of, key_of
from shaderloom.build.compiler import find_compiler
from shaderloom.build.dependencies import Dependencies
from shaderloom.build.publishing import intact_library, publish
from shaderloom.build.sources import Sources
from shaderloom.core.errors import ArgumentError
from shaderloom.registry import Kernel, Registry
from shaderloom.registry.manifest import Manifest, write_manifest
from shaderloom.variants.files import STANDARD_ROOT
from shaderloom.variants.project import parse_project


def rebuild_standard_variant(
    name: str, variables: Mapping[str, str], rows: Mapping[str, Any]
) -> Kernel:
    """The result is a library of its own in the cache, so only the first use compiles."""
    from shaderloom.build.modules import ModuleCompiler
    from shaderloom.build.native import NativeBuild

    sources, tool, cache = Sources(STANDARD_ROOT), find_compiler(None), Cache()
    key = key_of(code_key(), tool.identity, sources.key, name, repr((variables, rows)))
    target = cache.root / "libraries" / key[:32]
    with cache.lock(key):
        manifest = intact_library(target, cache.get("built", key))
        if manifest is None:
            project = parse_project(sources.root, sources.variant_files[sources.root])
            variants = [
                replace(each, parameters={**each.parameters, **variables})
                for each in project.variants
                if each.name == name
            ]
            if not variants:
                raise ArgumentError(f"{name} is not a standard kernel, and takes no {variables}.")
            build = NativeBuild(
                Dependencies(sources, project, rows), ModuleCompiler(tool, cache, 1)
            )
            content = write_manifest(build.records(variants, lambda done, total: None))
            publish(target, content, cache)
            cache.put("built", key, digest_of(content))
            manifest = Manifest(target, content)
    return Registry([manifest]).lookup(name)
