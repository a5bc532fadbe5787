"""`shaderloom bench`."""

import argparse
import os
import sys
from datetime import UTC, datetime
from pathlib import Path

from shaderloom.bench import method
from shaderloom.bench.builds import compare_builds
from shaderloom.bench.capture import CapturingDevice
from shaderloom.bench.chart import check_chart, draw_chart
from shaderloom.bench.results import Report, format_report, load_report
from shaderloom.bench.runner import Bench
from shaderloom.bench.session import Session
from shaderloom.bench.suites import DEFAULT_SUITES, SUITES, matches, select
from shaderloom.bench.table import Table, summary
from shaderloom.core.errors import ArgumentError
from shaderloom.core.files import saving


def add_arguments(parser: argparse.ArgumentParser) -> None:
    suites = " ".join(f"{name}: {about}." for name, about in SUITES.items())
    parser.epilog = f"The suites. {suites} The status is 1 if a benchmark is wrong or fails."
    parser.add_argument(
        "patterns",
        nargs="*",
        metavar="SUITE_OR_GLOB",
        help=f"such as core or '*/softmax/*' (default: {' '.join(DEFAULT_SUITES)})",
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the ratios, .svg or .png")
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--small", action="store_true", help="tiny sizes, against torch on the CPU")
    mode.add_argument("--list", action="store_true", help="name the benchmarks, and run none")
    mode.add_argument(
        "--from", dest="saved", type=Path, metavar="FILE", help="show saved results; measure none"
    )
    mode.add_argument(
        "--executorch",
        nargs=2,
        type=Path,
        metavar=("SOURCES", "GENERATOR"),
        help="time builds of a shader folder against ExecuTorch's gen_vulkan_spv.py",
    )
    parser.add_argument(
        "--build-flags", default="", metavar="FLAGS", help="for both sides of --executorch"
    )


def run(args: argparse.Namespace) -> int:
    if args.list:
        print(*(case.name for case in select(args.patterns, small=True)), sep="\n")
        return 0
    if args.chart:
        check_chart(args.chart)
    for path in filter(None, (args.json, args.chart)):
        # A pipe or a device needs no writable folder.
        place = path if path.exists() else path.parent
        if path.is_dir() or not path.parent.is_dir() or not os.access(place, os.W_OK):
            raise ArgumentError(f"{path} cannot be written: name a file in a writable folder.")

    if args.executorch:
        return _compare_builds(args)
    report = _show_saved(args) if args.saved else _measure(args)
    print(summary(report.results))
    if args.chart:
        _write(args.chart, draw_chart(report, args.chart))
    return int(any(result.status != "ok" for result in report.results))


def _compare_builds(args: argparse.Namespace) -> int:
    if args.patterns or args.chart:
        raise ArgumentError("--executorch takes no suite and draws no chart.")
    sources, generator = args.executorch
    comparison = compare_builds(sources, generator, args.build_flags.split(), print)
    if args.json:
        _write(args.json, comparison.to_json())
    return int(bool(comparison.different))


def _measure(args: argparse.Namespace) -> Report:
    cases = select(args.patterns, args.small)
    table = Table(case.name for case in cases)
    with CapturingDevice() as device:
        session = Session(device, args.small)
        date = datetime.now(UTC).isoformat(timespec="seconds")
        report = Report(date, args.small, session.describe(), method.describe(args.small))
        print(report.title, table.heading(), sep="\n", flush=True)
        if device.capabilities.kind == "cpu" and not args.small:
            print("These sizes are for a GPU, and may be too large. Try --small.", file=sys.stderr)
        bench = Bench(session)
        for case in cases:
            report.results.append(bench.run(case))
            # After each case, so that a run which is cut short keeps what it measured.
            if args.json:
                _write(args.json, format_report(report))
            print(*table.lines(report.results[-1]), sep="\n", flush=True)
    return report


def _show_saved(args: argparse.Namespace) -> Report:
    report = load_report(args.saved)
    for pattern in args.patterns:
        if not any(matches(result.name, pattern) for result in report.results):
            raise ArgumentError(f"No result in {args.saved} matches '{pattern}'.")
    patterns = args.patterns or ["*"]
    report.results = [
        result for result in report.results if any(matches(result.name, p) for p in patterns)
    ]
    table = Table(result.name for result in report.results)
    print(report.title, table.heading(), sep="\n")
    for result in report.results:
        print(*table.lines(result), sep="\n")
    if args.json:
        _write(args.json, format_report(report))
    return report


def _write(path: Path, content: bytes) -> None:
    with saving(path) as file:
        file.write(content)
