"""Finds a kernel's source lines when a check has failed, by compiling it again with them.

So a library needs no debug build for a report to name the template's line.
"""

from pathlib import Path
from typing import TYPE_CHECKING

from shaderloom import standard
from shaderloom.core.errors import Error

if TYPE_CHECKING:
    from shaderloom.registry import Kernel

ADVICE = (
    "For source lines, build with --debug; or keep the library inside its project, up to date, "
    "with its compiler on PATH. A ready .spv must have been compiled with -g."
)
_STANDARD_PREFIX = "shaderloom/"


def module_with_lines(kernel: "Kernel") -> bytes | None:
    from shaderloom.build.debugging import debug_module

    try:
        return debug_module(_project_of(kernel), kernel.name)
    except Error:
        return None


def path_of(kernel: "Kernel", file: str) -> Path:
    """Where the file is that a debug module names, if it is there."""
    is_standard = file.startswith(_STANDARD_PREFIX)
    path = (standard.ROOT.parent if is_standard else _project_of(kernel)) / file
    return path if path.is_file() else Path(file)


def _project_of(kernel: "Kernel") -> Path:
    if kernel.library and kernel.library.project:
        return Path(kernel.library.project)
    above = kernel.path.absolute().parents
    return above[2] if len(above) > 2 and (above[2] / "variants").is_dir() else standard.ROOT
