"""Decomposed RMSNorm, and batch_norm with constant statistics."""

import math
from typing import Any

import numpy as np

from shaderloom.core.dtypes import float32
from shaderloom.graph.fusion.editor import Editor
from shaderloom.graph.fusion.epilogues import steps_of
from shaderloom.graph.fusion.terms import ADD, CAST, DIV, MUL, Term, either_order
from shaderloom.graph.ir import Node, Ref
from shaderloom.ops.families.normalization import normalize_last
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import Dims, as_sizes


@operator(_traits=Trait.INTERNAL)
def rms_norm_then_mul(
    input: Value, normalized_shape: Dims, weight: Value, eps: float | None
) -> Value:
    eps = 2.0**-23 if eps is None else eps
    return normalize_last(
        "rms_norm", input, normalized_shape, weight, None, eps=eps, rounds_twice=True
    )


def fuse_rms_norm(graph: Editor, node: Node) -> Ref | None:
    """The norm is found in float32. Then it takes in the casts around it, and its weight."""
    (out,) = node.outputs
    if term := graph.term(out, CAST):
        return _narrowed(graph, term, out)
    if term := graph.term(out, MUL, DIV):
        return _normalized(graph, term, out) or _weighted(graph, term, out)
    return None


def _normalized(graph: Editor, term: Term, out: Ref) -> Ref | None:
    if term.dtype is not float32:
        return None
    candidates = [(x, _under_inverse_root(graph, operand)) for x, operand in either_order(term)]
    if term.row == DIV:
        candidates = [(term.operands[0], _under_root(graph, term.operands[1]))]
    for x, radicand in candidates:
        source, total = graph.unwidened(x), graph.term(radicand, ADD)
        if not isinstance(source, Ref) or not total or total.operands[2] != 1:
            continue
        for mean, addend in either_order(total):
            eps, shape = graph.number(addend), _mean_square_shape(graph, mean, source)
            if eps is not None and shape and total.dtype is float32 and source.shape == out.shape:
                wide = x if isinstance(x, Ref) else graph.cast(source, float32)
                return graph.call("rms_norm", out, input=wide, normalized_shape=shape, eps=eps)
    return None


def _under_root(graph: Editor, operand: Any) -> Any:
    root = graph.term(operand, "unary_sqrt")
    return root and root.operands[0]


def _under_inverse_root(graph: Editor, operand: Any) -> Any:
    term = graph.term(operand)
    match term and (term.row, *term.operands):
        case ("unary_rsqrt", radicand):
            return radicand
        case ("unary_reciprocal", root) | ("binary_div", 1.0, root):
            return _under_root(graph, root)
        case ("binary_mul", inverse, 1.0):
            return _under_inverse_root(graph, inverse)
    return None


def _mean_square_shape(graph: Editor, mean: Any, x: Ref) -> tuple[Any, ...]:
    """The last dimensions of x, if `mean` is the float32 mean of its squares over them."""
    quotient = graph.term(mean, DIV)
    node = graph.producer(quotient.operands[0], "sum") if quotient else graph.producer(mean, "mean")
    if not node or not node.arguments["keepdim"] or node.arguments["dim"] is None or not x.ndim:
        return ()
    square = graph.term(node.arguments["input"], MUL)
    if not square or any(graph.unwidened(each) is not x for each in square.operands):
        return ()
    dims = sorted(dim % x.ndim for dim in as_sizes(node.arguments["dim"]))
    shape: tuple[Any, ...] = x.shape[x.ndim - len(dims) :]
    if dims != list(range(x.ndim - len(dims), x.ndim)):
        return ()
    counted = not quotient or quotient.operands[1] == math.prod(shape)
    return shape if counted and square.dtype is node.outputs[0].dtype is float32 else ()


def _weighted(graph: Editor, term: Term, out: Ref) -> Ref | None:
    for x, operand in either_order(term) if term.row == MUL else ():
        norm = graph.sole_producer(x, "rms_norm")
        weight = operand if isinstance(operand, Ref) else graph.unwidened(operand)
        if not norm or norm.arguments["weight"] or not isinstance(weight, Ref):
            continue
        sizes = norm.arguments["normalized_shape"]
        shape = sizes if isinstance(sizes, tuple) else (sizes,)
        if x.dtype is operand.dtype is out.dtype and weight.shape == shape:
            given = {**norm.arguments, "weight": graph.cast(weight, out.dtype)}
            return graph.call(
                "rms_norm" if x.dtype is float32 else "rms_norm_then_mul", out, **given
            )
    return None


