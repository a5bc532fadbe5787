"""What a `cases` function is given, and what it gives back."""

from __future__ import annotations

import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from shaderloom.core.dtypes import DType, as_dtype, find_dtype
from shaderloom.core.specs import STORAGES, TensorSpec, dense_spec
from shaderloom.registry.bindings import declared_dtype, storage_of
from shaderloom.registry.kernel import Kernel
from shaderloom.testing.compare import Array, as_array
from shaderloom.testing.guards import Guards
from shaderloom.testing.operands import tensor_bindings
from shaderloom.testing.values import edge_sizes, random_values

if TYPE_CHECKING:
    from shaderloom.runtime import Device, Tensor


@dataclass(frozen=True)
class Case:
    """One launch and its right answer."""

    inputs: Mapping[str, Any]
    """Arrays and scalars by GLSL name. With `run`, they only serve the failure report."""
    expected: Any
    """An array, or for several outputs a dict by name (with `run`, also a tuple)."""
    _: KW_ONLY
    run: Callable[[], Any] | None = None
    """Launches the kernel and returns the output tensors, structured like `expected`."""
    groups: int | Sequence[int] | None = None
    """Without `run`: the workgroups. By default, enough to cover the first output."""
    label: str = ""
    ulp: float | None = None
    rtol: float | None = None
    atol: float | Array | Mapping[str, Array] | None = None
    accept: Sequence[Any] | None = None
    """Further answers, each structured like `expected`, whose elements are also right."""


class Trial:
    """The test of one variant on one device."""

    def __init__(
        self,
        kernel: Kernel,
        device: Device,
        options: Mapping[str, Any] | None = None,
        seed: int = 0,
    ) -> None:
        self.kernel = kernel
        self.device = device
        self.options = options or {}
        self._seed = seed
        self._guards = Guards(device, kernel)
        self._largest_size = 0
        """Of those that `sizes` has given."""
        self._only_size: int | None = None

    @cached_property
    def rng(self) -> np.random.Generator:
        return np.random.default_rng([self._seed, zlib.crc32(self.kernel.name.encode())])

    @cached_property
    def dtype(self) -> DType:
        """The logical dtype: the `logical_dtype` constant, else `physical`."""
        return find_dtype(self.kernel.constants.get("logical_dtype")) or self.physical

    @cached_property
    def physical(self) -> DType:
        """What memory holds: the `dtype` axis, else what the shader declares for its output."""
        named = self.kernel.axes.get("dtype", self.kernel.parameters.get("dtype"))
        return find_dtype(named) or declared_dtype(self.kernel, tensor_bindings(self.kernel)[-1])

    @cached_property
    def storage(self) -> str:
        """The `storage` axis, else what the shader declares for its output."""
        named = self.kernel.axes.get("storage", self.kernel.parameters.get("storage"))
        return str(named) if named in STORAGES else storage_of(tensor_bindings(self.kernel)[-1])

    def values(
        self, shape: int | Sequence[int], dtype: object = None, *, special: bool = True
    ) -> Array:
        """Return seeded values. `special` mixes in NaN, infinities, zeros, extremes and ties."""
        chosen = self.dtype if dtype is None else as_dtype(dtype)
        held = self._held(chosen)
        # int64 that is held as int32 has only that range.
        drawn = held if held.itemsize < chosen.itemsize else chosen
        return random_values(self.rng, shape, drawn, special=special).astype(chosen.numpy)

    def sizes(self, tile: int) -> list[int]:
        """Return 1, tile - 1, tile, tile + 1 and 2 * tile + 1."""
        sizes = edge_sizes(tile)
        self._largest_size = max(self._largest_size, *sizes)
        return [self._only_size] if self._only_size else sizes

    def tensor(self, array: Any, *, storage: str | None = None, physical: object = None) -> Tensor:
        """Upload an input. Its padding is poisoned, and the case fails if the kernel changes it.

        An array of the variant's logical dtype is held in the variant's physical dtype, and any
        other as the device holds it.
        """
        array = as_array(array)
        dtype = as_dtype(array.dtype)
        spec = dense_spec(array.shape, dtype, storage or self.storage, self.device.capabilities)
        held = self._held(dtype) if physical is None else as_dtype(physical)
        return self._guards.input(spec._replace(physical=held), array)

    def allocate(self, spec: TensorSpec) -> Tensor:
        """Make a poisoned output. The case fails if the kernel writes past its end."""
        return self._guards.output(spec)

    def _held(self, dtype: DType) -> DType:
        if dtype is self.dtype:
            return self.physical
        return self.device.capabilities.physical_dtype(dtype)
