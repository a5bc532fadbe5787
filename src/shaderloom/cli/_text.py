"""Plain text that several commands print."""

from collections.abc import Iterable


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_heading(title: str) -> None:
    from rich.console import Console

    Console(markup=False, highlight=False, emoji=False, soft_wrap=True).print(title, style="bold")


def print_table(title: str, rows: Iterable[Iterable[object]]) -> None:
    """Align columns without ever cutting or folding a cell, so that names can be copied."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    print_heading(title)
    print(*("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells), "", sep="\n")
