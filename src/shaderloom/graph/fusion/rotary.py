"""The rotary embedding, x * cos + cat(-second_half, first_half) * sin, as one chain."""

from itertools import product
from typing import Any

from shaderloom.graph.fusion.chain_kernel import max_tensors, run_term
from shaderloom.graph.fusion.editor import Editor
from shaderloom.graph.fusion.terms import ADD, MUL, Term, either_order
from shaderloom.graph.ir import Node, Ref
from shaderloom.ops.families import views
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import broadcast_to


@operator(_traits=Trait.INTERNAL)
def rotary(input: Value, cos: Value, signed_sin: Value) -> Value:
    """input * cos + (input with its halves swapped) * signed_sin."""
    # As in torch the result is laid out as the input is, so that attention can join its heads.
    outer = sorted(range(input.ndim - 1), key=lambda dim: -input.spec.strides[dim])
    order = [*outer, input.ndim - 1]
    shape = [input.shape[dim] for dim in order]

    def halves(each: Value) -> Value:
        ordered = views.permute(broadcast_to(each, input.shape), order)
        *strides, step = ordered.spec.strides
        half = shape[-1] // 2
        return ordered.strided((*shape[:-1], 2, half), (*strides, half * step, step))

    x = halves(input)
    plain: Term | Value = Term(MUL, (x, halves(cos)), x.dtype)
    if max_tensors(input.device) < 4:
        plain = x * halves(cos)
    turned = Term(MUL, (views.reversed_view(x, [x.ndim - 2]), halves(signed_sin)), x.dtype)
    total = Term(ADD, (plain, turned, 1.0), x.dtype)
    out = views.reshape(run_term(input.device, total), shape)
    return views.permute(out, [order.index(dim) for dim in range(input.ndim)])


def fuse_rotary(graph: Editor, node: Node) -> Ref | None:
    (out,) = node.outputs
    total = graph.term(out, ADD)
    if not total or total.operands[2] != 1 or not out.dtype.is_floating_point:
        return None
    if not all(graph.sole_producer(each) for each in total.operands[:2]):
        return None
    for terms in either_order(total):
        plain, turned = (graph.term(each, MUL) for each in terms)
        if not plain or not turned:
            return None
        for (x, cos), (rotated, sin) in product(either_order(plain), either_order(turned)):
            if (
                all(_spans_rows(each, out) for each in (x, cos, sin))
                and x.shape == out.shape
                and _is_rotation(graph, rotated, x)
            ):
                half = x.shape[-1] // 2
                # Every layer shares this node.
                signs = graph.vector([-1.0] * half + [1.0] * half, x.dtype)
                signed = graph.call("mul", sin, input=sin, other=signs)
                return graph.call("rotary", out, input=x, cos=cos, signed_sin=signed)
    return None


def _spans_rows(x: Any, out: Ref) -> bool:
    return isinstance(x, Ref) and x.dtype is out.dtype and x.shape[-1:] == out.shape[-1:]


def _is_rotation(graph: Editor, rotated: Any, x: Ref) -> bool:
    cat = graph.sole_producer(rotated, "cat")
    if not cat or len(cat.arguments["tensors"]) != 2 or rotated.shape != x.shape:
        return False
    size, (negated, first) = x.shape[-1], cat.arguments["tensors"]
    negation = graph.term(negated, "unary_neg")
    if not negation or not isinstance(size, int) or size % 2 or not size:
        return False
    halves = [_columns(graph, each, x, size) for each in (first, negation.operands[0])]
    return halves == [range(size // 2), range(size // 2, size)]


def _columns(graph: Editor, part: Any, x: Ref, size: int) -> range | None:
    """Which columns of x a tensor is, if it is a cut of the last dimension alone."""
    node = graph.producer(part, "slice", "split", "getitem")
    if not node or node.inputs != [x] or part.shape[:-1] != x.shape[:-1]:
        return None
    given = node.arguments
    if node.op == "getitem":
        *others, cut = given["key"] or (None,)
        if others not in ([...], [slice(None)] * (x.ndim - 1)) or not isinstance(cut, slice):
            return None
    elif given["dim"] % x.ndim != x.ndim - 1:
        return None
    elif node.op == "slice":
        cut = slice(given["start"], given["end"], given["step"])
    else:
        widths: list[Any] = [each.shape[-1] for each in node.outputs]
        before = sum(widths[: node.outputs.index(part)])
        cut = slice(before, before + part.shape[-1])
    fixed = all(isinstance(each, int | None) for each in (cut.start, cut.stop, cut.step))
    return range(size)[cut] if fixed else None
