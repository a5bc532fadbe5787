"""Reads tests/refusals.yaml, for the OpInfo tests and for the manual."""

from pathlib import Path
from typing import NamedTuple

import yaml


class Refusal(NamedTuple):
    entries: tuple[str, ...]
    reason: str
    says: str = ""
    dtypes: tuple[str, ...] = ()
    route: str = ""
    variant: str = ""
    arguments: tuple[int, ...] = ()
    when: str = ""


def _rows(section):
    return [
        Refusal(**row | {key: tuple(row.get(key, "").split()) for key in ("entries", "dtypes")})
        for row in section
    ]


_LISTS = yaml.safe_load((Path(__file__).parents[1] / "refusals.yaml").read_text(encoding="utf-8"))
OPERATORS, MODELS, UNTRACED, FINITE, NONEMPTY = (
    _rows(_LISTS[key]) for key in ("operators", "models", "untraced", "finite", "nonempty")
)


def listed_as(rows, name, dtype, text, route="", variant=""):
    """The first row that allows a refusal."""
    for row in rows:
        has_dtype = not row.dtypes or str(dtype).removeprefix("torch.") in row.dtypes
        has_trial = row.route in ("", route) and row.variant in ("", variant)
        if name in row.entries and has_dtype and has_trial and row.says in text:
            return row
    return None
