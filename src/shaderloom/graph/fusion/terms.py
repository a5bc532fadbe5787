"""Elementwise calls as the rows that they dispatch, so that no rule of ATen's is written again."""

from __future__ import annotations

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass
from typing import Any

from shaderloom.core.dtypes import DType, bool_
from shaderloom.core.errors import Error
from shaderloom.core.sizes import Evaluator, Size
from shaderloom.core.specs import dense_spec
from shaderloom.graph.calls import View, trace
from shaderloom.graph.ir import Node, arguments_key, map_refs
from shaderloom.ops.families.rows import ROW_FAMILIES, ElementwiseRow, rows_of, with_rows
from shaderloom.ops.planning.arguments import leaves
from shaderloom.ops.planning.operator import Trait
from shaderloom.ops.planning.plan import Plan, Value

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
        if not node.operator or not node.matches(Trait.ELEMENTWISE) or "storage" in node.arguments:
            return None
        if any(isinstance(leaf, Size) for leaf in leaves(node.arguments)):
            return None
        # Only having dimensions or none matters to an elementwise operator's choice of rows.
        device = self._plan.capabilities
        specs = {x: dense_spec((4,) * bool(x.ndim), x.dtype, "buffer", device) for x in node.inputs}
        key = (node.operator, arguments_key(node.arguments), *map(specs.get, node.inputs))
        if key not in self._traced:
            views = map_refs(node.arguments, lambda x: View(None, specs[x], specs[x].nbytes))
            traced = trace(self._plan, node.operator, views, Evaluator({}))
            self._traced[key] = _dispatched(traced.plan, traced.result)
        term = self._traced[key]
        return term and substituted(term, node.inputs.__getitem__)


def added_rows(plan: Plan, names: Collection[str]) -> dict[str, dict[str, ElementwiseRow]]:
    """Those of these terms' rows that are users', by family and name."""
    return {
        family: {
            k: row
            for k, row in rows_of(plan.registry, family).items()
            if row.added and f"{family}_{k}" in names
        }
        for family in ROW_FAMILIES
    }


def _may_fuse(plan: Plan, family: str, name: str) -> bool:
    """A user's row needs a compiler, which must take its expression in a standard template."""
    row = rows_of(plan.registry, family)[name]
    if not (row.fusable and row.added):
        return row.fusable
    try:
        return row.parameters["chains"] and bool(
            with_rows(plan.registry.first("chain"), {family: {name: row}})
        )
    except (Error, ImportError):
        return False


def _dispatched(plan: Plan, result: Value) -> Term | None:
    """The term of a planned result, with the numbers of the plan's inputs for tensors."""
    made: dict[int, Term] = {}
    for each in plan.dispatches:
        kernel, tensors, values = each.kernel, each.tensors, each.values
        if not all(x.dtype.is_floating_point or x.dtype is bool_ for x in tensors.values()):
            return None
        if kernel.family in ROW_FAMILIES and _may_fuse(plan, kernel.family, str(kernel.axes["op"])):
            row = f"{kernel.family}_{kernel.axes['op']}"
        elif kernel.family in ("where", "cast", "copy"):
            row = "where" if kernel.family == "where" else CAST
        else:
            return None
        operands = [
            made.get(tensors[name].slot, tensors[name].slot)
            if name not in each.dummies
            else float(values[f"{name}_scalar"])
            for name in kernel.parameters["operands"]
        ]
        operands += [float(values[name]) for name in kernel.parameters["scalars"]]
        made[tensors["out"].slot] = Term(row, tuple(operands), tensors["out"].dtype)
    return made.get(result.slot)
