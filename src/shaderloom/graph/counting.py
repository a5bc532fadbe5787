"""Calls whose results are sized by how many elements of a mask are true."""

from collections.abc import Sequence
from typing import Any

from shaderloom.core.dtypes import bool_, int32
from shaderloom.graph.ir import split_listed
from shaderloom.ops.catalog import find_operator
from shaderloom.ops.families import reductions
from shaderloom.ops.families.maps import convert
from shaderloom.ops.planning.arguments import leaves
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value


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
