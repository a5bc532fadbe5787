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
from torch._prims_common import is_contiguous_or_false
from torch.fx import GraphModule, Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from shaderloom.core.errors import UnsupportedError

_EXPANDS = ("expand", "expand_as", "broadcast_to")
_EXPANDS_EACH = ("broadcast_tensors", "meshgrid")
_MAY_COPY = ("contiguous", "flatten", "ravel", "reshape", "reshape_as", "to")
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


def written_storages(module: GraphModule) -> set[Any]:
    return {storage_of(each) for node in nodes_of(module) for each in written_by(node)} - {None}


def mend_writes(module: GraphModule) -> None:
    nodes = nodes_of(module)
    writes = [node for node in nodes if written_by(node)]
    for node in nodes:
        if _is_idle_dropout(node):
            _replace(node, torch.ops.aten.alias.default, node.all_input_nodes[0])
        elif safe := _UNSAFE_SPLITS.get(_name(node)):
            kwargs = dict(node.kwargs)
            _replace(node, safe, *([kwargs.pop("input")] if "input" in kwargs else node.args))
            node.kwargs = kwargs
        elif writes and (source := _expanded(node)) and _same_count(node, source):
            with node.graph.inserting_before(node):
                _replace(node, torch.ops.aten.view_as.default, source, node.graph.node_copy(node))
    for node in writes:
        _mend_write(node)
    for graph in {node.graph for node in nodes}:
        assert graph.owning_module
        graph.owning_module.recompile()


def _mend_write(write: Node) -> None:
    """Make a write through `expand` go to a copy, from which the changes are carried back."""
    targets = written_by(write)
    for target in targets:
        views = _views_up_to(target)
        repeatable = len(targets) == 1 and not any(_name(each) in _MAY_COPY for each in views)
        if repeatable and (source := _expanded(views[0])):
            graph, aten = write.graph, torch.ops.aten
            with graph.inserting_before(write):
                copies = {views[0]: graph.call_function(aten.clone.default, (views[0],))}
                for node in (*views[1:], write):
                    copies[node] = graph.node_copy(node, lambda each: copies.get(each, each))  # noqa: B023
                new = graph.call_function(_unexpanded, (copies[views[0]], views[0], source))
                carried = graph.call_function(aten.copy_.default, (source, new))
            _replace(write, aten.alias.default, target)
            _mend_write(carried)
        elif any(map(_is_irregular, views)):
            raise UnsupportedError(
                f"The model writes to '{target.name}' through a view that repeats elements or "
                "leaves gaps, which torch traces wrongly. Write to its base, or to a clone."
            )


def _unexpanded(new: Any, old: Any, source: Any) -> Any:
    """Of the repeats of each element, one that has changed."""
    changed = ((new != old) & ~(new.isnan() & old.isnan())).to(torch.uint8)
    for dim in _repeated_dims(old):
        first = changed.argmax(dim, keepdim=True)
        new, changed = new.gather(dim, first), changed.gather(dim, first)
    return new.flatten() if source.ndim == 1 else new[(0,) * (old.ndim - source.ndim)]


def _replace(node: Node, op: Any, *args: Any) -> None:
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


def _repeated_dims(x: Any) -> list[int]:
    flat = [n for n in range(x.ndim) if statically_known_true(x.stride(n) == 0)]
    return [n for n in flat if not statically_known_true(x.shape[n] == 1)]


def _is_irregular(node: Node) -> bool:
    fake = _tensor(node)
    if fake is None or statically_known_true(fake.numel() == 0):
        return False
    unfolds = _name(node) == "unfold" and not _same_count(node, node.all_input_nodes[0])
    return unfolds or bool(_repeated_dims(fake))


def _views_up_to(node: Node) -> list[Node]:
    """The views that lead to a node, from the last expansion or else from their base."""
    views = [node]
    while not _expanded(node) and node.all_input_nodes and _is_view(node):
        views.append(node := node.all_input_nodes[0])
    return views[::-1]


def _is_view(node: Node) -> bool:
    op, source = node.target, node.all_input_nodes[0]
    # The values of a loaded export share no storage.
    if isinstance(op, torch._ops.OpOverload) and op.is_view:
        fake = _tensor(source)
        dense = fake is not None and _name(node) != "to" and is_contiguous_or_false(fake)
        if dense or _name(node) not in _MAY_COPY:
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
