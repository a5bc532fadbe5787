"""The pytest plugin: one test for each variant of a kernel project.

pytest loads this module in every project on the machine. It imports the rest of shaderloom only
once it meets a variant file.
"""

from __future__ import annotations

import re
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from shaderloom.testing.session import Session

_SESSION = pytest.StashKey["Session"]()
_WORKER_OUTPUT = "shaderloom"
_OURS = re.compile(
    rb"""extends["']?\s*:\s*["']?standard\b|template["']?\s*:\s*\S+\.glsl"""
    rb"""|\b(?:glsl|spirv)["']?\s*:.*\.\w"""
)


def session_of(config: pytest.Config) -> Session:
    """Return what this process's variant tests share."""
    if _SESSION not in config.stash:
        from shaderloom.testing.session import Session

        session = Session(config.option.variant_seed, config.option.variant_device_kind)
        config.stash[_SESSION] = session
        config.add_cleanup(session.close)
    return config.stash[_SESSION]


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("shaderloom", "shaderloom's tests of kernel variants")
    group.addoption(
        "--variant",
        action="append",
        dest="variant_globs",
        metavar="GLOB",
        help="run only the variants whose name or family matches; may be repeated",
    )
    group.addoption(
        "--variant-seed", type=int, default=0, metavar="N", help="seed of the inputs (default: 0)"
    )
    group.addoption(
        "--variant-device-kind",
        choices=("discrete", "integrated", "virtual", "cpu", "other"),
        help="what launch blocks read as device.kind, to run a GPU's branches on a software driver",
    )
    group.addoption(
        "--variant-report",
        metavar="FILE",
        help="write which variants passed, failed or were skipped, for `shaderloom coverage`",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.option.variant_seed < 0:
        raise pytest.UsageError("--variant-seed cannot be negative.")
    if (path := _report_path(config)) and path.is_dir():
        raise pytest.UsageError(f"--variant-report needs a file, and {path} is a folder.")


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix.lower() not in (".yaml", ".yml"):
        return None
    for folder in file_path.parents:
        if folder.name == "variants" and _is_project(folder):
            from shaderloom.testing.nodes import VariantFile

            shared = session_of(parent.config)
            subject = shared.subject(folder.parent)
            return VariantFile.from_parent(parent, path=file_path, shared=shared, subject=subject)
    return None


def _is_project(variants: Path) -> bool:
    """Other projects have folders of this name too. Ours may use standard templates alone."""
    if (variants.parent / "shader_templates").is_dir():
        return True
    files = (each for each in variants.rglob("*") if each.suffix.lower() in (".yaml", ".yml"))
    return any(_OURS.search(each.read_bytes()) for each in files if each.is_file())


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    if not (globs := config.option.variant_globs):
        return
    from shaderloom.testing.nodes import VariantTest

    kept, dropped = [], []
    for item in items:
        names = (item.name, item.variant.family) if isinstance(item, VariantTest) else ()
        if any(fnmatchcase(name, glob) for name in names for glob in globs):
            kept.append(item)
        else:
            dropped.append(item)
    config.hook.pytest_deselected(items=dropped)
    items[:] = kept


def pytest_sessionfinish(session: pytest.Session) -> None:
    config = session.config
    if not (path := _report_path(config)):
        return
    shared = session_of(config)
    if hasattr(config, "workeroutput"):
        config.workeroutput[_WORKER_OUTPUT] = shared.results()
        return
    try:
        shared.write_report(path)
    except OSError as error:
        reason = f"The variant report {path} cannot be written ({error.strerror})."
        pytest.exit(reason, pytest.ExitCode.USAGE_ERROR)


def pytest_terminal_summary(terminalreporter: pytest.TerminalReporter) -> None:
    """pytest shows the sections of a failure by itself, and those of a pass with -rP."""
    shows_passes = terminalreporter.hasopt("P")
    for report in () if shows_passes else terminalreporter.stats.get("passed", ()):
        for _, text in report.get_sections("Captured debugPrintfEXT"):
            terminalreporter.write_sep("-", f"{report.head_line} printed")
            terminalreporter.write(text)


@pytest.hookimpl(optionalhook=True)
def pytest_testnodedown(node: Any) -> None:
    """Gather an xdist worker's outcomes. One that crashed has none."""
    if results := getattr(node, "workeroutput", {}).get(_WORKER_OUTPUT):
        session_of(node.config).merge(*results)


def _report_path(config: pytest.Config) -> Path | None:
    name: str | None = config.option.variant_report
    return config.invocation_params.dir / Path(name).expanduser() if name else None
