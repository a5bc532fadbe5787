"""Every operator by name: those defined in Python, and those that are only a YAML row."""

from functools import cache, lru_cache
from importlib import import_module

from shaderloom.core.errors import did_you_mean
from shaderloom.ops.families.rows import row_operator, rows_of
from shaderloom.ops.planning.operator import NO_WRITES, OPERATORS, Operator
from shaderloom.registry import Registry

_MODULES = (
    "attention",
    "convolution",
    "creation",
    "elementwise",
    "indexing",
    "movement",
    "normalization",
    "matmul",
    "pooling",
    "quantization",
    "quantized_matmul",
    "reductions",
    "slices",
    "views",
)


@cache
def defined() -> dict[str, Operator]:
    """The table, which may lack the standard rows: those can take a build."""
    for module in _MODULES:
        import_module(f"shaderloom.ops.families.{module}")
    return OPERATORS


@cache
def operators() -> dict[str, Operator]:
    return adopt_standard(Registry.standard())


def adopt_standard(library: Registry) -> dict[str, Operator]:
    """Complete the table from the standard library, or from a saved program's copy of it."""
    defined().update(row_operators(library))
    return OPERATORS


@lru_cache(maxsize=16)
def operators_of(registry: Registry) -> dict[str, Operator]:
    """The standard operators, and the rows that a user's library adds to them."""
    return operators() | row_operators(registry)


@lru_cache(maxsize=16)
def row_operators(registry: Registry) -> dict[str, Operator]:
    return {
        name: row_operator(family, name, row)
        for family in ("unary", "binary")
        for name, row in rows_of(registry, family).items()
        if name not in OPERATORS and not row.parameters["internal"]
    }


def explain_unknown(name: str) -> str:
    """Return a sentence, with a leading space, on a name that is no operator's; or nothing."""
    in_place = name.endswith("_") and name[:-1] in operators()
    return f" {NO_WRITES}" if in_place else did_you_mean(name, operators())
