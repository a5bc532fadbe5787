"""Elementwise calls as the rows that they dispatch, so that no rule of ATen's is written again."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

from shaderloom.core.dtypes import DType, bool_
from shaderloom.graph.ir import Node, Ref, exact_key, leaves, map_leaves
from shaderloom.graph.operators import blank, call_operator, find_operator
from shaderloom.graph.sizes import Size
from shaderloom.ops.families import elementwise, rows
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.ops.planning.strided import SCALAR

CAST = "cast"
ADD, MUL, DIV = "binary_add", "binary_mul", "binary_div"


@dataclass(frozen=True, eq=False)
class Term:
    """A row, such as "binary_add", whose result is rounded to `dtype`."""

    row: str
    operands: tuple[Any, ...]
    """Tensors, terms and floats: the row's operands, then its scalars."""
    dtype: DType


def either_order(term: Term) -> list[tuple[Any, Any]]:
    a, b = term.operands[:2]
    return [(a, b), (b, a)]


def substituted(term: Term, change: Callable[[Any], Any]) -> Term:
    """Replace each tensor. A term that is read twice stays one term."""
    done: dict[Term, Term] = {}

    def visit(each: Any) -> Any:
        if not isinstance(each, Term):
            return each if isinstance(each, float) else change(each)
        if each not in done:
            done[each] = Term(each.row, tuple(map(visit, each.operands)), each.dtype)
        return done[each]

    result: Term = visit(term)
    return result


class Tracer:
    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._traced: dict[Hashable, Term | None] = {}

    def term(self, node: Node) -> Term | None:
        """What a node computes, if it is elementwise on floats and booleans alone."""
        if not node.is_operator or "storage" in node.arguments:
            return None
        op = find_operator(node.op, self._plan.registry)
        if node.op != "to" and op.definition.__module__ not in (
            elementwise.__name__,
            rows.__name__,
        ):
            return None
        if any(isinstance(leaf, Size) for leaf in leaves(node.arguments)):
            return None
        refs = list(dict.fromkeys(node.inputs))
        plan = blank(self._plan)
        # Only having dimensions or none matters to an elementwise operator's choice of rows.
        values = {ref: plan.empty((4,) * bool(ref.ndim), ref.dtype, "buffer") for ref in refs}
        arguments = map_leaves(node.arguments, lambda x: values[x] if isinstance(x, Ref) else x)
        key = (node.op, exact_key(arguments), *[refs.index(ref) for ref in node.inputs])
        if key not in self._traced:
            result = call_operator(plan, op, arguments)
            assert isinstance(result, Value)
            self._traced[key] = _dispatched(plan, result)
        traced = self._traced[key]
        return traced and substituted(traced, refs.__getitem__)


def _dispatched(plan: Plan, result: Value) -> Term | None:
    """The term of a planned result, with the numbers of the plan's inputs for tensors."""
    made: dict[int, Term] = {}
    for each in plan.dispatches:
        kernel, tensors, values = each.kernel, each.tensors, each.values
        if kernel.family not in ("unary", "binary", "where", "cast", "copy") or not all(
            x.dtype.is_floating_point or x.dtype is bool_ for x in tensors.values()
        ):
            return None
        operands = [
            float(values[f"{name}_scalar"])
            if values[f"{name}_access"] == SCALAR
            else made.get(tensors[name].slot, tensors[name].slot)
            for name in kernel.parameters["operands"]
        ]
        operands += [float(values[name]) for name in kernel.parameters["scalars"]]
        row = "where" if kernel.family == "where" else CAST
        if "op" in kernel.axes:
            row = f"{kernel.family}_{kernel.axes['op']}"
        made[tensors["out"].slot] = Term(row, tuple(operands), tensors["out"].dtype)
    return made.get(result.slot)
