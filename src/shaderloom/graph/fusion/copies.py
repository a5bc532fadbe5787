"""Drops the copies and views that change nothing. No tensor of a graph is ever overwritten."""

from shaderloom.graph.fusion.editor import Editor
from shaderloom.graph.ir import Node, Ref
from shaderloom.ops.planning.operator import Trait


def skip_copy(graph: Editor, node: Node) -> Ref | None:
    given, (out,) = node.arguments, node.outputs
    x = given.get("input")
    if not isinstance(x, Ref):
        return None
    if node.op == "to":
        return x if x.dtype is out.dtype and "storage" not in given else None
    if node.op in ("clone", "contiguous"):
        # Each of several readers might copy a strided view for itself.
        return None if graph.uses(out) > 1 and graph.producer(x, Trait.STRIDED_VIEW) else x
    if node.op in ("reshape", "expand") and x.shape == out.shape:
        return x
    if node.op == "slice" and x.shape == out.shape and isinstance(x.shape[given["dim"]], int):
        return x
    if node.op == "reshape" and (inner := graph.sole_producer(x, Trait.RESHAPE)):
        source: Ref = inner.arguments["input"]
        if source.shape == out.shape:
            return source
        return graph.call("reshape", out, input=source, shape=given["shape"])
    return None
