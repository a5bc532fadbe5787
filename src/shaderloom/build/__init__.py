"""From a kernel project to a library: render, compile, reflect, cache and publish."""

from shaderloom.build.project import BuildResult, build_project, render_variant
from shaderloom.build.pruning import prune_cache

__all__ = ["BuildResult", "build_project", "prune_cache", "render_variant"]
