"""Test every variant of a kernel: the pytest plugin, and what `cases` functions are made of."""

from typing import TYPE_CHECKING

from shaderloom.core.lazy import lazy_names

if TYPE_CHECKING:
    from shaderloom.testing.compare import assert_matches, ulp_distance
    from shaderloom.testing.trial import Case, Trial

__all__ = ["Case", "Trial", "assert_matches", "ulp_distance"]

# pytest imports this package in every project on the machine, so NumPy must wait until it is used.
__getattr__ = lazy_names(
    __name__, Case="trial", Trial="trial", assert_matches="compare", ulp_distance="compare"
)
