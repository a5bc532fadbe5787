"""Python packages that hold kernels: their names, and where they are installed."""

import re
from importlib import util
from pathlib import Path
from typing import Any

HOOK_NAME = "shaderloom"
"""Of the build hook, in a package's pyproject.toml."""
PREBUILT = "prebuilt"
"""The folder of the library, in a package that came from a wheel."""
DISTRIBUTION_NAME = re.compile(r"[A-Za-z0-9]([A-Za-z0-9._-]*[A-Za-z0-9])?")


def import_name(distribution: str) -> str:
    return re.sub(r"[-_.]+", "_", distribution).lower()


def package_folders(name: str) -> list[Path]:
    """The folders of the package, or else of the distribution, of this name."""
    folders = [folder for package in _spellings(name) for folder in _search_locations(package)]
    return folders + (_recorded_folders(name) if DISTRIBUTION_NAME.fullmatch(name) else [])


def editable_project(name: str) -> Path | None:
    """The kernel project of a package that is imported from its sources."""
    for package in _spellings(name):
        for folder in _search_locations(package):
            # The package is in the root or in src/.
            for root in folder.parents[package.count(".") :][:2]:
                options = _hook_options(root / "pyproject.toml")
                if options.get("package") == package and not (folder / PREBUILT).exists():
                    return root / str(options.get("project", "."))
    return None


def _spellings(name: str) -> list[str]:
    is_distribution = bool(DISTRIBUTION_NAME.fullmatch(name))
    return list(dict.fromkeys([name, *[import_name(name)] * is_distribution]))


def _search_locations(package: str) -> list[Path]:
    if not all(map(str.isidentifier, package.split("."))):
        return []
    try:
        spec = util.find_spec(package)
    except (ModuleNotFoundError, ValueError):
        return []
    return [Path(each) for each in (spec and spec.submodule_search_locations) or ()]


def _hook_options(pyproject: Path) -> dict[str, Any]:
    import tomllib

    try:
        build = tomllib.loads(pyproject.read_text(encoding="utf-8-sig"))["tool"]["hatch"]["build"]
        own = build.get("targets", {}).get("wheel", {}).get("hooks", {})
        return dict((build.get("hooks", {}) | own)[HOOK_NAME])
    except (OSError, ValueError, LookupError):
        return {}


def _recorded_folders(distribution: str) -> list[Path]:
    """For a distribution whose package has another name."""
    from importlib import metadata

    try:
        files = metadata.files(distribution) or ()
    except metadata.PackageNotFoundError:
        return []
    found = (file for file in files if file.match(f"{PREBUILT}/manifest.json"))
    return [Path(str(file.locate())).parents[1] for file in found]
