"""The standard library: the one place where running may turn to building."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shaderloom.registry import Kernel

ROOT = Path(__file__).resolve().parent
"""Its kernel project."""

_MAX_REBUILT = 256
_rebuilt: dict[str, "Kernel"] = {}


def locate() -> Path:
    """Return the library that came in the wheel, or else one built into the cache."""
    prebuilt = ROOT / "prebuilt"
    if (prebuilt / "manifest.json").is_file():
        return prebuilt
    from shaderloom.build import build_project

    return build_project(ROOT, progress=True).out


def rebuilt(name: str, variables: Mapping[str, str], rows: Mapping[str, Any]) -> "Kernel":
    """A standard variant built again, with other template variables or with users' rows."""
    from shaderloom.build.rebuilding import rebuild_standard_variant

    if (key := repr((name, variables, rows))) not in _rebuilt:
        if len(_rebuilt) >= _MAX_REBUILT:
            _rebuilt.clear()
        _rebuilt[key] = rebuild_standard_variant(name, variables, rows)
    return _rebuilt[key]
