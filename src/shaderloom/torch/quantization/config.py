"""What is quantized, and how."""

import math
from dataclasses import dataclass

import torch

from shaderloom.core.errors import ArgumentError

FLOATS = (torch.float32, torch.float16, torch.bfloat16)

_INT4_GROUP = 32
# Smaller groups spend more on scales than int4 saves.
_LEAST_GROUP = 8


@dataclass(frozen=True)
class Config:
    """Weights are symmetric. Activations, which are the inputs of linears, are int8."""

    weights: str = "int8"
    """"int8" or "int4"."""
    activations: str | None = None
    """None, "dynamic" for a scale for each token, or "static" for a calibrated one."""
    group_size: int | None = None
    """How many weights of a row share a scale: by default all for int8, and 32 for int4."""
    scale_dtype: torch.dtype | None = None
    """That of the weights' scales. By default it is the weight's own."""
    arithmetic: bool = False
    """Whether static quantization also takes the operands of float32 `add` and `mul`."""

    def __post_init__(self) -> None:
        allowed = {
            "weights": ("int8", "int4"),
            "activations": (None, "dynamic", "static"),
            "scale_dtype": (None, *FLOATS),
            "arithmetic": (False, True),
        }
        for name, choices in allowed.items():
            if (value := getattr(self, name)) not in choices:
                raise ArgumentError(f"{name} must be one of {choices}, not {value!r}.")
        size = self.group_size
        if size is not None and (type(size) is not int or size < 1):
            raise ArgumentError(f"group_size must be a positive integer or None, not {size!r}.")
        if self.arithmetic and self.activations != "static":
            raise ArgumentError("arithmetic=True needs activations='static'.")


def group_for(config: Config, size_k: int) -> int:
    """Where the size asked for does not divide a row: their common divisor, or the whole row."""
    wanted = config.group_size or (_INT4_GROUP if config.weights == "int4" else size_k)
    common = math.gcd(wanted, size_k)
    return common if common >= min(wanted, _LEAST_GROUP) else size_k
