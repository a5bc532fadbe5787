"""The operands of gemm/gemm.glsl: A, and B transposed, so that K is the last dimension of both."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from shaderloom.core.dtypes import DType, float32
from shaderloom.core.expressions import gcd
from shaderloom.ops.families import views
from shaderloom.ops.families.maps import convert, copy, in_storage
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import broadcast_to, moving_strides, without_repeats


@dataclass(frozen=True)
class Matrices:
    """A view of shape (outer batches, inner batches, rows, K)."""

    view: Value

    @property
    def rows(self) -> int:
        return self.view.shape[2]

    @property
    def along_k(self) -> bool:
        """Whether K is the contiguous dimension, or will be once the view is copied."""
        across, along = self.view.spec.strides[2:]
        return along == 1 or across != 1 or 1 in self.view.shape[2:]

    def held_as(self, dtype: DType, storage: str) -> Self:
        # The device may have widened it already.
        x = self.view.read_as(dtype) if self.view.spec.physical is dtype else self.view
        if x.dtype is not dtype:
            order = (0, 1, 2, 3) if self.along_k else (0, 1, 3, 2)
            converted = convert(views.permute(without_repeats(x), order), dtype)
            x = broadcast_to(views.permute(converted, order), x.shape)
        return replace(self, view=in_storage(x, storage))

    def with_sides_in(self, storage: str) -> Self:
        return self

    def laid_along_k(self) -> Self:
        x = self.view
        if x.spec.strides[3] == 1 or x.shape[3] == 1:
            return self
        distinct = broadcast_to(without_repeats(x), (*without_repeats(x).shape[:3], x.shape[3]))
        return replace(self, view=broadcast_to(copy(distinct), x.shape))

    def unit_strided(self) -> Self:
        """The operand, copied if neither of a matrix's dimensions is contiguous."""
        return self.laid_along_k() if self.along_k else self

    def arguments(self, name: str) -> dict[str, Any]:
        x = self.view.bindable()
        steps = moving_strides(x)
        contiguous, stride = (x.shape[3], steps[2]) if self.along_k else (x.shape[2], steps[3])
        widest = 8 if x.spec.physical.itemsize == 2 else 4
        alignment = gcd(widest, contiguous, stride, x.spec.offset, *steps[:2])
        return {
            name: x,
            f"{name}_along_k": self.along_k,
            f"{name}_alignment": alignment if alignment >= 4 else 1,
            f"{name}_stride": stride,
            f"{name}_batch_strides": steps[1::-1],
        }


@dataclass(frozen=True)
class Patches(Matrices):
    """The windows of dense images, of shape (images, groups, 1, the elements of a group)."""

    pixels: int = 0
    window: Mapping[str, Any] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return self.pixels

    @property
    def along_k(self) -> bool:
        return False

    def arguments(self, name: str) -> dict[str, Any]:
        described = Matrices(self.view).arguments(name)
        return {**described, **self.window, f"{name}_along_k": False, f"{name}_alignment": 1}


@dataclass(frozen=True)
class Codes(Matrices):
    """Quantized weights, of shape (1, 1, rows, bytes), and the arguments that decode them."""

    operands: str = ""
    size_k: int = 0
    alignment: int = 1
    decoding: Mapping[str, Any] = field(default_factory=dict)

    def held_as(self, dtype: DType, storage: str) -> Self:
        return self

    def with_sides_in(self, storage: str) -> Self:
        return replace(self, decoding=sides_in(self.decoding, storage))

    def arguments(self, name: str) -> dict[str, Any]:
        own = {f"{name}_alignment": self.alignment, f"{name}_stride": self.size_k}
        return {**super().arguments(name), **own, **self.decoding}


def sides_in(decoding: Mapping[str, Any], storage: str) -> dict[str, Any]:
    """Move scales and their like to textures, where a variant in `mixed` storage reads them."""
    return {
        name: convert(each, each.dtype if name == "b_sums" else float32, storage)
        if isinstance(each, Value) and storage != "buffer"
        else each
        for name, each in decoding.items()
    }
