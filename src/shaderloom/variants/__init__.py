"""Variant files: their schema, and their expansion into variants."""

from typing import TYPE_CHECKING

from shaderloom.core.lazy import lazy_names

if TYPE_CHECKING:
    from shaderloom.variants.expansion import Variant
    from shaderloom.variants.project import Project, load_project

__getattr__ = lazy_names(__name__, Variant="expansion", Project="project", load_project="project")

__all__ = ["Project", "Variant", "load_project"]
