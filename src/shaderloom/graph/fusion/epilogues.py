"""Moves an activation, a multiplication and an addition, in that order, into a GEMM."""

from collections.abc import Iterator, Mapping
from typing import Any

from shaderloom.core.dtypes import float32
from shaderloom.graph.fusion.editor import Editor
from shaderloom.graph.fusion.terms import ADD, MUL, Term
from shaderloom.graph.ir import Node, Ref
from shaderloom.ops.families.epilogue import activations
from shaderloom.ops.planning.operator import Trait

_STEPS = ("activation", "mul", "add", "expression")


def steps_of(arguments: Mapping[str, Any]) -> list[str]:
    """The steps that a GEMM's epilogue has."""
    return [step for step in _STEPS if arguments[step] is not None]


def fuse_epilogue(graph: Editor, node: Node) -> Ref | None:
    (out,) = node.outputs
    for x, step, given in _matches(graph, graph.term(out)):
        if not isinstance(x, Ref) or x.dtype is not out.dtype or x.shape != out.shape:
            continue
        source = x
        while view := graph.sole_producer(source, Trait.RESHAPE):
            source = view.arguments["input"]
        gemm = graph.sole_producer(source, Trait.EPILOGUE)
        if not gemm or graph.is_constant(source):
            continue
        arguments = _with_room_for(gemm, step)
        if arguments is None:
            continue
        if step != "activation" and not isinstance(given[step], float):
            given[step] = _operand_for(graph, given[step], x, source)
        if given[step] is not None:
            fused = graph.call(gemm.op, source, **arguments | given | {"rounding": "eager"})
            return graph.reshaped(fused, out.shape)
    return None


def _matches(graph: Editor, term: Term | None) -> Iterator[tuple[Any, str, dict[str, Any]]]:
    """Each way to see a term as a step after one of its operands, with that step's arguments."""
    if term is None:
        return
    x, *others = term.operands
    name = term.row.removeprefix("unary_")
    if term.row == MUL or (term.row == ADD and others[1] == 1):
        step = "mul" if term.row == MUL else "add"
        yield x, step, {step: others[0]}
        yield others[0], step, {step: x}
    elif term.row == ADD and others[1] == -1 and isinstance(others[0], float):
        yield x, "add", {"add": -others[0]}
    elif name != term.row and name in activations(graph.plan):
        yield x, "activation", {"activation": name, "activation_args": tuple(others)}


def _with_room_for(gemm: Node, step: str) -> dict[str, Any] | None:
    """The GEMM's arguments, if the step can follow those that it has and each still round."""
    arguments = dict(gemm.arguments)
    steps, wide = steps_of(arguments), gemm.outputs[0].dtype is float32
    takes_bias = gemm.op in ("linear", "quantized_linear") and arguments["bias"] is None
    # A bias is added before the sum is rounded, which only float32 cannot tell.
    if wide and takes_bias and steps == ["add"] and isinstance(arguments["add"], Ref):
        return arguments | {"bias": arguments["add"], "add": None}
    if not steps:
        return arguments
    in_order = _STEPS.index(steps[-1]) < _STEPS.index(step)
    return arguments if in_order and (wide or arguments["rounding"] == "eager") else None


def _operand_for(graph: Editor, operand: Any, x: Ref, source: Ref) -> Ref | None:
    """An operand of `x` as one of `source`, of which x is a reshape, if that takes no copy."""
    if not isinstance(operand, Ref) or operand.dtype is not x.dtype:
        return None
    shape = operand.shape
    while shape[:1] == (1,):
        shape = shape[1:]
    last = slice(-len(shape), None)
    if x.shape == source.shape:
        return operand
    if not shape or x.shape[last] == source.shape[last]:
        return graph.reshaped(operand, shape)
    return graph.reshaped(operand, source.shape) if operand.shape == x.shape else None
