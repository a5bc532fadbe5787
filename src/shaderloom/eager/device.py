"""The public device, which plans each call of an operator once and then runs that plan."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from shaderloom import runtime
from shaderloom.core.errors import ArgumentError
from shaderloom.core.locks import fork_safe_lock
from shaderloom.core.profiles import Profile
from shaderloom.eager.generator import Generator
from shaderloom.eager.running import PreparedCall
from shaderloom.eager.tensor import Tensor
from shaderloom.ops.planning import current
from shaderloom.ops.planning.arguments import exact_key, normalized
from shaderloom.ops.planning.draws import SeededPlan, UnseededError
from shaderloom.ops.planning.operator import Operator
from shaderloom.ops.planning.plan import Plan, UncountedMaskError, Value
from shaderloom.registry import Registry

# In each of the two generations of a device's plans.
_MAX_PLANS, _MAX_PIPELINES = 2048, 128

_default: Device | None = None
_default_lock = fork_safe_lock()


class Device(runtime.Device):
    """An open Vulkan device. Work is asynchronous, and runs as if in the order given.

    `selector` is an index or part of a name; without one, `SHADERLOOM_DEVICE` or else the best
    device is taken. `disable` and `limits` make a weaker device, in Vulkan's own names.
    So does `like`, or else `SHADERLOOM_LIKE`: a profile, such as "android-2022".
    A `checked` device raises accesses out of bounds and races in shared memory, and prints.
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
        checked: bool | None = None,
        like: Profile | None = None,
        statistics: bool = False,
    ) -> None:
        if not isinstance(registry, Registry | None):
            raise ArgumentError(f"registry must come from Registry.load(), and is {registry!r}.")
        super().__init__(
            selector,
            disable=disable,
            limits=limits,
            float64_as_float32=float64_as_float32,
            validate=validate,
            checked=checked,
            like=like,
            statistics=statistics,
        )
        self._registry, self._generator = registry, Generator()
        self._calls: dict[Hashable, PreparedCall] = {}
        self._older_calls: dict[Hashable, PreparedCall] = {}
        self._pipelines: set[object] = set()
        """Those of the calls planned in this generation."""
        current.note_opened(self)

    if TYPE_CHECKING:

        def tensor(self, data: Any, storage: str = "buffer", dtype: object = None) -> Tensor: ...

        def empty(
            self, shape: int | Sequence[int], dtype: object = "float32", storage: str = "buffer"
        ) -> Tensor: ...

    @property
    def registry(self) -> Registry:
        return Registry.standard() if self._registry is None else self._registry

    def new_plan(self, registry: Registry | None = None) -> Plan:
        kernels = self.registry if registry is None else registry
        return Plan(self.capabilities, kernels, self.float64_as_float32)

    def manual_seed(self, seed: int) -> None:
        """Restart the random numbers of eager calls, and the seeds of programs compiled later."""
        self._generator = Generator(seed)

    def supports(
        self, op: str | Callable[..., Any], dtype: object, storage: str = "buffer"
    ) -> bool:
        """Whether an operator, or the one of this name, takes tensors of a dtype in a storage."""
        from shaderloom.eager.support import supports

        return supports(self.new_plan, op, dtype, storage)

    def run_operator(self, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        tensors: list[Tensor] = []
        key: tuple[Hashable, ...] = (op, exact_key(args, tensors))
        other: object = self
        if kwargs:
            key += (*kwargs, exact_key(tuple(kwargs.values()), tensors))
            other = kwargs.get("device") or self
        for tensor in tensors:
            if tensor.device is not self:
                other = tensor.device
        if other is not self:
            raise ArgumentError(f"{op.name} works on one device, not {self!r} and {other!r}.")
        call = self._calls.get(key) or self._plan_call(key, op, args, kwargs, tensors)
        if call.writes_inputs and len({id(each.memory) for each in tensors}) < len(tensors):
            # The plan must then know which of its inputs are one memory.
            memories = [id(each.memory) for each in tensors]
            slots = tuple(map(memories.index, memories))
            call = self._calls.get((key, slots)) or self._plan_call(
                (key, slots), op, args, kwargs, tensors, slots
            )
        if call.draws:
            tensors.append(self.tensor(self._generator.take(call.draws)))
        return call.run(self, tensors, self.allocate)

    def _plan_call(
        self,
        key: Hashable,
        op: Operator,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        tensors: Sequence[Tensor],
        slots: Sequence[int] = (),
    ) -> PreparedCall:
        if call := self._older_calls.get(key):
            return self._kept(key, call)
        true_counts: dict[int, int] = {}
        is_random = False
        while True:
            plan = SeededPlan(**vars(self.new_plan())) if is_random else self.new_plan()
            plan.true_counts = true_counts
            try:
                call = PreparedCall.of(self, plan, _planned(plan, op, args, kwargs, slots))
                break
            except UncountedMaskError as wanted:
                true_counts[wanted.slot] = int(tensors[wanted.slot].to("bool").sum(dtype="int32"))
            except UnseededError:
                if is_random:
                    raise
                is_random = True
        # A plan that depends on values serves this call alone.
        if true_counts:
            return call
        self._pipelines.update([launch.pipeline for launch, _ in call.launches])
        return self._kept(key, call)

    def _kept(self, key: Hashable, call: PreparedCall) -> PreparedCall:
        """Keep a plan. One that goes unused for a whole generation is dropped."""
        if len(self._calls) >= _MAX_PLANS or len(self._pipelines) >= _MAX_PIPELINES:
            self._older_calls, self._calls, self._pipelines = self._calls, {}, set()
        self._calls[key] = call
        return call

    def __enter__(self) -> Self:
        current.entered.devices.append(weakref.ref(self))
        return self

    def __exit__(self, *_: object) -> None:
        del current.entered.devices[-1:]
        self.close()


def _planned(
    plan: Plan, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any], slots: Sequence[int]
) -> Any:
    """Plan a call on tensors, which become the plan's inputs. `slots` may make several one."""

    def planned(tensor: Tensor) -> Value:
        value = plan.input(tensor.spec, tensor.memory.nbytes)
        return replace(value, slot=slots[value.slot]) if slots else value

    named = {name: plan if name == "device" else each for name, each in kwargs.items()}
    arguments = normalized((args, named), planned)
    if isinstance(plan, SeededPlan):
        plan.seed()
    return op.plan(plan, *arguments)


def current_device() -> Device | None:
    """The device of this thread's innermost `with`, or else the one opened last."""
    return next(current.devices(), None)


def chosen_device(device: Device | None) -> Device:
    """The device that is named, or else the current one, or else the best."""
    return device if device is not None else current_device() or _default_device()


def _default_device() -> Device:
    global _default
    with _default_lock:
        if _default is None or _default.closed:
            _default = Device()
        return _default


def open_device(device: object) -> Device:
    """The device that is named, or else the current one."""
    found = current_device() if device is None else device
    if isinstance(found, Device) and found.inherited:
        found.require_open()
    if not isinstance(found, Device) or found.closed:
        raise ArgumentError(f"A graph or a program needs an open Device, and got {found!r}.")
    return found
