"""Plans one call over symbolic sizes, and keeps an alternative for each way that its guards go."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from shaderloom.core.errors import UnsupportedError
from shaderloom.core.sizes import Evaluator, Guards, tracing
from shaderloom.core.specs import TensorSpec
from shaderloom.eager.running import results_in
from shaderloom.graph import memory
from shaderloom.graph.ir import Ref, split_listed
from shaderloom.ops.families.maps import copy
from shaderloom.ops.planning.arguments import map_leaves
from shaderloom.ops.planning.operator import Operator, Trait
from shaderloom.ops.planning.plan import Plan, Value

# An operator that needs the very value of a size has an alternative for each.
MAX_ALTERNATIVES = 1024


@dataclass(frozen=True, slots=True)
class View:
    """A tensor outside a plan: a view of a slot of memory that has `nbytes`."""

    slot: Hashable
    spec: TensorSpec
    nbytes: int


class Traced(NamedTuple):
    plan: Plan
    result: Any
    """As the operator returned it."""
    results: list[Value]
    written: dict[str, int]
    """Which result is the new value of each argument that it writes in place."""
    guards: Guards


def trace(
    like: Plan,
    op: Operator,
    arguments: Mapping[str, Any],
    sizes: Evaluator,
    storage: str = "buffer",
    disposable: Sequence[str] = (),
    expected: Sequence[Ref] | None = None,
) -> Traced:
    """Plan a call on views. It leaves them as they are, but for the `disposable` arguments.

    A tensor made from nothing goes to `storage`. The results must have the `expected` types.
    """
    plan = like.blank()
    named = map_leaves(arguments, lambda x: plan.input(x.spec, x.nbytes) if type(x) is View else x)
    plan.disposable = {named[name].slot for name in disposable}
    kept = set(range(len(plan.slot_bytes))) - plan.disposable
    targets = [name for name in op.writes if named.get(name) is not None]

    def planned() -> tuple[Any, Any]:
        for name in targets:
            if named[name].slot in kept or not named[name].spec.is_dense:
                named[name] = copy(named[name])
        placing = {"device": plan, "storage": storage} if op.makes_tensors else {}
        result = op.plan(plan, *split_listed(op, placing | named))
        if plan.images:
            raise UnsupportedError(
                f"{op.name} makes an image, and a graph holds only tensors. Call it on the device."
            )
        results = results_in(result)
        if expected is not None:
            _require_types(op, results, expected)
        return result, results

    (result, results), guards = tracing(sizes, planned)
    if not kept.isdisjoint(plan.written):
        raise UnsupportedError(
            f"{op.name} needs the values of sizes, and so in a graph it cannot write its "
            "arguments in place. Write a clone, and return that."
        )
    written = {k: n for k in targets for n, each in enumerate(results) if each is named[k]}
    if Trait.RAW in op.traits:
        written = {name: number for number, name in enumerate(targets)}
    return Traced(plan, result, results, written, guards)


def _require_types(op: Operator, results: Sequence[Value], expected: Sequence[Ref]) -> None:
    """Hold a call to the dtypes and shapes that the rest of the graph was recorded for."""
    wanted, got = ([(each.dtype, each.shape) for each in side] for side in (expected, results))
    if wanted != got:
        recorded, planned = (", ".join(f"{d} {s}" for d, s in side) for side in (wanted, got))
        raise UnsupportedError(f"{op.name} was recorded to give {recorded}, and gives {planned}.")


class Region(NamedTuple):
    """A part of memory that a call owns, which all of its alternatives share."""

    holds_result: bool
    number: int
    storage: str
    image_format: str


@dataclass(frozen=True, eq=False)
class Alternative:
    plan: Plan
    slots: list[int]
    """Where each slot of the plan is, among the call's inputs and then its regions."""
    needs: list[tuple[Region, TensorSpec, int]]
    """What it puts in each region, and how many bytes that takes."""
    results: tuple[View, ...]
    """Their slots are the numbers of inputs, or regions. Equal ones are one object."""


class Call:
    """All the nodes of a graph that plan alike, as those of a model's layers do.

    Its alternatives are the leaves of a decision tree, whose branches are the values of guards.
    """

    def __init__(self, plan_at: Callable[[Evaluator], Traced], outputs: Sequence[Any]) -> None:
        self._plan_at, self._outputs = plan_at, outputs
        self.tree: dict[Any, Any] = {}
        """Its root is under None. A branch is a guard, and the branches or leaves of its values."""
        self._results: dict[tuple[View, ...], tuple[View, ...]] = {}
        self.alternatives: list[Alternative] = []
        self.regions: dict[Region, int] = {}

    def alternative(self, sizes: Evaluator) -> Alternative:
        branch = self.tree.get(None)
        while type(branch) is tuple:
            guard, children = branch
            branch = children.get(sizes[guard])
        return branch or self._traced(sizes)

    def _traced(self, sizes: Evaluator) -> Alternative:
        traced = self._plan_at(sizes)
        if len(self.alternatives) >= MAX_ALTERNATIVES:
            self.tree, self.alternatives = {}, []
        children, value = self.tree, None
        for guard, found in traced.guards.items():
            children, value = children.setdefault(value, (guard, {}))[1], found
        children[value] = alternative = self._laid_out(traced)
        self.alternatives.append(alternative)
        return alternative

    def _laid_out(self, traced: Traced) -> Alternative:
        plan = traced.plan
        inputs = len(plan.slot_bytes) - len(plan.allocations)
        specs = dict(enumerate(plan.allocations, inputs))
        kinds = {
            slot: (spec.storage, "" if spec.storage == "buffer" else spec.physical.image_format)
            for slot, spec in specs.items()
        }
        kept = dict.fromkeys(each.slot for each in traced.results if each.slot >= inputs)
        regions = {slot: Region(True, number, *kinds[slot]) for number, slot in enumerate(kept)}
        # Scratch tensors share as few regions as their lifetimes allow.
        lives: dict[int, memory.Lifetime] = {}
        for step, dispatch in enumerate(plan.dispatches):
            for slot in (each.slot for each in dispatch.tensors.values()):
                if slot >= inputs and slot not in kept:
                    lives[slot] = memory.Lifetime(
                        0, lives[slot].first if slot in lives else step, step
                    )
        numbers = memory.share(list(lives.values()), [kinds[slot] for slot in lives])
        regions |= {
            slot: Region(False, n, *kinds[slot]) for slot, n in zip(lives, numbers, strict=True)
        }

        slots = list(range(len(plan.slot_bytes)))
        for slot, region in regions.items():
            slots[slot] = inputs + self.regions.setdefault(region, len(self.regions))
        needs = [(region, specs[slot], plan.slot_bytes[slot]) for slot, region in regions.items()]
        results = tuple(
            View(
                regions.get(x.slot, x.slot),
                x.slot_spec._replace(shape=ref.shape),
                plan.slot_bytes[x.slot],
            )
            for x, ref in zip(traced.results, self._outputs, strict=True)
        )
        return Alternative(plan, slots, needs, self._results.setdefault(results, results))
