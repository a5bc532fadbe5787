"""The operands of gemm/gemm.glsl: batches of lines, along which k runs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from shaderloom.core.dtypes import DType
from shaderloom.ops.families import views
from shaderloom.ops.families.maps import convert, copy, in_storage
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import broadcast_to, moving_strides, without_repeats


@dataclass(frozen=True)
class Matrices:
    """A view of shape (outer batches, inner batches, lines, k)."""

    view: Value

    @property
    def lines(self) -> int:
        return self.view.shape[2]

    @property
    def along_k(self) -> bool:
        """Whether k is the contiguous dimension, or will be once the view is copied."""
        (lines, depth), (across, along) = self.view.shape[2:], self.view.spec.strides[2:]
        return along == 1 or across != 1 or 1 in (lines, depth)

    def held_as(self, dtype: DType, storage: str) -> Self:
        x = self.view
        if x.spec.physical is dtype:
            # The device has widened it already.
            x = replace(x, spec=x.spec._replace(dtype=dtype))
        if x.dtype is not dtype:
            order = (0, 1, 2, 3) if self.along_k else (0, 1, 3, 2)
            converted = convert(views.permute(without_repeats(x), order), dtype)
            x = broadcast_to(views.permute(converted, order), x.shape)
        return replace(self, view=in_storage(x, storage))

    def laid_along_k(self) -> Self:
        x = self.view
        if x.spec.strides[3] == 1 or x.shape[3] == 1:
            return self
        distinct = broadcast_to(without_repeats(x), (*without_repeats(x).shape[:3], x.shape[3]))
        return replace(self, view=broadcast_to(copy(distinct), x.shape))

    def arguments(self, name: str) -> dict[str, Any]:
        x = (self.laid_along_k() if self.along_k else self).view.bindable()
        steps = moving_strides(x)
        contiguous, stride = (x.shape[3], steps[2]) if self.along_k else (x.shape[2], steps[3])
        longest = 8 if x.spec.physical.itemsize == 2 else 4
        run = math.gcd(longest, contiguous, stride, x.spec.offset, *steps[:2])
        return {
            name: x,
            f"{name}_along_k": self.along_k,
            f"{name}_run": run if run >= 4 else 1,
            f"{name}_offset": x.spec.offset,
            f"{name}_stride": stride,
            f"{name}_batch_strides": steps[1::-1],
        }


@dataclass(frozen=True)
class Patches(Matrices):
    """The windows of dense images, of shape (images, groups, 1, the elements of a group)."""

    pixels: int = 0
    window: Mapping[str, Any] = field(default_factory=dict)

    @property
    def lines(self) -> int:
        return self.pixels

    @property
    def along_k(self) -> bool:
        return False

    def arguments(self, name: str) -> dict[str, Any]:
        described = Matrices(self.view).arguments(name)
        return {**described, **self.window, f"{name}_along_k": False, f"{name}_run": 1}


@dataclass(frozen=True)
class Codes(Matrices):
    """Quantized weights, of shape (1, 1, lines, bytes), and the arguments that decode them."""

    operands: str = ""
    depth: int = 0
    run: int = 1
    decoding: Mapping[str, Any] = field(default_factory=dict)

    @property
    def along_k(self) -> bool:
        return True

    def held_as(self, dtype: DType, storage: str) -> Self:
        return self

    def arguments(self, name: str) -> dict[str, Any]:
        return {
            name: self.view,
            f"{name}_along_k": True,
            f"{name}_run": self.run,
            f"{name}_offset": 0,
            f"{name}_stride": self.depth,
            f"{name}_batch_strides": [0, 0],
            **self.decoding,
        }
