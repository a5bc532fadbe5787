"""An operator's work as plain data: the tensors that it makes, and its dispatches.

Wherever a size is an integer here, it may be a symbolic `Size` instead.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, NoReturn

from shaderloom.core.capabilities import Capabilities
from shaderloom.core.dtypes import NO_STRUCTS, DType, as_dtype, float32
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.formats import ImageFormat
from shaderloom.core.specs import Described, TensorSpec, contiguous_strides, dense_spec
from shaderloom.ops.planning.arguments import leaves, normalized
from shaderloom.ops.planning.operand import Operand
from shaderloom.ops.planning.operator import Operator
from shaderloom.registry import Kernel, Registry, bindings
from shaderloom.registry.choosing import choose
from shaderloom.registry.launcher import Launcher
from shaderloom.registry.scope import Scope

Number = bool | int | float
ByteRange = tuple[int, int]
"""The offset and the size of a part of a buffer."""

RANGE_ALIGNMENT = 256


class UncountedMaskError(UnsupportedError):
    """Planning needs to know how many elements of the input in `slot` are not zero."""

    def __init__(self, slot: int) -> None:
        super().__init__(
            "The result's shape depends on a mask's values, which are not known here. "
            "Use nonzero_static, where or masked_fill."
        )
        self.slot = slot


def refuse_indirect(groups: Any) -> None:
    if any(isinstance(each, Operand) for each in leaves(groups)):
        raise UnsupportedError(
            "In a graph or an operator, groups takes integers and symbols. A tensor of counts is "
            "for Device.dispatch, and for Device.prepare with a recording."
        )


@dataclass(frozen=True, eq=False, slots=True)
class Value(Operand, Described):
    """A tensor while an operator is planned: a view of one of the plan's slots."""

    device: Plan
    slot: int
    spec: TensorSpec
    byte_range: ByteRange | None = None
    """The part of the slot that is bound, from which the spec's offset then counts."""

    def _unknown(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError("A tensor has no values inside an operator. Return it, and read that.")

    numpy = item = tolist = _unknown

    def __bool__(self) -> bool:
        return not self.device.checks_calls or self._unknown()

    @property
    def slot_spec(self) -> TensorSpec:
        """Its spec, with the offset counted from the start of the slot."""
        start = self.byte_range[0] // self.spec.physical.itemsize if self.byte_range else 0
        return self.spec._replace(offset=self.spec.offset + start)

    def strided(
        self, shape: Sequence[int], strides: Sequence[int] | None = None, shift: int = 0
    ) -> Value:
        """Return another view, `shift` elements on. It is contiguous unless strides are given."""
        offset = self.spec.offset + shift
        spec = self.spec._replace(
            shape=tuple(shape),
            strides=contiguous_strides(shape) if strides is None else tuple(strides),
            offset=0 if offset and 0 in shape else offset,
        )
        return Value(self.device, self.slot, spec, self.byte_range)

    def read_as(self, dtype: DType) -> Value:
        """The same elements under another logical dtype, which their physical one holds too."""
        return replace(self, spec=self.spec._replace(dtype=dtype))

    def bindable(self) -> Value:
        """Return this view with just its own part of a buffer that is too large to bind whole."""
        spec, plan = self.spec, self.device
        if self.byte_range or spec.storage != "buffer":
            return self
        if plan.slot_bytes[self.slot] <= plan.max_bytes:
            return self
        reaches = [(size - 1) * step for size, step in zip(spec.shape, spec.strides, strict=True)]
        width = spec.physical.itemsize
        start = (spec.offset + sum(reach for reach in reaches if reach < 0)) * width
        stop = (spec.offset + sum(reach for reach in reaches if reach > 0) + 1) * width
        start -= start % RANGE_ALIGNMENT
        spec = spec._replace(offset=spec.offset - start // width)
        return Value(plan, self.slot, spec, (start, stop - start))


@dataclass(eq=False, slots=True)
class Dispatch:
    """The one record of a kernel's launch: for eager calls, constant folding and programs."""

    kernel: Kernel
    groups: Any
    tensors: Mapping[str, Value]
    """By the names of their bindings."""
    values: dict[str, Any]
    """Push and specialization constants, and the members of uniform blocks."""
    dummies: Collection[str] = ()
    """The operands that are absent, and bound to any memory."""
    checks_tensors: bool = False
    """Whether its tensors are yet to be checked against the bindings: no launch block chose it."""


class Launched(NamedTuple):
    outputs: dict[str, Value]
    scope: Scope
    """The values of the launch block."""
    dispatch: Dispatch


@dataclass(eq=False)
class Plan:
    """Gathers what operators do to values. Its slots are its inputs, then its allocations."""

    capabilities: Capabilities
    registry: Registry
    float64_as_float32: bool = False
    slot_bytes: list[int] = field(default_factory=list)
    allocations: list[TensorSpec] = field(default_factory=list)
    dispatches: list[Dispatch] = field(default_factory=list)
    written: set[int] = field(default_factory=set)
    disposable: set[int] = field(default_factory=set)
    """The slots of inputs that nothing reads afterwards, so that a result may take their place."""
    true_counts: dict[int, int] = field(default_factory=dict)
    """The true elements of masks, by slot, where known: the caller may read an input's back."""
    specs: dict[int, TensorSpec] = field(default_factory=dict)
    """How each slot was first viewed."""
    images: set[int] = field(default_factory=set)
    """The slots whose extent and format are the user's."""
    checks_calls: bool = False
    """Whether the running definition is a user's, whose calls are checked as a program's are."""

    @property
    def max_bytes(self) -> int:
        """The most that one binding can reach."""
        return int(self.capabilities.limits["maxStorageBufferRange"])

    def blank(self) -> Plan:
        """An empty plan for the same device and registry."""
        return Plan(self.capabilities, self.registry, self.float64_as_float32)

    def checkpoint(self) -> Callable[[], None]:
        """Return a function that forgets all that is planned from now on."""
        lists: tuple[list[Any], ...] = self.slot_bytes, self.allocations, self.dispatches
        lengths, written = [len(each) for each in lists], set(self.written)

        def roll_back() -> None:
            for each, length in zip(lists, lengths, strict=True):
                del each[length:]
            self.written = written

        return roll_back

    def input(self, spec: TensorSpec, memory_bytes: int) -> Value:
        if type(spec.physical) is not DType:
            if not isinstance(spec.physical, ImageFormat):
                is_struct = spec.dtype.kind == "struct"
                raise UnsupportedError(NO_STRUCTS if is_struct else "Operators take no uint64.")
            self.images.add(len(self.slot_bytes))
        self.specs[len(self.slot_bytes)] = spec
        self.slot_bytes.append(memory_bytes)
        return Value(self, len(self.slot_bytes) - 1, spec)

    def empty(
        self, shape: int | Sequence[int], dtype: object = float32, storage: str = "buffer"
    ) -> Value:
        sizes = tuple(shape) if isinstance(shape, Sequence) else (shape,)
        return self._allocated(dense_spec(sizes, self.dtype(dtype), storage, self.capabilities))

    def refuse_images(self, op: Operator, arguments: Any) -> None:
        if any(type(each) is Value and each.slot in self.images for each in leaves(arguments)):
            raise UnsupportedError(
                f"{op.name} takes no image from Device.image, since it would not keep the extent. "
                "device.copy(image.memory, tensor.memory) moves the texels to a tensor."
            )

    def count_true(self, mask: Value) -> int:
        is_made = mask.slot >= len(self.slot_bytes) - len(self.allocations)
        if mask.slot not in self.true_counts if is_made else mask.spec != self.specs[mask.slot]:
            raise UnsupportedError(
                "A mask that sizes a result must be an argument, as it is. Compute it outside the "
                "operator, or use nonzero_static."
            )
        if mask.slot not in self.true_counts:
            raise UncountedMaskError(mask.slot)
        return self.true_counts[mask.slot]

    def dtype(self, name: object) -> DType:
        """Return the dtype that an argument names."""
        wide = name is float or str(getattr(name, "__name__", name)).endswith(("float64", "double"))
        return float32 if wide and self.float64_as_float32 else as_dtype(name)

    def choose(self, family: str, selectors: Mapping[str, Any], /, **arguments: Any) -> Scope:
        """Find the variant that `launch` would take. An argument of None is left out."""
        specs = {name: each.spec for name, each in arguments.items() if type(each) is Value}
        values = {k: v for k, v in arguments.items() if k not in specs and v is not None}
        return choose(self.registry, self.capabilities, family, selectors, specs, values)

    def launch(self, family: str, selectors: Mapping[str, Any], /, **arguments: Any) -> Launched:
        """Dispatch the best variant of a family, as its launch block says."""
        return self.launch_chosen(self.choose(family, selectors, **arguments), arguments)

    def launch_chosen(self, scope: Scope, arguments: Mapping[str, Any]) -> Launched:
        """Make the outputs that are not given, and bind a dummy for each absent operand."""
        given = {name: each for name, each in arguments.items() if type(each) is Value}
        launcher, tensors = scope.launcher, dict(given)
        dummies = [k for k, rule in launcher.operands.items() if rule.optional and k not in given]
        for name in launcher.operands:
            if name in dummies:
                tensors[name] = self._dummy(launcher, name, given)
            elif name not in given:
                tensors[name] = self._allocated(scope.spec(name))
            if tensors[name].storage != launcher.storages[name]:
                raise UnsupportedError(
                    f"'{name}' of {launcher.kernel.name} takes a {launcher.storages[name]}, and a "
                    f"tensor of {tensors[name].shape} is beyond this device's limits for one."
                )
        outputs = {name: tensors[name] for name in launcher.block.outputs}
        bound = {launcher.bindings[name].name: each for name, each in tensors.items()}
        dispatch = Dispatch(launcher.kernel, scope.groups(), bound, scope.constants(), dummies)
        self.dispatches.append(dispatch)
        self.written.update(each.slot for each in outputs.values())
        return Launched(outputs, scope, dispatch)

    def dispatch(self, kernel: Kernel, /, groups: Any, **arguments: Any) -> None:
        """Add a kernel with its grid and all of its arguments, as `Device.dispatch` takes them."""
        named = bindings.by_own_names(kernel, arguments, Value)
        refuse_indirect(groups)
        tensors = {name: each for name, each in named.items() if type(each) is Value}
        values = {name: each for name, each in named.items() if name not in tensors}
        self.dispatches.append(Dispatch(kernel, groups, tensors, values, checks_tensors=True))
        self.written.update(tensors[name].slot for name in bindings.written_names(kernel))

    def run_operator(self, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        if self.checks_calls:
            return op.plan(self, *normalized((args, dict(kwargs)), self._own))
        return op.definition(*args, **kwargs)

    def _own(self, tensor: Any) -> Any:
        if tensor.device is not self:
            raise ArgumentError("An operator can use only the tensors among its arguments.")
        return tensor

    def _allocated(self, spec: TensorSpec) -> Value:
        self.allocations.append(spec)
        return self.input(spec, spec.nbytes)

    def _dummy(self, launcher: Launcher, name: str, given: Mapping[str, Value]) -> Value:
        """Memory of the right kind for a binding that the shader will not use."""
        spec = launcher.dummy_spec(name)
        for key, each in given.items():
            suits = spec.storage == "buffer" or each.spec.physical is spec.physical
            if each.storage == spec.storage and suits and key not in launcher.block.outputs:
                return each
        return self._allocated(spec)
