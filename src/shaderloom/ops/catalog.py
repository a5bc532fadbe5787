"""Every operator by name: those defined in Python, and those that are only a YAML row."""

from functools import cache, lru_cache
from importlib import import_module
from pkgutil import iter_modules

from shaderloom.core.errors import UnsupportedError, did_you_mean
from shaderloom.ops import families
from shaderloom.ops.families.rows import ROW_FAMILIES, row_operator, rows_of
from shaderloom.ops.planning import current
from shaderloom.ops.planning.operator import NO_WRITES, OPERATORS, UNLISTED, Operator
from shaderloom.registry import Registry
from shaderloom.registry.manifest import Excerpt


@cache
def defined() -> dict[str, Operator]:
    """The table, which may lack the standard rows: those can take a build."""
    for module in iter_modules(families.__path__):
        import_module(f"{families.__name__}.{module.name}")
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
        for family in ROW_FAMILIES
        for name, row in rows_of(registry, family).items()
        if name not in defined() and not row.parameters["internal"]
    }


def library_rows(library: Registry) -> dict[str, Operator]:
    """The rows that a library adds to the standard ones, as operators that bring their kernels."""
    found = {}
    for family in ROW_FAMILIES:
        for name, row in rows_of(library, family).items():
            if name not in rows_of(Registry.standard(), family) and not row.parameters["internal"]:
                kernels = [each for each in library.kernels(family) if each.axes["op"] == name]
                found[name] = row_operator(family, name, row, Registry([Excerpt(kernels)]))
    return found


def users_row(name: str) -> Operator | None:
    """A row that the registry of some open device adds."""
    found = (operators_of(device.registry).get(name) for device in current.devices())
    return next(filter(None, found), None)


def find_operator(name: str, registry: Registry) -> Operator:
    if op := defined().get(name) or UNLISTED.get(name) or row_operators(registry).get(name):
        return op
    if "::" in name:
        raise UnsupportedError(f"There is no operator '{name}'. Import the module that defines it.")
    raise UnsupportedError(f"There is no operator '{name}'.{explain_unknown(name)}")


def explain_unknown(name: str) -> str:
    """Return a sentence, with a leading space, on a name that is no operator's; or nothing."""
    in_place = name.endswith("_") and name[:-1] in operators()
    return f" {NO_WRITES}" if in_place else did_you_mean(name, operators())
