"""From a kernel project to a library: render, compile, reflect, cache and publish."""

from shaderloom.build.project import BuildResult, build_project

__all__ = ["BuildResult", "build_project"]
