"""The rules that turn one ATen call into calls of our operators."""

from shaderloom.torch.rules import (  # noqa: F401
    arithmetic,
    convolution,
    indexing,
    interpolation,
    layers,
    losses,
    movement,
    normalization,
    pooling,
    random,
    sampling,
    spectral,
    strides,
)
from shaderloom.torch.rules.table import Call, final_operators, find_rule, is_final, lowers

__all__ = ["Call", "final_operators", "find_rule", "is_final", "lowers"]
