"""Reports as tables and as JSON, and what in them fails the command."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from shaderloom.inspection.results import Report, Result
from shaderloom.inspection.statistics import Figures

FORMAT, VERSION = "shaderloom inspection", 1
UNKNOWN, NOT_TAKEN = "?", "-"

Table = list[list[str]]


def table(reports: Sequence[Report]) -> Table:
    """One device gets a column for each figure, and several get one each."""
    if len(reports) == 1:
        header = ["registers", "spills", "scratch", "shared", "instructions", "compile"]
        rows = [
            [*_figures(each), each.variant, each.call]
            for each in reports[0].results
            if not each.repeats
        ]
    else:
        header, rows = [each.title for each in reports], list(_compared(reports))
    # Names come last, since they may be longer than a terminal is wide.
    return [[*header, "variant", "call"], *sorted(rows, key=lambda row: row[-2])]


def summary(reports: Sequence[Report]) -> Table:
    rows = [["GPU", "pipelines", "spilling", "slowest", "device", "driver"]]
    for report in reports:
        compiled = [x for x in report.results if x.status == "compiled" and not x.repeats]
        spilled = [each.figures.spilled for each in compiled]
        slowest = max((each.seconds or 0 for each in compiled), default=None)
        rows.append(
            [
                report.gpu or "current",
                str(len(compiled)),
                UNKNOWN if None in spilled or report.problem else str(spilled.count(True)),
                _seconds(slowest) + " (qemu)" * report.emulated,
                report.device or UNKNOWN,
                report.driver or UNKNOWN,
            ]
        )
    return rows


def unsupported(reports: Sequence[Report]) -> list[str]:
    return [
        f"{_place(report, each)}: {each.reason}"
        for report in reports
        for each in report.results
        if each.status == "unsupported" and not each.repeats
    ]


def failures(reports: Sequence[Report], fail_on_spill: bool) -> Iterator[str]:
    for report in reports:
        if report.problem:
            yield f"{report.gpu or 'The device'} did not open. {report.problem}"
        results = [each for each in report.results if not each.repeats]
        yield from (f"{_place(report, each)}: {each.reason}" for each in results if each.failed)
        if not fail_on_spill:
            continue
        compiled = [each for each in results if each.status == "compiled"]
        for each in compiled:
            if each.figures.spilled:
                yield f"{_place(report, each)}: {_spilling(each)}."
        if any(each.figures.spilled is None for each in compiled):
            yield (
                f"{report.driver} reports neither spills nor scratch memory, so --fail-on-spill "
                f"cannot be checked on {report.title}."
            )


def document(reports: Sequence[Report]) -> dict[str, Any]:
    def described(result: Result) -> dict[str, Any]:
        fields = {key: each for key, each in vars(result).items() if key != "figures"}
        return {**fields, **result.figures._asdict(), "spilled": result.figures.spilled}

    devices = [{**vars(each), "results": list(map(described, each.results))} for each in reports]
    return {"format": FORMAT, "version": VERSION, "devices": devices}


def _compared(reports: Sequence[Report]) -> Iterator[list[str]]:
    """A row for each dispatch of a call that is a new pipeline on some device."""
    rows: dict[tuple[str, str, int], dict[int, Result]] = {}
    for column, report in enumerate(reports):
        seen = Counter[tuple[str, str]]()
        for each in report.results:
            key = each.variant, each.call
            rows.setdefault((*key, seen[key]), {})[column] = each
            seen[key] += 1
    planned = {variant for variant, call, _ in rows if call}
    for (variant, call, _), found in rows.items():
        # A variant that has no call on one device stands in the rows of the others' calls.
        if all(each.repeats for each in found.values()) or (not call and variant in planned):
            continue
        found = rows.get((variant, "", 0), {}) | found
        absent = ["no device" if report.problem else NOT_TAKEN for report in reports]
        cells = [_cell(found[n]) if n in found else word for n, word in enumerate(absent)]
        yield [*cells, variant, call]


def _cell(result: Result) -> str:
    if result.status != "compiled":
        return result.status
    figures = result.figures
    if figures.spills:
        spills = f"{figures.spills}!"
    elif figures.scratch_bytes:
        spills = f"{figures.scratch_bytes}B!"
    else:
        spills = UNKNOWN if figures.spilled is None else "0"
    return f"{_known(figures.registers)}/{spills}/{result.seconds:.1f}s"


def _figures(result: Result) -> list[str]:
    if result.status != "compiled":
        return [result.status, *[""] * len(Figures._fields)]
    return [*map(_known, result.figures), _seconds(result.seconds)]


def _known(figure: int | None) -> str:
    return UNKNOWN if figure is None else str(figure)


def _seconds(seconds: float | None) -> str:
    return UNKNOWN if seconds is None else f"{seconds:.2f} s"


def _place(report: Report, result: Result) -> str:
    return " ".join(
        filter(None, [result.variant, result.call and f"[{result.call}]", "on", report.title])
    )


def _spilling(result: Result) -> str:
    spills, scratch = result.figures.spills, result.figures.scratch_bytes
    parts = [f"{spills} spill{'s' * (spills != 1)}"] * bool(spills)
    return ", ".join(parts + [f"{scratch} bytes of scratch"] * bool(scratch))
