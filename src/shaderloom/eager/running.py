"""The one runner of plans: for eager calls, constant folding and programs."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any, NamedTuple, Self

from shaderloom import runtime
from shaderloom.core.errors import ArgumentError
from shaderloom.core.sizes import Evaluator, Size
from shaderloom.core.specs import TensorSpec
from shaderloom.eager.tensor import Tensor
from shaderloom.ops.planning.arguments import leaves, map_leaves
from shaderloom.ops.planning.draws import SeededPlan
from shaderloom.ops.planning.plan import Dispatch, Plan, Value
from shaderloom.runtime import Launch, Memory

Picker = Callable[[Sequence[Memory]], Sequence[Memory]]
"""Takes the memory of each slot, and gives those of one launch."""
_MAY_BE_SYMBOLIC = frozenset((Size, tuple, list))


class PreparedCall(NamedTuple):
    """A plan with its pipelines made and its constants packed."""

    allocations: Sequence[TensorSpec]
    launches: Sequence[tuple[Launch, Picker]]
    results: Sequence[tuple[int, TensorSpec]]
    structure: Any
    """What the operator returned, with None for each tensor."""
    writes_inputs: bool
    draws: int = 0
    """If it draws random numbers, its last input is a generator's state."""

    @classmethod
    def of(cls, device: runtime.Device, plan: Plan, result: Any) -> Self:
        launches = prepare(device, plan, Evaluator({}), range(len(plan.slot_bytes)))
        results = [(each.slot, each.slot_spec) for each in results_in(result)]
        structure, inputs = map_leaves(result, lambda _: None), len(plan.slot_bytes)
        writes_inputs = min(plan.written, default=inputs) < inputs - len(plan.allocations)
        draws = plan.draws if isinstance(plan, SeededPlan) else 0
        return cls(plan.allocations, launches, results, structure, writes_inputs, draws)

    def run(
        self,
        device: runtime.Device,
        inputs: Sequence[runtime.Tensor],
        allocate: Callable[[TensorSpec], runtime.Tensor],
    ) -> Any:
        memories = [each.memory for each in (*inputs, *map(allocate, self.allocations))]
        for launch, pick in self.launches:
            device.launch(launch, pick(memories))
        results = [Tensor(device, spec, memories[slot]) for slot, spec in self.results]
        if self.structure is None:
            return results[0] if results else None
        return map_leaves(self.structure, lambda _: results.pop(0))


def results_in(result: Any) -> list[Value]:
    """The tensors that an operator returned."""
    found = [] if result is None else leaves(result)
    for each in found:
        if not isinstance(each, Value):
            raise ArgumentError(
                f"An operator returns tensors made from its arguments, not {each!r}."
            )
    return found


def prepare(
    device: runtime.Device, plan: Plan, sizes: Evaluator, slots: Sequence[int], exact: bool = False
) -> list[tuple[Launch, Picker]]:
    """Settle a plan's dispatches at one binding of its sizes.

    `slots` says where each slot's memory will be. It may be longer than the slot: it is cut to size
    for a shader that measures it, and for all with `exact` or on a checked device.
    """
    prepared = []
    for dispatch in plan.dispatches:
        if dispatch.checks_tensors or dispatch.kernel.has_uniform_blocks:
            launch, operands = _checked(device, dispatch, sizes)
        else:
            values = {
                name: sizes(each) if type(each) in _MAY_BE_SYMBOLIC else each
                for name, each in dispatch.values.items()
            }
            launch = device.prepare(dispatch.kernel, sizes(dispatch.groups), values)
            operands = [dispatch.tensors[name] for name in launch.binding_names]
        if launch.pieces:
            cuts = exact or device.checked or dispatch.kernel.measures_buffers
            prepared.append((launch, _picker(operands, sizes, slots, cuts)))
    return prepared


class _Unplaced(Memory):
    """Stands for a tensor's memory while arguments are checked."""

    __slots__ = ("value",)

    def __init__(self, value: Value, nbytes: int) -> None:
        self.value, self.nbytes = value, nbytes


def _checked(
    device: runtime.Device, dispatch: Dispatch, sizes: Evaluator
) -> tuple[Launch, list[Any]]:
    """Take the way of `Device.dispatch`, which checks tensors and fills uniform blocks."""
    groups, arguments = map_leaves((dispatch.groups, dispatch.values), sizes)
    for name, each in dispatch.tensors.items():
        memory = _Unplaced(each, sizes(each.device.slot_bytes[each.slot]))
        tensor = runtime.Tensor(device, each.spec.at(sizes), memory)
        arguments[name] = tensor if dispatch.checks_tensors else memory
    launch, memories = device.bind(dispatch.kernel, groups, arguments)
    return launch, [each.value if isinstance(each, _Unplaced) else each for each in memories]


def _picker(operands: Sequence[Any], sizes: Evaluator, slots: Sequence[int], cuts: bool) -> Picker:
    """An operand is a tensor of the plan, or the memory of a uniform block.

    Pickers that take the same parts of the same slots are one object, which can serve as a key.
    """
    parts = list[Any]()
    for each in operands:
        if isinstance(each, Memory):
            parts.append(each)
        elif each.byte_range:
            parts.append((slots[each.slot], *sizes(each.byte_range)))
        elif cuts and each.storage == "buffer":
            parts.append((slots[each.slot], 0, sizes(each.device.slot_bytes[each.slot])))
        else:
            parts.append(slots[each.slot])
    # The cache must keep no memory alive.
    is_plain = not any(isinstance(each, Memory) for each in parts)
    return (_picking if is_plain else _picking.__wrapped__)(*parts)


@lru_cache(maxsize=4096)
def _picking(*parts: Any) -> Picker:
    if len(parts) > 1 and all(type(each) is int for each in parts):
        return operator.itemgetter(*parts)

    def picked(part: Any, held: Sequence[Memory]) -> Memory:
        if not isinstance(part, tuple):
            return part if isinstance(part, Memory) else held[int(part)]
        memory: Memory = held[part[0]]
        return memory if memory.nbytes == part[2] else memory.window(*part[1:])

    return lambda held: [picked(each, held) for each in parts]
