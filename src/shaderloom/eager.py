"""The public device and tensor: the runtime's, joined to the operators."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from shaderloom import runtime
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import TensorSpec
from shaderloom.ops.planning.calls import call_key, plan_call
from shaderloom.ops.planning.operand import Operand
from shaderloom.ops.planning.operator import Operator, default_executors, registry_finders
from shaderloom.ops.planning.plan import ByteRange, Plan, UncountedMaskError, Value
from shaderloom.registry import Registry

_MAX_PLANS = 2048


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


class PreparedCall(NamedTuple):
    """A plan with its pipelines made and its constants packed."""

    allocations: Sequence[TensorSpec]
    launches: Sequence[tuple[runtime.Launch, Sequence[tuple[int, ByteRange | None]]]]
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
        self,
        selector: int | str | None = None,
        *,
        registry: Registry | None = None,
        disable: Iterable[str] = (),
        limits: Mapping[str, Any] | None = None,
        float64_as_float32: bool = False,
        validate: bool | None = None,
    ) -> None:
        if not isinstance(registry, Registry | None):
            raise ArgumentError(f"registry must come from Registry.load(), and is {registry!r}.")
        super().__init__(
            selector,
            disable=disable,
            limits=limits,
            float64_as_float32=float64_as_float32,
            validate=validate,
        )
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

    def supports(
        self, op: str | Callable[..., Any], dtype: object, storage: str = "buffer"
    ) -> bool:
        """Whether an operator, or the one of this name, takes tensors of a dtype in a storage."""
        from shaderloom.ops.support import supports

        return supports(self.new_plan, op, dtype, storage)

    def run_operator(self, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tensors: list[Tensor] = []
        key = (op, call_key(args, tensors), *kwargs, call_key(tuple(kwargs.values()), tensors))
        for other in (kwargs.get("device") or self, *[tensor.device for tensor in tensors]):
            if other is not self:
                raise ArgumentError(f"{op.name} works on one device, not {self!r} and {other!r}.")
        call = self._calls.get(key)
        true_counts: dict[int, int] = {}
        while call is None:
            plan = self.new_plan()
            plan.true_counts = true_counts
            try:
                call = PreparedCall.of(self, plan, plan_call(plan, op, args, kwargs))
            except UncountedMaskError as wanted:
                true_counts[wanted.slot] = int(tensors[wanted.slot].to("bool").sum(dtype="int32"))
                continue
            # A plan that depends on values serves this call alone.
            if not true_counts:
                if len(self._calls) >= _MAX_PLANS:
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


def _open_devices() -> Iterator[Device]:
    references = (*_opened, *getattr(_entered, "devices", ()))
    return filter(None, map(_open, reversed(references)))


def current_device() -> Device | None:
    """The device of this thread's innermost `with`, or else the one opened last."""
    return next(_open_devices(), None)


default_executors.append(current_device)
registry_finders.append(lambda: (device.registry for device in _open_devices()))
