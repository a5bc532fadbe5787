"""Rewrites the tables of docs/refusals.md: ./run python scripts/refusal_tables.py"""

import re
import runpy
from pathlib import Path
from typing import Any

ROOT = Path(__file__).parents[1]
MANUAL = ROOT / "docs/refusals.md"
LISTS = runpy.run_path(str(ROOT / "tests/support/refusals.py"))
ROUTES = {"export": "`torch.export`", "backend": "`torch.compile`"}
TABLE = re.compile(r"(<!-- tests/refusals.yaml: (\w+) -->\n\n)(?:\|.*\n)*")


def cells(row: Any) -> list[str]:
    entries = ", ".join(f"`{name}`" for name in row.entries)
    limits = [*row.dtypes, *filter(None, (row.variant, ROUTES.get(row.route)))]
    return [entries + (f" ({', '.join(limits)})" if limits else ""), row.reason]


def table(place: re.Match[str]) -> str:
    lines = [["Operators", "Reason"], *map(cells, LISTS[place[2].upper()])]
    head, *rows = (f"| {' | '.join(line)} |\n" for line in lines)
    return "".join([place[1], head, "|---|---|\n", *rows])


def current_manual() -> str:
    return TABLE.sub(table, MANUAL.read_text(encoding="utf-8"))


if __name__ == "__main__":
    MANUAL.write_text(current_manual(), encoding="utf-8", newline="\n")
