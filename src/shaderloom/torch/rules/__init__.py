"""The rules that turn one ATen call into calls of our operators."""

from shaderloom.torch.rules import arithmetic, layers, movement  # noqa: F401
from shaderloom.torch.rules.table import Call, find_rule, lowers

__all__ = ["Call", "find_rule", "lowers"]