def _narrowed(graph: Editor, cast: Term, out: Ref) -> Ref | None:
    """Between casts from and to one dtype, the norm is that dtype's, which computes in float32."""
    norm = graph.sole_producer(cast.operands[0], "rms_norm")
    if not norm or norm.outputs[0].dtype is not float32:
        return None
    given = {name: graph.unwidened(norm.arguments[name]) for name in ("input", "weight")}
    if all(
        each is None or (type(each) is Ref and each.dtype is out.dtype) for each in given.values()
    ):
        return graph.call("rms_norm", out, **{**norm.arguments, **given})
    return None


def fold_batch_norm(graph: Editor, node: Node) -> Ref | None:
    """It goes into a float32 convolution's weights, or else becomes a mul and an add in float32."""
    if node.op != "batch_norm":
        return None
    x, (out,) = node.arguments["input"], node.outputs
    given = {
        name: node.arguments[name] for name in ("running_mean", "running_var", "weight", "bias")
    }
    if not all(each is None or graph.is_constant(each) for each in given.values()):
        return None
    channels = x.shape[1]
    if not isinstance(channels, int):
        return None
    scale, shift = (Ref(float32, (channels, 1, 1)) for _ in range(2))
    graph.add("scale_and_shift", [scale, shift], **given, eps=node.arguments["eps"])

    conv = graph.sole_producer(x, "conv2d")
    if conv and _may_scale_weights(graph, conv) and _scales_within_range(graph, node, conv):
        weight, bias = conv.arguments["weight"], conv.arguments["bias"]
        if bias:
            scaled = graph.call("mul", scale, input=graph.reshaped(bias, scale.shape), other=scale)
            shift = graph.call("add", shift, input=scaled, other=shift)
        by_filter = graph.reshaped(scale, (channels, 1, 1, 1))
        folded = {
            "weight": graph.call("mul", weight, input=weight, other=by_filter),
            "bias": graph.reshaped(shift, (channels,)),
        }
        return graph.call("conv2d", out, **{**conv.arguments, **folded})

    wide = graph.cast(x, float32)
    for op, operand in (("mul", scale), ("add", shift)):
        by_channel = graph.reshaped(operand, (channels, *[1] * (x.ndim - 2)))
        wide = graph.call(op, wide, input=wide, other=by_channel)
    return graph.cast(wide, out.dtype)


def _may_scale_weights(graph: Editor, conv: Node) -> bool:
    """Not if they are rounded to 16 bits, where scaled weights would round differently."""
    given, (out,) = conv.arguments, conv.outputs
    weight, bias = given["weight"], given["bias"]
    return (
        (out.dtype, out.ndim, given["fp32_precision"]) == (float32, 4, "ieee")
        and not steps_of(given)
        and all(each is None or graph.is_constant(each) for each in (weight, bias))
        and graph.uses(weight) == 1
        and graph.owns_memory(weight)
    )


@np.errstate(all="ignore")
def _scales_within_range(graph: Editor, norm: Node, conv: Node) -> bool:
    """A weight that was scaled to 0 or to infinity gives NaN where the two steps would not."""

    def values(ref: Ref | None) -> Any:
        return graph.stored(ref) if ref else np.ones(1, np.float32)

    variance, gain = (values(norm.arguments[name]) for name in ("running_var", "weight"))
    if variance is None or gain is None:
        return False
    scale = gain.ravel() / np.sqrt(variance.ravel() + np.float32(norm.arguments["eps"]))
    weight = values(conv.arguments["weight"])
    # A device may flush what is not a normal number.
    limits = np.finfo(np.float32)

    def is_normal(x: Any) -> Any:
        return (limits.smallest_normal <= abs(x)) & (abs(x) <= limits.max)

    kept = weight is None or (is_normal(weight * scale.reshape(-1, 1, 1, 1)) == is_normal(weight))
    return bool(is_normal(scale).all() and np.all(kept))
