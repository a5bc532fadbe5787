"""An operator's work as plain data: the tensors that it makes, and its dispatches."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import DType, as_dtype, float32
from shaderloom.core.errors import UnsupportedError
from shaderloom.core.specs import Described, TensorSpec, contiguous_strides, dense_spec
from shaderloom.ops.planning.operand import Operand
from shaderloom.registry import Kernel, Registry

if TYPE_CHECKING:
    from shaderloom.ops.planning.operator import Operator

Number = bool | int | float
ByteRange = tuple[int, int]
"""The offset and the size, in bytes, of a part of a buffer."""

WINDOW_ALIGNMENT = 256


class UncountedMaskError(UnsupportedError):
    """Planning needs to know how many elements of the input in `slot` are not zero."""

    def __init__(self, slot: int) -> None:
        super().__init__(
            "A mask can index only in an eager call, since the result's shape depends on its "
            "values. Use where or masked_fill."
        )
        self.slot = slot


@dataclass(frozen=True, eq=False, slots=True)
class Value(Operand, Described):
    """A tensor while an operator is planned: a view of one of the plan's slots."""

    device: Plan
    slot: int
    spec: TensorSpec
    window: ByteRange | None = None

    @property
    def unwindowed_spec(self) -> TensorSpec:
        start = self.window[0] // self.spec.physical.itemsize if self.window else 0
        return self.spec._replace(offset=self.spec.offset + start)

    def strided(
        self, shape: Sequence[int], strides: Sequence[int] | None = None, shift: int = 0
    ) -> Value:
        """Return another view, `shift` elements on. It is contiguous unless strides are given."""
        spec = self.spec._replace(
            shape=tuple(shape),
            strides=contiguous_strides(shape) if strides is None else tuple(strides),
            offset=0 if 0 in shape else self.spec.offset + shift,
        )
        return Value(self.device, self.slot, spec, self.window)

    def bindable(self) -> Value:
        """Return this view with just its own part of a buffer that is too large to bind whole."""
        spec, plan = self.spec, self.device
        if self.window or spec.storage != "buffer" or plan.slot_bytes[self.slot] <= plan.most_bytes:
            return self
        reaches = [(size - 1) * step for size, step in zip(spec.shape, spec.strides, strict=True)]
        width = spec.physical.itemsize
        start = (spec.offset + sum(reach for reach in reaches if reach < 0)) * width
        stop = (spec.offset + sum(reach for reach in reaches if reach > 0) + 1) * width
        start -= start % WINDOW_ALIGNMENT
        spec = spec._replace(offset=spec.offset - start // width)
        return Value(plan, self.slot, spec, (start, stop - start))


@dataclass(frozen=True)
class Dispatch:
    kernel: Kernel
    groups: int | tuple[int, ...]
    tensors: Mapping[str, Value]
    values: Mapping[str, Any]
    """Push and specialization constants."""


@dataclass(eq=False)
class Plan:
    """Gathers what operators do to values. Its slots are its inputs, then its allocations."""

    capabilities: Capabilities
    registry: Registry
    float64_as_float32: bool = False
    slot_bytes: list[int] = field(default_factory=list)
    allocations: list[TensorSpec] = field(default_factory=list)
    dispatches: list[Dispatch] = field(default_factory=list)
    true_counts: dict[int, int] = field(default_factory=dict)
    """The true elements of masks, by slot, where known: the caller may read an input's back."""

    @property
    def most_bytes(self) -> int:
        """The most that one binding can reach."""
        return int(self.capabilities.limits["maxStorageBufferRange"])

    def input(self, spec: TensorSpec, memory_bytes: int) -> Value:
        self.slot_bytes.append(memory_bytes)
        return Value(self, len(self.slot_bytes) - 1, spec)

    def empty(self, shape: Sequence[int], dtype: DType, storage: str) -> Value:
        spec = dense_spec(tuple(shape), dtype, storage, self.capabilities)
        self.allocations.append(spec)
        return self.input(spec, spec.nbytes)

    def count_true(self, mask: Value) -> int:
        if mask.slot not in self.true_counts:
            raise UncountedMaskError(mask.slot)
        return self.true_counts[mask.slot]

    def dtype(self, name: object) -> DType:
        """Return the dtype that an argument names."""
        wide = name is float or str(getattr(name, "__name__", name)).endswith(("float64", "double"))
        return float32 if wide and self.float64_as_float32 else as_dtype(name)

    def kernel(self, family: str, **selectors: Any) -> Kernel:
        return self.registry.lookup(family, device=self.capabilities, **selectors)

    def dispatch(self, kernel: Kernel, groups: int | tuple[int, ...], **arguments: Any) -> None:
        tensors = {name: each for name, each in arguments.items() if isinstance(each, Value)}
        values = {name: each for name, each in arguments.items() if name not in tensors}
        self.dispatches.append(Dispatch(kernel, groups, tensors, values))

    def run_operator(self, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return op.definition(*args, **kwargs)
