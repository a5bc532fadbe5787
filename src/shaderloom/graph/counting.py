"""Calls whose results are sized by how many elements of a mask are true."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from shaderloom import ops
from shaderloom.core.dtypes import bool_, int32
from shaderloom.core.errors import ArgumentError
from shaderloom.core.sizes import Size
from shaderloom.core.specs import MAX_ELEMENTS
from shaderloom.graph.ir import Ref, split_listed
from shaderloom.ops.catalog import find_operator
from shaderloom.ops.families import reductions
from shaderloom.ops.families.maps import convert
from shaderloom.ops.planning.arguments import leaves, map_leaves
from shaderloom.ops.planning.operand import Operand
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value

if TYPE_CHECKING:
    from shaderloom.graph.recorder import Graph


@operator(_traits=Trait.INTERNAL)
def count_true(input: Value) -> Value:
    return reductions.sum(convert(input, bool_), dtype=int32)


@operator(_traits=Trait.INTERNAL)
def with_counts(_operator: str, _counts: Sequence[Any], **arguments: Any) -> Any:
    """Call an operator. Each count comes with the place of its mask among the call's tensors."""
    tensors = [each for each in leaves(arguments) if isinstance(each, Value)]
    plan = tensors[0].device
    plan.true_counts |= {tensors[place].slot: count for place, count in _counts}
    op = find_operator(_operator, plan.registry)
    return op.plan(plan, *split_listed(op, arguments))


class SizeReader:
    """The sizes that one graph reads from its tensors."""

    def __init__(self) -> None:
        self.tensors: dict[str, Ref] = {}
        """By the names of their symbols."""
        self.expected: tuple[int, int | None] | None = None
        """An example of the next mask's count and a bound on it, if a front end knows them."""
        self._harmless: set[Ref] = set()
        self._counts: dict[Ref, Size | int] = {}

    def call(self, graph: "Graph", op: Any, arguments: Mapping[str, Any], place: int) -> Any:
        """Record a call again, with the count of the mask at this place among its tensors."""
        tensors: list[Any] = [each for each in leaves(arguments) if isinstance(each, Operand)]
        mask, named = tensors[place], {"_operator": op.name, "_counts": (), **arguments}

        def counted(count: Size | int) -> Any:
            counts = (*named["_counts"], (place, count))
            result = graph._call(with_counts, named | {"_counts": counts})
            self._counts[mask.ref] = count
            return result

        if mask.ref in self._counts or not (most := getattr(mask.size, "high", mask.size)):
            return counted(self._counts.get(mask.ref, 0))
        at_examples = graph._maker.examples
        likely, bound = self.expected or (at_examples(mask.size), None)
        if graph._taken is not None and mask.ref not in self._harmless:
            # A branch that is not taken gets a mask with the example's count.
            first = ops.arange(mask.size, device=graph).reshape(mask.shape) < likely
            harmless = mask.to("bool").where(graph._taken, first)
            self._harmless.add(harmless.ref)
            return graph._call(op, map_leaves(arguments, lambda x: harmless if x is mask else x))
        total = graph._call(count_true, {"input": mask})
        most = min(most, bound or most)
        # The call must work at the count's example. In `x[mask] = values`, only one will do.
        sizes = [size for each in tensors for size in at_examples(each.shape)]
        errors = []
        for example in dict.fromkeys(min(size, most) for size in (likely, *sizes)):
            count = graph._read(total, 0, most if most <= MAX_ELEMENTS else None, example)
            try:
                return counted(count)
            except ArgumentError as error:
                errors.append(error)
                del self.tensors[repr(count)], graph._symbols[repr(count)]
        raise errors[0]
