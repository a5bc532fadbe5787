"""Where the standard library is."""

from pathlib import Path

ROOT = Path(__file__).resolve().parent
"""Its kernel project."""


def locate() -> Path:
    """Return the library that came in the wheel, or else one built into the cache."""
    prebuilt = ROOT / "prebuilt"
    if (prebuilt / "manifest.json").is_file():
        return prebuilt
    from shaderloom.build import build_project

    return build_project(ROOT, progress=True).out
