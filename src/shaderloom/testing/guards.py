"""Poisoned tensors inside larger allocations, so that stray reads and writes show."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from shaderloom.core.dtypes import DType, bool_, uint8
from shaderloom.core.formats import ImageFormat
from shaderloom.core.specs import Shape, TensorSpec, ceil_div, contiguous_strides, texture_extent
from shaderloom.registry.kernel import Kernel
from shaderloom.runtime.host import check_fits
from shaderloom.testing.compare import Array, bits, show
from shaderloom.testing.views import positions

if TYPE_CHECKING:
    from shaderloom.runtime import Device, Tensor

_TEXTURE_GUARD = 64
"""In elements. It can be small, since Vulkan drops stores outside a texture."""


def poison(dtype: DType) -> float:
    """What outputs start as. It is no NaN, which is often the right answer or a stray one."""
    return -27264.0 if dtype.is_floating_point else 91


def _padding(dtype: DType) -> float:
    return math.nan if dtype.is_floating_point else 77


def _raw_dtype(spec: TensorSpec) -> DType:
    return uint8 if spec.physical is bool_ else spec.physical


@dataclass
class _Allocation:
    tensor: Tensor
    whole: Tensor
    """The tensor, its padding and its guard, in the physical dtype."""
    before: Array
    is_input: bool
    name: str
    after: Array | None = None

    def download(self) -> Array:
        if self.after is None:
            self.after = self.whole.numpy().reshape(-1)
        return self.after


class Guards:
    """Makes the tensors of a variant's cases, and checks them after each."""

    def __init__(self, device: Device, kernel: Kernel) -> None:
        self._device = device
        self._buffer_guard = max(16 * math.prod(kernel.needs.workgroup_size), 256)
        self._allocations: list[_Allocation] = []

    def input(
        self, spec: TensorSpec, array: Array | None, name: str = "", exact: bool = False
    ) -> Tensor:
        return self._make(spec, array, _padding(spec.dtype), True, name, exact)

    def output(
        self, spec: TensorSpec, array: Array | None = None, name: str = "", exact: bool = False
    ) -> Tensor:
        """`exact` is for a shader that asks the binding for its size, and must not see a guard."""
        return self._make(spec, array, poison(spec.dtype), False, name, exact)

    def read(self, tensor: Tensor) -> Array:
        """Return a tensor's elements in its physical dtype, so that narrowing hides nothing."""
        spec = tensor.spec
        for allocation in self._allocations:
            if allocation.tensor.memory is tensor.memory and spec.is_dense:
                return allocation.download()[: spec.size].reshape(spec.shape)
        raw = _raw_dtype(spec)
        return tensor.with_spec(spec._replace(dtype=raw, physical=raw)).numpy()

    def violations(self) -> list[str]:
        """Describe each input that has changed, and each write past the end of an output."""
        found = []
        for allocation in self._allocations:
            spec, before, after = allocation.tensor.spec, allocation.before, allocation.download()
            differs = bits(before) != bits(after)
            if not allocation.is_input:
                own = slice(4 * ceil_div(spec.size, 4)) if spec.is_dense else positions(spec)
                differs[own] = False
            changed = np.flatnonzero(differs)
            if not changed.size:
                continue
            name = f"'{allocation.name}'" if allocation.name else f"of shape {spec.shape}"
            fault = (
                "wrote past the end of the output" if spec.is_dense else "wrote outside the view"
            )
            fault = "modified the input" if allocation.is_input else fault
            first = changed[0]
            found.append(
                f"The kernel {fault} {name}, which has {spec.size} elements. "
                f"{changed.size} changed; the first, at [{first}], "
                f"from {show(before[first])} to {show(after[first])}."
            )
        return found

    def take(self) -> list[_Allocation]:
        """Stop checking the tensors made so far, and return them for `restore`."""
        taken, self._allocations = self._allocations, []
        for allocation in taken:
            allocation.after = None
        return taken

    def restore(self, allocations: list[_Allocation]) -> None:
        self._allocations += allocations

    def _make(
        self,
        spec: TensorSpec,
        array: Array | None,
        filler: float,
        is_input: bool,
        name: str,
        exact: bool,
    ) -> Tensor:
        # A checked kernel must meet the bounds that it will have in an application.
        raw, exact = _raw_dtype(spec), exact or self._device.checked
        shape = self._whole_shape(spec, exact)
        before = np.full(math.prod(shape), filler, raw.numpy)
        if array is not None:
            check_fits(array, spec.dtype, spec.physical)
            places = slice(array.size) if spec.is_dense else positions(spec).reshape(-1)
            before[places] = array.reshape(-1)
        whole = self._device.allocate(
            TensorSpec(shape, raw, raw, spec.storage, contiguous_strides(shape))
        )
        whole.write(before.reshape(shape))
        tensor = whole.with_spec(spec)
        if exact and spec.storage == "buffer":
            window = whole.memory.window(0, _reach(spec) * spec.physical.itemsize)
            tensor = type(whole)(self._device, spec, window)
        self._allocations.append(_Allocation(tensor, whole, before, is_input, name))
        return tensor

    def _whole_shape(self, spec: TensorSpec, exact: bool) -> Shape:
        if isinstance(spec.physical, ImageFormat):
            return spec.shape
        padded = 4 * max(ceil_div(_reach(spec), 4), 1)
        if spec.storage == "buffer":
            return (padded + self._buffer_guard,)
        bare: Shape = (padded,)
        guarded: Shape = (padded + _TEXTURE_GUARD,)
        if spec.size and spec.ndim > 1 and spec.is_dense and spec.shape[-1] % 4 == 0:
            # Keep the rows and planes that the tensor would have, and add some.
            bare = spec.shape
            more = ceil_div(_TEXTURE_GUARD, spec.size // bare[0])
            guarded = (bare[0] + more, *bare[1:])
        fits = texture_extent(guarded, spec.physical, spec.storage, self._device.capabilities)
        return guarded if fits and not exact else bare


def _reach(spec: TensorSpec) -> int:
    """One more than the last element of memory that the tensor covers."""
    steps = zip(spec.shape, spec.strides, strict=True)
    ahead = sum((length - 1) * max(stride, 0) for length, stride in steps)
    return spec.offset + ahead + 1 if spec.size else 0
