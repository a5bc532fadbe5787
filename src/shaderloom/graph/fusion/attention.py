"""Attention decomposed into two matmuls and a softmax, and key heads repeated for it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from shaderloom.core.dtypes import DType, bool_, float32
from shaderloom.graph.fusion.editor import Editor
from shaderloom.graph.fusion.epilogues import steps_of
from shaderloom.graph.fusion.terms import ADD, DIV, MUL, Term, either_order
from shaderloom.graph.ir import Dimension, Node, Ref
from shaderloom.ops.families.attention import MAX_HEAD_SIZE, MAX_KEYS_PER_SPLIT, attention
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value

_MATMULS = ("matmul", "bmm", "mm")
_MAX_STEPS = 10
# Adding a score to a float32 or bfloat16 fill this low leaves the fill as it is.
_ABSORBING = -1e30


@operator(_traits=Trait.INTERNAL)
def decomposed_attention(
    query: Value,
    key: Value,
    value: Value,
    attn_mask: Value | None,
    scale: float,
    fill: float | None,
    fills_where: bool,
    rounds_scores: bool,
    zero_if_masked: bool,
    enable_gqa: bool = False,
) -> Value:
    """With a `fill`, it replaces the scores at which the boolean mask equals `fills_where`."""
    constants: dict[str, Any] = {"zero_if_masked": zero_if_masked, "rounds_scores": rounds_scores}
    if fill is not None:
        constants |= {"fills": True, "fills_where": fills_where, "fill": fill}
    return attention(query, key, value, attn_mask, False, scale, enable_gqa, **constants)


class _Mask(NamedTuple):
    """Added to the scores; or with a `fill`, where to replace them."""

    tensor: Ref
    fill: float | None = None
    fills_where: bool = False


@dataclass(frozen=True)
class _Scores:
    matmul: Node
    scale: float = 1.0
    masks: tuple[_Mask, ...] = ()
    masked_shape: tuple[Dimension, ...] | None = None
    masked_dtype: DType = float32


def fuse_attention(graph: Editor, node: Node) -> Ref | None:
    if node.op not in _MATMULS or steps_of(node.arguments):
        return None
    (weights, value), (out,) = node.inputs, node.outputs
    softmax, zero_if_masked = _softmax_before(graph, weights, out.dtype)
    if not softmax or not (scores := _scores(graph, softmax.arguments["input"], out.dtype)):
        return None
    (query, keys), (raw,) = scores.matmul.inputs, scores.matmul.outputs
    if min(query.ndim, keys.ndim, value.ndim) < 2 or out.shape[:-1] != weights.shape[:-1]:
        return None
    if not _suits_kernel(query, value):
        return None
    batch = (scores.masked_shape or softmax.outputs[0].shape)[:-2]
    # Operands may broadcast, unless their batches are to be cut up in another way.
    owners = ((query, raw), (keys, raw), (value, weights))
    if not all(batch == own.shape[:-2] or x.shape[:-2] == own.shape[:-2] for x, own in owners):
        return None
    mask = _one_mask(graph, scores)
    if scores.masks and not mask:
        return None
    query, keys, value = (
        x if batch == own.shape[:-2] else graph.reshaped(x, (*batch, *x.shape[-2:]))
        for x, own in owners
    )
    fused = graph.call(
        "decomposed_attention",
        Ref(out.dtype, (*batch, *out.shape[-2:])),
        query=query,
        key=graph.transposed(keys),
        value=value,
        attn_mask=mask and mask.tensor,
        scale=scores.scale,
        fill=mask and mask.fill,
        fills_where=bool(mask and mask.fills_where),
        rounds_scores=scores.masked_dtype is not float32,
        zero_if_masked=zero_if_masked,
    )
    return graph.reshaped(fused, out.shape)


def _suits_kernel(query: Ref, value: Ref) -> bool:
    key_size, (keys, value_size) = query.shape[-1], value.shape[-2:]
    if not isinstance(key_size, int) or not isinstance(value_size, int):
        return False
    few_keys = isinstance(keys, int) and keys <= MAX_KEYS_PER_SPLIT
    return max(key_size, value_size) <= MAX_HEAD_SIZE and (value_size % 4 == 0 or few_keys)


def _same_matrices(node: Node | None, dtype: DType) -> Ref | None:
    """The input of a cast, or of a reshape of the batch dimensions alone."""
    if not node or not node.matches("to", Trait.RESHAPE) or "storage" in node.arguments:
        return None
    x: Ref = node.arguments["input"]
    kept = x.dtype in (dtype, float32) and x.shape[-2:] == node.outputs[0].shape[-2:]
    return x if kept else None


def _softmax_before(graph: Editor, weights: Ref, dtype: DType) -> tuple[Node | None, bool]:
    """The softmax that gives the weights, and whether fully masked rows are then set to 0."""
    while source := _same_matrices(graph.sole_producer(weights), dtype):
        weights = source
    zeroing = graph.term(weights, "where") if graph.uses(weights) == 1 else None
    softmax = graph.sole_producer(zeroing.operands[2] if zeroing else weights, "softmax")
    last = (-1, weights.ndim - 1)
    if not softmax or weights.ndim < 2 or softmax.arguments["dim"] not in last:
        return None, False
    scores = softmax.arguments["input"]
    if scores.shape != weights.shape or graph.uses(scores) > 1 + bool(zeroing):
        return None, False
    if not zeroing:
        return softmax, False
    rows = graph.producer(zeroing.operands[0], "all")
    if not rows or not rows.arguments["keepdim"] or rows.arguments["dim"] not in last:
        return None, False
    masked = graph.term(rows.arguments["input"], "binary_eq")
    safe = masked and masked.operands == (scores, -math.inf)
    return softmax if safe and graph.number(zeroing.operands[1]) == 0 else None, True


def _scores(graph: Editor, x: Ref, dtype: DType, steps: int = _MAX_STEPS) -> _Scores | None:
    """Read a tensor as a matmul of `dtype` that was scaled and then masked."""
    node = graph.producer(x)
    if not node or not steps or x.dtype not in (dtype, float32):
        return None
    if node.op in _MATMULS:
        return _Scores(node) if x.dtype is dtype and not steps_of(node.arguments) else None
    if source := _same_matrices(node, dtype):
        return _scores(graph, source, dtype, steps - 1) if graph.uses(source) == 1 else None
    for operand, step in _readings(graph, graph.term(x)):
        source = graph.unwidened(operand) if isinstance(operand, Term) else operand
        if not isinstance(source, Ref) or source.shape != x.shape or graph.uses(source) > 1:
            continue
        if not (scores := _scores(graph, source, dtype, steps - 1)):
            continue
        if isinstance(step, float):
            return None if scores.masks else replace(scores, scale=scores.scale * step)
        if scores.masked_shape in (None, x.shape) and step.tensor.dtype in (bool_, float32, dtype):
            masks = (*scores.masks, step)
            return replace(scores, masks=masks, masked_shape=x.shape, masked_dtype=x.dtype)
    return None


def _readings(graph: Editor, term: Term | None) -> Iterator[tuple[Any, float | _Mask]]:
    """Each way to see a term as a scale or a mask on one of its operands."""
    if term is None:
        return
    if term.row in (MUL, DIV):
        for x, other in either_order(term)[: 2 if term.row == MUL else 1]:
            if (number := graph.number(other)) and 1e-15 < abs(number) < 1e15:
                yield x, number if term.row == MUL else 1 / number
    elif term.row == ADD and term.operands[2] == 1:
        for x, other in either_order(term):
            mask = other if isinstance(other, Ref) else graph.unwidened(other)
            if isinstance(mask, Ref):
                yield x, _Mask(mask)
    elif term.row == "where" and isinstance(term.operands[0], Ref):
        condition, yes, no = term.operands
        for x, other, fills_where in ((yes, no, False), (no, yes, True)):
            if (fill := graph.number(other)) is not None and fill < math.inf:
                yield x, _Mask(condition, fill, fills_where)


def _one_mask(graph: Editor, scores: _Scores) -> _Mask | None:
    """The kernel takes one mask. A low enough fill and an added mask can be made one."""
    if len(scores.masks) != 2:
        return scores.masks[0] if len(scores.masks) == 1 else None
    (condition, fill, fills_where), (added, second_fill, _) = scores.masks
    if fill is None or fill > _ABSORBING or second_fill is not None:
        return None
    if added.dtype is not scores.masked_dtype:
        return None
    rank = max(condition.ndim, added.ndim)
    shapes = [(1,) * (rank - each.ndim) + each.shape for each in (condition, added)]
    like = Ref(added.dtype, tuple(b if a == 1 else a for a, b in zip(*shapes, strict=True)))
    filled = graph.call("add", added, input=added, other=fill)
    yes, no = (filled, added) if fills_where else (added, filled)
    return _Mask(graph.call("where", like, condition=condition, input=yes, other=no))


def share_heads(graph: Editor, node: Node) -> Ref | None:
    """Keys and values whose heads were repeated are read as they were, with enable_gqa."""
    if node.op not in ("scaled_dot_product_attention", "decomposed_attention"):
        return None
    given = node.arguments
    query, key, value = (given[name] for name in ("query", "key", "value"))
    if min(query.ndim, key.ndim, value.ndim) < 3:
        return None
    if not query.shape[-3] == key.shape[-3] == value.shape[-3]:
        return None
    shared = {name: x for name in ("key", "value") if (x := _unrepeated(graph, given[name]))}
    if not shared:
        return None
    return graph.call(node.op, node.outputs[0], **{**given, **shared, "enable_gqa": True})


def _unrepeated(graph: Editor, x: Ref) -> Ref | None:
    """Undo [..., heads, 1, S, E] -> [..., heads, n, S, E] -> [..., heads * n, S, E]."""
    repeated = x
    while node := graph.producer(repeated, "reshape", "clone", "contiguous"):
        repeated = node.arguments["input"]
    if not (expand := graph.producer(repeated, "expand")) or repeated.ndim != x.ndim + 1:
        return None
    source, heads = expand.arguments["input"], repeated.shape[-4]
    before, after = x.shape[:-3], x.shape[-2:]
    if not isinstance(heads, int) or not heads or not isinstance(repeated.shape[-3], int):
        return None
    if source.shape != (*before, heads, 1, *after):
        return None
    if repeated.shape != (*before, heads, repeated.shape[-3], *after):
        return None
    return graph.reshaped(source, (*before, heads, *after))
