"""Finds a graph's writes, and mends or refuses those that torch's functionalization gets wrong.

It turns a write through `expand` into `base + sum(new - base)`, which rounds and makes NaN of
infinities, and one through `unfold` zeroes what no window covers. It takes the views that
`unsafe_split` and an idle dropout return for copies.
A graph is an export's, of ATen calls, or Dynamo's, of Python calls.
"""

import operator
import re
from functools import cache
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from shaderloom.core.errors import UnsupportedError

_EXPANDS = ("expand", "expand_as", "broadcast_to")
_EXPANDS_EACH = ("broadcast_tensors", "meshgrid")
_UNSAFE_SPLITS = {
    "unsafe_chunk": torch.ops.aten.chunk.default,
    "unsafe_split": torch.ops.aten.split.Tensor,
    "unsafe_split_with_sizes": torch.ops.aten.split_with_sizes.default,
}
_DROPOUTS = re.compile(r"(feature_)?(alpha_)?dropout([123]d)?")
_TORCH_MODULES = ("torch", "torch.nn.functional", "torch._ops.aten")
# Tensor.add_, and the functions behind x[i] = y and x += y. operator.and_ writes nothing.
_IN_PLACE = re.compile(
    r"(?!(and|or|not|is)_$)\w*[^_]_"
    r"|(__)?(setitem|i(add|sub|mul|truediv|floordiv|mod|pow|and|x?or|[lr]shift))(__)?"
)


def nodes_of(module: GraphModule) -> list[Node]:
    graphs = [each for each in module.modules() if isinstance(each, GraphModule)]
    return [node for each in graphs for node in each.graph.nodes]


def written_by(node: Node) -> list[Node]:
    name, targets = _name(node), [node.kwargs.get("out")]
    if _keeps_values(name):
        return []
    if schema := getattr(node.target, "_schema", None):
        given = dict(zip([each.name for each in schema.arguments], node.args, strict=False))
        written = [x.name for x in schema.arguments if x.alias_info and x.alias_info.is_write]
        targets = [given.get(each, node.kwargs.get(each)) for each in written]
    elif _IN_PLACE.fullmatch(name) or node.kwargs.get("inplace"):
        targets += node.args[:1]
    return [each for each in pytree.tree_leaves(targets) if isinstance(each, Node)]


def storage_of(node: Node) -> Any:
    return None if (fake := _tensor(node)) is None else fake.untyped_storage()


def mend_writes(module: GraphModule) -> None:
    nodes = nodes_of(module)
    written = {each for node in nodes for each in written_by(node)}
    for node in nodes if written else ():
        if (flaw := _flaw(node)) and (target := _first_written(node, written)):
            raise UnsupportedError(
                f"The model writes to '{target.name}' through a view that {flaw}, and torch "
                "traces such a write wrongly. Write to the tensor itself, or to a clone."
            )
    for node in nodes:
        if _is_idle_dropout(node):
            _replace(node, torch.ops.aten.alias.default, node.all_input_nodes[0])
        elif _name(node) in _UNSAFE_SPLITS:
            node.op, node.target = "call_function", _UNSAFE_SPLITS[_name(node)]
        elif written and (source := _expanded(node)) and _same_count(node, source):
            with node.graph.inserting_before(node):
                _replace(node, torch.ops.aten.view_as.default, source, node.graph.node_copy(node))
    for graph in {node.graph for node in nodes}:
        assert graph.owning_module
        graph.owning_module.recompile()


def _replace(node: Node, op: Any, *args: Node) -> None:
    """The node keeps its name, by which an export knows its outputs."""
    node.op, node.target, node.args, node.kwargs = "call_function", op, args, {}


def _is_idle_dropout(node: Node) -> bool:
    name, module = _name(node), getattr(node.target, "__module__", "")
    if not _DROPOUTS.fullmatch(name) or module not in _TORCH_MODULES:
        return False
    given = dict(zip(("input", "p", "training"), node.args, strict=False)) | node.kwargs
    training = given.get("training", given.get("train", "alpha" not in name))
    return not (training and given.get("p", 0.5))


@cache
def _keeps_values(name: str) -> bool:
    """Whether it is a call such as `unsqueeze_`, which changes only how a tensor is described."""
    packet: Any = getattr(torch.ops.aten, name, None) if name.endswith("_") else None
    tags = getattr(packet, packet.overloads()[0]).tags if hasattr(packet, "overloads") else ()
    return name == "requires_grad_" or torch.Tag.inplace_view in tags


def _flaw(node: Node) -> str:
    fake = _tensor(node)
    if fake is None or statically_known_true(fake.numel() == 0):
        return ""
    for size, stride in zip(fake.shape, fake.stride(), strict=True):
        if statically_known_true(stride == 0) and not statically_known_true(size == 1):
            return "repeats elements, as expand does"
    if _name(node) == "unfold" and not _same_count(node, node.all_input_nodes[0]):
        return "unfold made, with windows that overlap or leave gaps"
    return ""


def _first_written(node: Node, written: set[Node]) -> Node | None:
    """The node or a view of it, if one is written."""
    if node in written:
        return node
    views = [user for user in node.users if _is_view(user, node)]
    return next(filter(None, (_first_written(view, written) for view in views)), None)


def _is_view(node: Node, source: Node) -> bool:
    if node.all_input_nodes[0] is not source:
        return False
    # The values of a loaded export share no storage.
    op = node.target
    if isinstance(op, torch._ops.OpOverload) and op.is_view and not op._can_decompose():
        return True
    shared = {each.untyped_storage() for each in _tensors(source)}
    is_item = op is operator.getitem and _tensor(source) is None
    return is_item or any(each.untyped_storage() in shared for each in _tensors(node))


def _expanded(node: Node) -> Node | None:
    """The node of which this one is an expansion."""
    if _name(node) in _EXPANDS:
        return node.all_input_nodes[0]
    if node.target is operator.getitem:
        call, index = node.args
        if isinstance(call, Node) and isinstance(index, int) and _name(call) in _EXPANDS_EACH:
            source: Node = pytree.tree_leaves(call.args)[index]
            return source
    return None


def _same_count(node: Node, source: Node) -> bool:
    a, b = _tensor(node), _tensor(source)
    return a is not None and b is not None and statically_known_true(a.numel() == b.numel())


def _name(node: Node) -> str:
    if node.op == "call_method":
        return str(node.target)
    return getattr(node.target, "__name__", "").partition(".")[0]


def _value(node: Node) -> Any:
    return node.meta.get("val", node.meta.get("example_value"))


def _tensors(node: Node) -> list[torch.Tensor]:
    leaves = pytree.tree_leaves(_value(node))
    return [x for x in leaves if isinstance(x, torch.Tensor) and x.layout is torch.strided]


def _tensor(node: Node) -> torch.Tensor | None:
    return next(iter(_tensors(node)), None) if isinstance(_value(node), torch.Tensor) else None
