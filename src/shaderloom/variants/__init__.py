"""Variant files: their schema, and their expansion into variants."""

from shaderloom.variants.expansion import Variant
from shaderloom.variants.project import Project, load_project

__all__ = ["Project", "Variant", "load_project"]
