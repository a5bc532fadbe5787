"""Plain-text tables."""

from collections.abc import Iterable


def aligned(rows: Iterable[Iterable[object]], indent: str = "", widest: int = 1000) -> list[str]:
    """A line for each row. No cell is cut: one beyond `widest` shifts the rest of its row."""
    cells = [[str(cell) for cell in row] for row in rows]
    widths = [min(max(map(len, column)), widest) for column in zip(*cells, strict=True)]
    return [indent + "  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]
