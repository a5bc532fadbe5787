"""`shaderloom coverage`."""

import argparse
import re
import textwrap
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from shaderloom.core.errors import ArgumentError
from shaderloom.testing.report import OUTCOMES, Report, read_report

_NAMES_SHOWN = 20
_STYLES = {"passed": "green", "failed": "bold red", "skipped": "yellow", "not run": "dim"}
_PRECEDENCE = ("not run", "skipped", "passed", "failed")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "reports", metavar="FILE", nargs="+", type=Path, help="written by `test --variant-report`"
    )
    parser.add_argument(
        "--excuse",
        metavar="FEATURE",
        action="append",
        default=[],
        help="list, but do not fail on, variants that were skipped for want of this feature",
    )


def run(args: argparse.Namespace) -> int:
    reports = [read_report(path) for path in args.reports]
    entries = {name: entry for report in reports for name, entry in report.variants.items()}
    if not entries:
        raise ArgumentError("The reports list no variants.")
    devices = _outcomes_by_device(reports)
    families: dict[str, list[str]] = {}
    for name, entry in entries.items():
        families.setdefault(entry["family"], []).append(name)
    seen = {name: {outcomes.get(name) for outcomes in devices.values()} for name in entries}
    unrun = {name for name in entries if not seen[name] & {"passed", "failed"}}
    failed = {name for name in entries if "failed" in seen[name]}

    table = Table(box=box.SIMPLE_HEAD)
    for title in ("family", "variants", *devices, "ran nowhere"):
        table.add_column(Text(title), overflow="fold")
    for family, names in (*sorted(families.items()), ("total", list(entries))):
        cells = [_tally(of.get(name, "not run") for name in names) for of in devices.values()]
        missing = len(unrun.intersection(names))
        nowhere = Text(str(missing), "bold red" if missing else "")
        table.add_row(Text(family), str(len(names)), *cells, nowhere)
    Console().print(table)

    reasons = {n: e["reason"] for r in reports for n, e in r.variants.items() if "reason" in e}
    excused = {n for n in unrun if set(args.excuse) & set(re.findall(r"\w+", reasons.get(n, "")))}
    _list_one_sided(reports)
    _list(excused, "ran on no device, and are excused", reasons)
    _list(unrun - excused, "ran on no device", reasons)
    _list(failed, "failed", {})
    if unrun - excused or failed:
        return 1
    counted = f"{len(entries) - len(excused):,}{' other' * bool(excused)}"
    print(f"Each of the {counted} variants passed on at least one device.")
    return 0


def _outcomes_by_device(reports: list[Report]) -> dict[str, dict[str, str]]:
    """Several reports may come from one device, when a suite is run in parts."""
    devices: dict[str, dict[str, str]] = {}
    for report in reports:
        outcomes = devices.setdefault(report.device, {})
        for name, entry in report.variants.items():
            known = outcomes.get(name, "not run")
            outcomes[name] = max(known, entry["outcome"], key=_PRECEDENCE.index)
    return devices


def _list_one_sided(reports: list[Report]) -> None:
    """The branch that the other value takes was compiled, and never ran."""
    seen: dict[tuple[str, str], set[bool]] = {}
    for entry in (entry for report in reports for entry in report.variants.values()):
        for name, values in entry.get("booleans", {}).items():
            seen.setdefault((entry["family"], name), set()).update(values)
    one_sided: dict[tuple[str, bool], list[str]] = {}
    for (family, name), values in sorted(seen.items()):
        if len(values) == 1:
            one_sided.setdefault((family, True in values), []).append(name)
    if one_sided:
        print("Boolean constants that were seen with one value only:")
    for (family, value), names in one_sided.items():
        line = f"{family}, always {str(value).lower()}: {', '.join(names)}"
        print(textwrap.fill(line, 100, initial_indent="  ", subsequent_indent="    "))


def _tally(outcomes: Iterable[str]) -> Text:
    counts = Counter(outcomes)
    return Text(", ").join(Text(f"{counts[o]} {o}", _STYLES[o]) for o in OUTCOMES if counts[o])


def _list(names: set[str], what: str, reasons: dict[str, str]) -> None:
    if names:
        print(f"{len(names):,} variant{'s' * (len(names) != 1)} {what}:")
    for name in sorted(names)[:_NAMES_SHOWN]:
        print(f"  {name}: {reasons[name]}" if reasons.get(name) else f"  {name}")
    if len(names) > _NAMES_SHOWN:
        print(f"  and {len(names) - _NAMES_SHOWN:,} more")
