"""Rids an exported graph of in-place calls and of nested graphs.

torch does so by tracing it again, which takes longer than all the rest of compiling. So the
plain case, in which no alias is left to see a write, is rewritten here.
"""

import copy
import operator
import warnings
from typing import Any, NamedTuple

import torch
from torch._export.utils import _get_decomp_for_cia
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind, OutputSpec, TensorArgument
from torch.fx import GraphModule, Node
from torch.utils import _pytree as pytree

from shaderloom.core.errors import UnsupportedError
from shaderloom.torch.decomposition import keeping_final, mutates
from shaderloom.torch.writes import mend_writes, nodes_of

_WRITES = {
    InputKind.BUFFER: OutputKind.BUFFER_MUTATION,
    InputKind.USER_INPUT: OutputKind.USER_INPUT_MUTATION,
}
# These may return a view of an input, and neither their schemas nor their tags say so.
_HIDDEN_VIEWS = ("broadcast_tensors", "einsum", "meshgrid", "sum_to_size", "type_as")


class Functional(NamedTuple):
    exported: ExportedProgram
    module: GraphModule
    output_specs: list[OutputSpec]


def make_functional(exported: ExportedProgram) -> Functional:
    if rewritten := _rewritten(exported):
        return rewritten
    mended = copy.copy(exported)
    mended._graph_module = copy.deepcopy(exported.graph_module)
    mend_writes(mended.graph_module)
    called: list[Any] = [node.target for node in nodes_of(mended.graph_module)]
    table: Any = {op: _get_decomp_for_cia(op) for op in called if _hides_view(op)}
    with warnings.catch_warnings(), keeping_final():
        # torch warns of its own use of its pytrees.
        warnings.simplefilter("ignore", FutureWarning)
        try:
            traced = mended.run_decompositions(table)
        except (AssertionError, RuntimeError) as error:
            raise UnsupportedError(f"torch cannot trace the model's writes: {error}") from error
    return Functional(traced, traced.graph_module, traced.graph_signature.output_specs)


def wrapped_call(op: Any, args: Any) -> tuple[Any, Any] | None:
    """The graph and the operands of a call that only sets a mode which changes no value."""
    name = op.__name__ if isinstance(op, torch._ops.HigherOrderOperator) else ""
    if name == "wrap_with_set_grad_enabled":
        return args[1], args[2:]
    if name == "wrap_with_autocast" and not args[2]:
        return args[4], args[5:]
    return None


def _rewritten(exported: ExportedProgram) -> Functional | None:
    module, specs = exported.graph_module, list(exported.graph_signature.output_specs)
    graphs = [each for each in module.modules() if isinstance(each, GraphModule)]
    if any(map(mutates, graphs[1:])) or any(_is_opaque(n) for g in graphs for n in g.graph.nodes):
        return None
    if not mutates(module):
        return Functional(exported, module, specs)

    graph = copy.deepcopy(module.graph)
    places = {node: place for place, node in enumerate(graph.nodes)}
    aliases, origins = _aliases(list(places)), dict[Node, Node]()
    for node in places:
        if not getattr(getattr(node.target, "_schema", None), "is_mutable", False):
            continue
        target: Any = node.args[0]
        origins[node] = origins.get(target, target)
        earlier = [each for each in aliases[node] if places[each] < places[node]]
        seen = any(places[user] > places[node] for each in earlier for user in each.users)
        outer = any(each.op != "call_function" and each is not origins[node] for each in earlier)
        if seen or outer or not (pure := _pure_form(node.target)):
            return None
        node.target = pure

    finals = {origin: node for node, origin in origins.items()}
    inputs = zip(
        graph.find_nodes(op="placeholder"), exported.graph_signature.input_specs, strict=True
    )
    output: Any = graph.output_node()
    for node, spec in inputs:
        if final := finals.get(node):
            if spec.kind not in _WRITES:
                return None
            written = spec.target or node.name
            specs.append(OutputSpec(_WRITES[spec.kind], TensorArgument(final.name), written))
            output.args = ((*output.args[0], final),)
    return Functional(exported, GraphModule(module, graph), specs)


def _is_opaque(node: Node) -> bool:
    """Whether it hides calls, or writes that its schema does not declare."""
    if isinstance(node.target, torch._ops.HigherOrderOperator):
        return not wrapped_call(node.target, node.args)
    keeps_statistics = "batch_norm" in str(node.target) or "instance_norm" in str(node.target)
    return keeps_statistics and node.args[5:6] == (True,)


def _pure_form(op: Any) -> Any:
    name, _, overload = op.__name__.partition(".")
    name = f"__{name[3:]}" if name.startswith("__i") else name.removesuffix("_")
    pure = getattr(getattr(torch.ops.aten, name, None), overload, None)
    if op.namespace != "aten" or pure is None or pure._schema.is_mutable:
        return None
    own, wanted = ([a.name for a in each._schema.arguments] for each in (pure, op))
    reshapes = torch.Tag.inplace_view in op.tags and name != "detach"
    return pure if own == wanted and not reshapes else None


def _aliases(nodes: list[Node]) -> dict[Any, list[Any]]:
    """For each node, those whose memory it may share, among them itself."""
    groups: dict[Any, list[Any]] = {}
    owners: dict[torch.UntypedStorage, Node] = {}
    for node in nodes:
        groups[node] = [node]
        shared = list(node.all_input_nodes) if _may_return_input(node) else []
        if hasattr(node.target, "_schema") and node.args and isinstance(node.args[0], Node):
            shared = shared[:1]
        for fake in pytree.tree_leaves(node.meta.get("val")):
            if isinstance(fake, torch.Tensor) and fake.layout is torch.strided:
                shared.append(owners.setdefault(fake.untyped_storage(), node))
        for other in shared:
            kept, merged = groups[other], groups[node]
            if kept is not merged:
                kept += merged
                groups.update(dict.fromkeys(merged, kept))
    return groups


def _hides_view(op: Any) -> bool:
    return isinstance(op, torch._ops.OpOverload) and op._opname in _HIDDEN_VIEWS


def _may_return_input(node: Node) -> bool:
    op = node.target
    if not isinstance(op, torch._ops.OpOverload):
        return op is operator.getitem or isinstance(op, torch._ops.HigherOrderOperator)
    undeclared = torch.Tag.maybe_aliasing_or_mutating in op.tags or _hides_view(op)
    return undeclared or any(each.alias_info for each in op._schema.returns)
