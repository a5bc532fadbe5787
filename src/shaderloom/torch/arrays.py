"""Tensors as NumPy arrays and back, sharing their memory."""

from typing import Any

import numpy as np
import torch

from shaderloom.core.dtypes import bfloat16

_BFLOAT16 = bfloat16.numpy


def to_numpy(value: Any) -> Any:
    """Anything but a tensor that NumPy can hold is returned as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    try:
        if value.dtype is torch.bfloat16:
            return value.detach().view(torch.int16).numpy(force=True).view(_BFLOAT16)
        return value.numpy(force=True)
    except (TypeError, RuntimeError):
        return value


def to_torch(value: Any) -> Any:
    """Anything but an array is returned as it is."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == _BFLOAT16:
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)
