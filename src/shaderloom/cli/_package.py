"""What `shaderloom new --package` adds to the starter project."""

import json
import keyword
import sys
from importlib import metadata
from pathlib import Path
from string import Template
from urllib.parse import urlsplit
from urllib.request import url2pathname

from shaderloom.core.errors import ArgumentError
from shaderloom.core.packages import DISTRIBUTION_NAME, import_name

_TEMPLATES = Path(__file__).parent.parent / "starter" / "package"
# What shaderloom imports. A package of such a name would hide it, or be hidden.
_TAKEN = {
    *("cffi", "filelock", "hatchling", "jinja2", "markupsafe", "ml_dtypes", "numpy"),
    *("platformdirs", "pytest", "pyyaml", "rich", "shaderloom", "torch", "vulkan", "xxhash"),
    *("yaml", "test", *sys.stdlib_module_names),
}


def package_files(name: str, readme: bytes) -> dict[str, bytes]:
    """`name` is the distribution's. Once it is checked, it needs no quoting."""
    package = _checked_package(name)
    requirement, source = _shaderloom_requirements()
    values = {"name": name, "package": package, "requirement": requirement}
    values["build_requirement"] = json.dumps(source, ensure_ascii=False)

    def filled(template: str) -> bytes:
        text = (_TEMPLATES / f"{template}.in").read_text(encoding="utf-8")
        return Template(text).substitute(values).encode()

    return {
        "README.md": readme + filled("README.md"),
        "pyproject.toml": filled("pyproject.toml"),
        f"src/{package}/__init__.py": filled("__init__.py"),
    }


def _checked_package(name: str) -> str:
    package = import_name(name)
    if not (DISTRIBUTION_NAME.fullmatch(name) and package.isidentifier()):
        problem = (
            "use ASCII letters, digits, - and _, start with a letter, and end with one or a digit"
        )
    elif keyword.iskeyword(package):
        problem = f"{package} is a keyword of Python. Try {name}-kernels"
    elif package in _TAKEN:
        problem = f"Python or shaderloom has a module {package} already. Try {name}-kernels"
    else:
        return package
    raise ArgumentError(f"{name!r} cannot be the name of a package: {problem}.")


def _shaderloom_requirements() -> tuple[str, str]:
    """This release by its version; and by where pip took it from, if that is known."""
    try:
        own = metadata.distribution("shaderloom")
    except metadata.PackageNotFoundError:
        return "shaderloom", "shaderloom"
    versioned = f"shaderloom>={own.version}"
    origin = json.loads(own.read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    place = urlsplit(url)
    if not url or (place.scheme == "file" and not Path(url2pathname(place.path)).exists()):
        return versioned, versioned
    if vcs := origin.get("vcs_info"):
        url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    if folder := origin.get("subdirectory"):
        url += f"#subdirectory={folder}"
    return versioned, f"shaderloom @ {url}"
