"""Test every variant of a kernel: the pytest plugin, and what `cases` functions are made of."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shaderloom.testing.compare import assert_matches, ulp_distance
    from shaderloom.testing.trial import Case, Trial

__all__ = ["Case", "Trial", "assert_matches", "ulp_distance"]

_HOMES = {"Case": "trial", "Trial": "trial", "assert_matches": "compare", "ulp_distance": "compare"}


# pytest imports this package in every project on the machine, so NumPy must wait until it is used.
def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
