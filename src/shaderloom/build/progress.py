"""Showing how far a build has come."""

from contextlib import AbstractContextManager, nullcontext

from shaderloom.core.progress import Report, progress_bar

__all__ = ["Report", "reporter"]


def reporter(progress: bool | Report | None) -> AbstractContextManager[Report]:
    """Yield the caller's function; or for True, one that draws a bar if there is a terminal."""
    if callable(progress):
        return nullcontext(progress)
    return progress_bar("Compiling shaders") if progress else nullcontext(lambda done, total: None)
