"""Tensors as NumPy arrays and back, sharing their memory."""

from contextlib import suppress
from typing import Any

import numpy as np
import torch
from torch.utils.dlpack import from_dlpack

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


def borrow(weight: torch.Tensor) -> Any:
    """As `to_numpy`, for an array that is only read: torch does not note the memory as shared."""
    with suppress(BufferError, RuntimeError):
        weight = from_dlpack(weight.detach().resolve_neg())
    return to_numpy(weight)


def address_of(tensor: torch.Tensor) -> int:
    """That of its storage. Unlike `data_ptr()`, this leaves a copy-on-write mark as it is."""
    return int(torch._C._data_address(tensor))  # type: ignore[attr-defined]


def to_torch(value: Any) -> Any:
    """Anything but an array is returned as it is."""
    if not isinstance(value, np.ndarray):
        return value
    if value.dtype == _BFLOAT16:
        return torch.from_numpy(value.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(value)
