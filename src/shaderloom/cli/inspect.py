"""`shaderloom inspect`."""

import argparse
import contextlib
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from shaderloom import simulation
from shaderloom.cli._text import print_heading, print_table
from shaderloom.cli.list import open_library
from shaderloom.core.errors import ArgumentError
from shaderloom.core.tables import aligned
from shaderloom.registry import Registry
from shaderloom.registry.manifest import MANIFEST_NAME

if TYPE_CHECKING:
    from shaderloom.inspection.results import Report
    from shaderloom.inspection.subjects import AllVariants
    from shaderloom.inspection.survey import Progress, Target

_SECONDS, _EMULATED_SECONDS = 60, 600
_WIDEST_COLUMN = 48


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "The status is 1 if a driver fails, crashes or hangs on some pipeline."
    add = parser.add_argument
    add(
        "library",
        metavar="DIR",
        nargs="?",
        help="a project, a built library, or an installed package (default: the variants of the "
        "standard library that operators take)",
    )
    add(
        "--variant",
        metavar="GLOB",
        action="append",
        default=[],
        help="only the variants whose name or family matches; may be repeated",
    )
    add(
        "--call",
        metavar="GLOB",
        action="append",
        default=[],
        help="only the calls that contain a match, such as 'float16 linear'; may be repeated",
    )
    add(
        "--gpu",
        metavar="NAME",
        action="append",
        default=[],
        help="compile for a simulated GPU, and not for the current device; may be repeated. "
        f"One of {', '.join(simulation.GPUS)}",
    )
    add("--fail-on-spill", action="store_true", help="fail on spills and on scratch memory")
    add(
        "--timeout",
        metavar="SECONDS",
        type=float,
        help=f"the limit for one pipeline (default: {_SECONDS}, or {_EMULATED_SECONDS} under qemu)",
    )
    add("--json", action="store_true", help="print everything, with the drivers' own statistics")


def run(args: argparse.Namespace) -> int:
    # Imported late, so that help needs nothing installed.
    from shaderloom.inspection import reports as reporting
    from shaderloom.inspection.survey import survey

    if args.timeout is not None and not 0 < args.timeout < 1e6:
        raise ArgumentError(
            f"--timeout takes seconds, above 0 and under a million, not {args.timeout:g}."
        )
    gpus: list[simulation.Gpu | None] = [
        simulation.find_gpu(name) for name in dict.fromkeys(args.gpu)
    ]
    subject = _subject(args)
    targets = [_target(gpu, subject.folder, args.timeout) for gpu in gpus or [None]]
    with _progress() as progress:
        survey(targets, subject.plan, progress)

    reports = [each.report for each in targets]
    if not any(each.problem for each in reports):
        subject.require_reached([result for each in reports for result in each.results])
    if args.json:
        print(json.dumps(reporting.document(reports), indent=1))
    elif any(each.results for each in reports):
        _show(reports)
    sys.stdout.flush()
    failures = list(reporting.failures(reports, args.fail_on_spill))
    for each in failures:
        print(f"error: {each}", file=sys.stderr)
    return int(bool(failures))


def _subject(args: argparse.Namespace) -> "AllVariants":
    from shaderloom.inspection.subjects import AllVariants, DefaultVariants

    if args.library is None:
        return DefaultVariants(Registry.standard(), args.variant, args.call)
    path = Path(args.library).expanduser()
    if (path / "variants").is_dir() and not (path / MANIFEST_NAME).exists():
        return AllVariants.of_project(path.resolve(), args.variant, args.call)
    return AllVariants(open_library(args.library), args.variant, args.call)


def _target(gpu: simulation.Gpu | None, library: Path, timeout: float | None) -> "Target":
    from shaderloom.inspection import driver
    from shaderloom.inspection.results import Report
    from shaderloom.inspection.survey import Target

    report = Report(gpu.name, gpu.emulated) if gpu else Report(None)
    limit = timeout or (_EMULATED_SECONDS if report.emulated else _SECONDS)
    return Target(report, driver.Driver(driver.worker_command(report.gpu), library, limit))


@contextlib.contextmanager
def _progress() -> Iterator["Progress"]:
    """A bar for each device, if there is a terminal."""
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TaskID, TimeElapsedColumn

    columns = ("{task.description}", BarColumn(), MofNCompleteColumn(), TimeElapsedColumn())
    console, hidden = Console(stderr=True), not sys.stderr.isatty()
    tasks: dict[str, TaskID] = {}

    def show(title: str, done: int, total: int) -> None:
        if title not in tasks:
            tasks[title] = bars.add_task(title, total=total)
        bars.update(tasks[title], completed=done)

    with Progress(*columns, console=console, transient=True, disable=hidden) as bars:
        yield show


def _show(reports: Sequence["Report"]) -> None:
    from shaderloom.inspection import reports as reporting

    print_heading(reports[0].title if len(reports) == 1 else "Registers/spills/compile time")
    print(*aligned(reporting.table(reports), "  ", _WIDEST_COLUMN), "", sep="\n")
    if unsupported := reporting.unsupported(reports):
        print_heading("Unsupported")
        print(*(f"  {line}" for line in unsupported), "", sep="\n")
    print_table("Summary", reporting.summary(reports))
    if len(reports) > 1:
        print(
            "! marks spills, or bytes (B) of scratch. - is a variant that the call does not take."
        )
    print("? is not reported by the driver. Scratch and shared memory are in bytes.")
    print("Nothing was run: spills are not timings, and each driver counts in its own units.")
    if any("llvmpipe" in each.driver for each in reports):
        print("lavapipe leaves machine code to the first dispatch, which these times leave out.")
    if any(each.emulated for each in reports):
        print("Compile times under qemu are not those of the real machine.")
