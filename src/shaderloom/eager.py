"""The public device and tensor: the runtime's, joined to the operators."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from shaderloom import runtime
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import TensorSpec
from shaderloom.ops.calls import call_key, plan_call
from shaderloom.ops.operand import Operand
from shaderloom.ops.plan import Plan, Value, Window
from shaderloom.ops.table import Operator, default_executors
from shaderloom.registry import Registry

_MOST_PLANS = 2048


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

    def __repr__(self) -> str:
        if self.device.closed:
            return runtime.Tensor.__repr__(self)
        array = self.numpy()
        shown = array.astype(np.float32) if self.dtype == "bfloat16" else array
        text = np.array2string(shown, separator=", ", prefix="Tensor(", threshold=64)
        held = "" if self.physical_dtype is self.dtype else f" held as {self.physical_dtype}"
        return f"Tensor({text}, shape={self.shape}, dtype={self.dtype}{held}, {self.storage})"


class PreparedCall(NamedTuple):
    """A plan with its pipelines made and its constants packed."""

    allocations: Sequence[TensorSpec]
    launches: Sequence[tuple[runtime.Launch, Sequence[tuple[int, Window | None]]]]
    results: Sequence[tuple[int, TensorSpec]]
    single: bool

    @classmethod
    def of(cls, device: runtime.Device, plan: Plan, result: Value | Sequence[Value]) -> Self:
        launches = []
        for dispatch in plan.dispatches:
            launch = device.prepare(dispatch.kernel, dispatch.groups, dispatch.values)
            operands = [dispatch.tensors[name] for name in launch.binding_names]
            launches.append((launch, [(each.slot, each.window) for each in operands]))
        values = [result] if isinstance(result, Value) else result
        # A window counts offsets from its own start, and a result's count from the memory's.
        results = [(each.slot, each.unwindowed_spec) for each in values]
        return cls(plan.allocations, launches, results, isinstance(result, Value))

    def run(
        self,
        device: runtime.Device,
        inputs: Sequence[runtime.Tensor],
        allocate: Callable[[TensorSpec], runtime.Tensor],
    ) -> Any:
        memories = [each.memory for each in (*inputs, *map(allocate, self.allocations))]
        for launch, operands in self.launches:
            device.launch(
                launch,
                [
                    memories[slot].window(*window) if window else memories[slot]
                    for slot, window in operands
                ],
            )
        results = tuple(Tensor(device, spec, memories[slot]) for slot, spec in self.results)
        return results[0] if self.single else results


class Device(runtime.Device):
    """An open Vulkan device. Work is asynchronous, and runs as if in the order given.

    `selector` is an index or part of a name; without one, `SHADERLOOM_DEVICE` or else the best
    device is taken. `disable` and `limits` make a weaker device, in Vulkan's own names.
    Operators take their kernels from `registry`, by default the standard library.
    """

    tensor_class = Tensor

    def __init__(
        self, selector: int | str | None = None, *, registry: Registry | None = None, **options: Any
    ) -> None:
        super().__init__(selector, **options)
        self._registry = registry
        self._calls: dict[Hashable, PreparedCall] = {}
        _opened[:] = [each for each in _opened if _open(each)] + [weakref.ref(self)]

    if TYPE_CHECKING:

        def tensor(self, data: Any, storage: str = "buffer", dtype: object = None) -> Tensor: ...

        def empty(
            self, shape: int | Sequence[int], dtype: object = "float32", storage: str = "buffer"
        ) -> Tensor: ...

    @property
    def registry(self) -> Registry:
        return Registry.standard() if self._registry is None else self._registry

    def new_plan(self) -> Plan:
        return Plan(self.capabilities, self.registry, self.float64_as_float32)

    def run_operator(self, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tensors: list[Tensor] = []
        key = (op, call_key(args, tensors), *kwargs, call_key(tuple(kwargs.values()), tensors))
        for tensor in tensors:
            if tensor.device is not self:
                raise ArgumentError(f"{op.name} got tensors of {self!r} and {tensor.device!r}.")
        call = self._calls.get(key)
        if call is None:
            plan = self.new_plan()
            call = PreparedCall.of(self, plan, plan_call(plan, op, args, kwargs))
            if len(self._calls) >= _MOST_PLANS:
                self._calls.clear()
            self._calls[key] = call
        return call.run(self, tensors, self.allocate)

    def __enter__(self) -> Self:
        _entered.devices = (*getattr(_entered, "devices", ()), weakref.ref(self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.devices = getattr(_entered, "devices", ())[:-1]
        self.close()


_opened: list[weakref.ref[Device]] = []
_entered = threading.local()


def _open(reference: weakref.ref[Device]) -> Device | None:
    device = reference()
    return None if device is None or device.closed else device


def current_device() -> Device | None:
    """The device of this thread's innermost `with`, or else the one opened last."""
    references = (*_opened, *getattr(_entered, "devices", ()))
    return next(filter(None, map(_open, reversed(references))), None)


default_executors.append(current_device)
