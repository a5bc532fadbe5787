"""Collecting a build's failures, to report them all and each only once."""

from collections.abc import Iterable
from pathlib import Path

from shaderloom.core.errors import BuildError, SourceError

Place = tuple[Path, int | None]


class RenderError(SourceError):
    """Why a variant has no text to compile."""

    def __init__(self, message: str, place: Place, *, over_limit: bool = False) -> None:
        super().__init__(message, *place)
        self.message = message
        self.place = place
        self.over_limit = over_limit


class Problems:
    def __init__(self) -> None:
        self.note = ""
        """Ends the report, if there is one."""
        self._variants: dict[tuple[str, int, str], list[str]] = {}
        self._excerpts: dict[tuple[str, int, str], str] = {}

    def add(
        self, message: str, path: Path, line: int | None, variants: Iterable[str], excerpt: str = ""
    ) -> None:
        key = str(path), line or 0, message
        self._variants.setdefault(key, []).extend(variants)
        self._excerpts.setdefault(key, excerpt.strip()[:200])

    def raise_any(self) -> None:
        if not self._variants:
            return
        count = len({name for names in self._variants.values() for name in names})
        report = [f"{count} variant{'s' * (count != 1)} failed to build."]
        for key, names in sorted(self._variants.items()):
            path, line, message = key
            report += ["", f"{path}:{line}: {message}" if line else f"{path}: {message}"]
            if self._excerpts[key]:
                report.append(f"    {self._excerpts[key]}")
            report.append(f"  in {_listed(list(dict.fromkeys(names)))}")
        raise BuildError("\n".join([*report, "", self.note]).rstrip())


def _listed(names: list[str], most: int = 40) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more
