"""From a kernel project to a library: render, compile, reflect, cache and publish."""

from typing import TYPE_CHECKING

from shaderloom.core.lazy import lazy_names

if TYPE_CHECKING:
    from shaderloom.build.debugging import render_variant
    from shaderloom.build.project import BuildResult, build_project
    from shaderloom.build.pruning import prune_cache

__getattr__ = lazy_names(
    __name__,
    BuildResult="project",
    build_project="project",
    render_variant="debugging",
    prune_cache="pruning",
)

__all__ = ["BuildResult", "build_project", "prune_cache", "render_variant"]
