"""The public tensor."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np

from shaderloom import runtime
from shaderloom.ops.planning.operand import Operand


class Tensor(Operand, runtime.Tensor):
    """An array on a device, with Python's operators. `x.NAME(...)` is `sl.ops.NAME(x, ...)`."""

    __slots__ = ()

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("A 0-dim tensor has no length.")
        return self.shape[0]

    def __iter__(self) -> Iterator[Tensor]:
        return (self[index] for index in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())

    def __index__(self) -> int:
        if self.dtype.is_floating_point or self.size != 1:
            raise TypeError("Only an integer tensor of one element can stand for an integer.")
        return int(self.item())

    def __contains__(self, element: Any) -> bool:
        found = self == element
        return isinstance(found, Tensor) and bool(found.any())

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec and not self.shape else super().__format__(spec)

    def __repr__(self) -> str:
        if self.device.closed:
            return runtime.Tensor.__repr__(self)
        array = self.numpy()
        shown = array.astype(np.float32) if self.dtype == "bfloat16" else array
        text = np.array2string(shown, separator=", ", prefix="Tensor(", threshold=64)
        held = "" if self.physical_dtype is self.dtype else f" held as {self.physical_dtype}"
        return f"Tensor({text}, shape={self.shape}, dtype={self.dtype}{held}, {self.storage})"
