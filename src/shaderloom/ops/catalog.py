"""Every operator by name: those defined in Python, and those that are only a YAML row."""

from functools import cache
from importlib import import_module

from shaderloom.ops.rows import row_operator, rows_of
from shaderloom.ops.table import OPERATORS, Operator
from shaderloom.registry import Registry

_MODULES = (
    "creation",
    "elementwise",
    "indexing",
    "movement",
    "normalization",
    "reductions",
    "views",
)


@cache
def operators() -> dict[str, Operator]:
    for module in _MODULES:
        import_module(f"shaderloom.ops.{module}")
    for family in ("unary", "binary"):
        for name, row in rows_of(Registry.standard(), family).items():
            if name not in OPERATORS and not row.parameters["internal"]:
                OPERATORS[name] = row_operator(family, name, row)
    return OPERATORS
