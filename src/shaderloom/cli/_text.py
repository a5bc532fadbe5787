"""Plain text that several commands print."""

from collections.abc import Iterable

from shaderloom.core.tables import aligned


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def print_heading(title: str) -> None:
    from rich.console import Console

    Console(markup=False, highlight=False, emoji=False, soft_wrap=True).print(title, style="bold")


def print_table(title: str, rows: Iterable[Iterable[object]]) -> None:
    """No cell is cut or folded, so that names can be copied."""
    print_heading(title)
    print(*aligned(rows, "  "), "", sep="\n")
