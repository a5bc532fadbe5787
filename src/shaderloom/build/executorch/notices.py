"""Collecting warnings, to give each only once."""

from pathlib import Path


class Notices:
    def __init__(self) -> None:
        self._places: dict[str, set[tuple[str, int]]] = {}

    def add(self, message: str, path: Path, line: int | None = None) -> None:
        self._places.setdefault(message, set()).add((str(path), line or 0))

    def lines(self) -> list[str]:
        lines = []
        for message, places in self._places.items():
            path, line = min(places)
            more = f" (and {len(places) - 1} more)" if len(places) > 1 else ""
            lines.append(f"{path}{f':{line}' if line else ''}{more}: {message}")
        return sorted(lines)
