"""Records a functional graph of ATen calls: by rule, else by decomposition, else on the host."""

import operator
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from shaderloom.core.dtypes import OPERATOR_DTYPES, DType, find_dtype, float32
from shaderloom.core.errors import Error, UnsupportedError
from shaderloom.graph.recorder import Graph, GraphTensor
from shaderloom.ops.planning.current import recording_into
from shaderloom.torch.arrays import address_of, borrow
from shaderloom.torch.branches import both_branches
from shaderloom.torch.complex_numbers import Complex, as_pairs, complex_rule, is_complex
from shaderloom.torch.constants import float64_tables
from shaderloom.torch.decomposition import decompose, decomposer
from shaderloom.torch.fallback import HostValue, host_function, record_callback
from shaderloom.torch.functional import wrapped_call
from shaderloom.torch.mutation import inner_operator
from shaderloom.torch.quantized_lowering import QuantizedCalls
from shaderloom.torch.refusals import Refusal, advice_for, listing
from shaderloom.torch.retyping import with_eager_dtypes
from shaderloom.torch.rules import Call, find_rule, is_final
from shaderloom.torch.served import MismatchError, find_served, serve
from shaderloom.torch.symbols import SYMBOLIC, UNKNOWN_SIZE, Symbols


class Lowering:
    def __init__(self, graph: Graph, symbols: Symbols) -> None:
        self.graph, self.symbols = graph, symbols
        self.on_host: dict[str, list[Node]] = {}
        """The calls that only torch can make, by their operator."""
        self.borrowed: list[tuple[str, torch.Tensor, int]] = []
        """Each weight whose memory the graph points at, with its name and its address."""
        self._reasons: dict[str, str] = {}
        self._decomposing: list[Any] = []
        self._constants: dict[Any, torch.Tensor] = {}
        self._quantized = QuantizedCalls(self)

    def held_dtype(self, fake: torch.Tensor) -> DType | None:
        """A float64 scalar is held as float32, which changes the dtype of no other tensor."""
        if fake.dtype is torch.float64 and (not fake.ndim or self.graph.target.float64_as_float32):
            return float32
        dtype = find_dtype(fake.dtype)
        return dtype if dtype in OPERATOR_DTYPES and fake.layout is torch.strided else None

    def input(self, name: str, fake: Any) -> Any:
        if isinstance(fake, torch.SymInt):
            return self.graph.size_input(name, self.symbols.declare(fake))
        if is_complex(fake):
            shape = [*map(self.symbols.declare, fake.shape), 2]
            return Complex.viewing(self.graph.input(name, shape, float32))
        if not (dtype := self.held_dtype(fake)):
            raise UnsupportedError(f"The input '{name}' is {self._obstacle(fake)}.")
        return self.graph.input(name, list(map(self.symbols.declare, fake.shape)), dtype)

    def constant(self, name: str, tensor: Any) -> Any:
        if is_complex(tensor):
            return Complex.viewing(self.constant(name, as_pairs(tensor)))
        if isinstance(tensor, torch.Generator):
            return tensor
        value: Any = HostValue(lambda: tensor)
        if isinstance(tensor, torch.Tensor) and (dtype := self.held_dtype(tensor)):
            value = self.graph.constant(borrow(tensor), dtype, name=name)
            self._constants[value.ref] = tensor
            self.borrowed.append((name, tensor.detach(), address_of(tensor)))
        elif isinstance(tensor, torch.Tensor):
            self._constants[value] = tensor
        return self._quantized.note_constant(value, name, tensor)

    def is_finite_constant(self, value: GraphTensor) -> bool:
        tensor = self._constants.get(value.ref)
        return tensor is not None and bool(tensor.isfinite().all())

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        """Return the outputs of a graph, given a value for each of its placeholders."""
        module = with_eager_dtypes(module)
        values = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        self.symbols.asserted += [x for node in module.graph.nodes for x in _asserted(node)]
        for node in module.graph.find_nodes(op="get_attr", sort=False):
            name = str(node.target)
            held = operator.attrgetter(name)(module)
            values[node] = held if isinstance(held, GraphModule) else self.constant(name, held)
        weights = {node: self._weight(each) for node, each in values.items()}
        weights = {node: each for node, each in weights.items() if each is not None}
        tables = float64_tables(module.graph, weights, self.held_dtype)
        for node in module.graph.nodes:
            if node in tables:
                table = tables[node]
                values[node] = table if table is None else self.constant(_label(node), table)
            elif node.op == "call_function":
                if not self._decomposing:
                    self.graph.label = _label(node)
                values[node] = recording_into(self.graph, partial(self._node, node, values))
        return map_arg(module.graph.output_node().args[0], values.__getitem__)

    @property
    def refusals(self) -> list[Refusal]:
        """The operators that cannot run on the device, without those that only follow from one."""
        return [
            Refusal(name, list(dict.fromkeys(map(_label, self.on_host[name]))), reason)
            for name, reason in sorted(self._reasons.items())
        ]

    def refuse_host_calls(self) -> None:
        if refusals := self.refusals:
            raise UnsupportedError(listing(refusals))

    def _weight(self, value: Any) -> torch.Tensor | None:
        if isinstance(value, GraphTensor):
            return self._constants.get(value.ref)
        return self._constants.get(value) if isinstance(value, HostValue) else None

    def _node(self, node: Node, values: dict[Node, Any]) -> Any:
        op, fake = node.target, node.meta.get("val")
        arguments: Any = map_arg((node.args, node.kwargs), values.__getitem__)
        args, kwargs = arguments
        if op is operator.getitem and not isinstance(args[0], HostValue):
            return args[0][args[1]]
        if wrapped := wrapped_call(op, args):
            return self.run(*wrapped)
        problem = ""
        if isinstance(fake, (*SYMBOLIC, int, float)) and not find_rule(op, self.graph):
            if _only_asserted(node):
                return None
            try:
                if self.symbols.knows(fake):
                    return self.symbols.result(node)
            except UnsupportedError as error:
                problem = str(error)
        if _is_assertion(node):
            self.symbols.require_expressions(_asserted(node))
            return None

        inner = inner_operator(node)
        with suppress(Error):
            quantized = None if find_served(inner) else self._quantized.lower(node, values)
            if quantized is not None:
                return quantized
        sources = [values[each] for each in node.all_input_nodes]
        if any(type(each) is HostValue for each in sources):
            has_rule = op is operator.getitem or find_rule(op, self.graph) or decomposer(op)
            has_rule = has_rule or complex_rule(node)
            tensors = pytree.tree_leaves([each.meta.get("val") for each in node.all_input_nodes])
            blamed = self._reasons and (has_rule or isinstance(fake, SYMBOLIC))
            reason = None if blamed else self._obstacles("It takes", tensors)
        elif not (reason := problem or self._obstacles("Its result is", pytree.tree_leaves(fake))):
            try:
                return self._sized(node, partial(self._on_device, node, args, kwargs, sources))
            except MismatchError:
                raise
            except Error as error:
                # torch decomposes many operators into a prim, and that into the operator again.
                reason = "" if str(error) == _needs(op) else str(error)
        if self._decomposing:
            raise UnsupportedError(reason or _needs(op))
        reason = advice_for(inner) if reason == "" else reason
        value = HostValue(host_function(node, _label(node)), arguments, _name(inner))
        return self._on_host(node, value, reason)

    def _sized(self, node: Node, lower: Callable[[], Any]) -> Any:
        """Lower a call, and match the sizes that it reads from tensors with torch's."""
        graph, symbols, fake = self.graph, self.symbols, node.meta.get("val")
        fakes = list(fake) if isinstance(fake, tuple | list) else [fake]
        sizes: list[Any] = [n for x in fakes if isinstance(x, torch.Tensor) for n in x.shape]
        # torch may since have put another expression in a new symbol's place.
        new = node.meta.get("unbacked_bindings") or ()
        fresh = [n for n in sizes if not symbols.knows(n) or _original(n) in new]
        if not self._decomposing:
            expected = [symbols.expected(n.node.expr, n) for n in fresh[:1]]
            graph._reader.expected = (expected[0][2], expected[0][1]) if expected else None
        reads, result = len(graph._reader.tensors), lower()
        for each, ours in zip(
            fakes, result if isinstance(result, list) else [result], strict=False
        ):
            if isinstance(each, torch.Tensor) and isinstance(ours, GraphTensor):
                symbols.bind(each, ours, len(graph._reader.tensors) > reads)
                if not all(map(symbols.knows, each.shape)):
                    raise UnsupportedError(UNKNOWN_SIZE)
        return result

    def _on_device(self, node: Node, args: Any, kwargs: Any, sources: Sequence[Any]) -> Any:
        if node.target is torch.ops.higher_order.cond:
            fakes = pytree.tree_leaves(node.meta.get("val"))
            if not all(self.symbols.knows(n) for x in fakes for n in getattr(x, "shape", ())):
                raise UnsupportedError("Its branches give different shapes. Pad them to one.")
            return self._checked(node, both_branches(self.run, *args))
        rule = complex_rule(node)
        if not rule and find_served(inner_operator(node)):
            return serve(Call(self, node, sources), args, kwargs)
        refusal = Error("")
        if rule := rule or find_rule(node.target, self.graph):
            try:
                return self._checked(node, rule(Call(self, node, sources), args, kwargs))
            except Error as error:
                if is_final(node.target):
                    raise
                refusal = error
        # A decomposition may call its own operator, if with other scalars.
        key = node.target, repr(map_arg((node.args, node.kwargs), lambda _: None))
        if key not in self._decomposing and (traced := decompose(node)):
            module, assumptions = traced
            self._decomposing.append(key)
            try:
                result = self._checked(node, self.run(module, sources))
                self.symbols.require_expressions(assumptions)
                return result
            except MismatchError:
                raise
            except Error as error:
                # What is said of prims would name calls that the user never made.
                refusal = refusal if str(refusal) or "prims." in str(error) else error
            finally:
                self._decomposing.pop()
        raise refusal

    def _checked(self, node: Node, result: Any) -> Any:
        """Hold a result to the dtypes and shapes that torch gives. Unused ones may be missing."""
        fake = node.meta.get("val")
        if not isinstance(fake, tuple | list):
            return self._like(fake, result[0] if isinstance(result, tuple | list) else result)
        listed = list(result) if isinstance(result, tuple | list) else [result]
        listed += [None] * (len(fake) - len(listed))
        used = Call(self, node).used
        return [self._like(f, listed[n]) if n in used else None for n, f in enumerate(fake)]

    def _like(self, fake: Any, result: Any) -> Any:
        if not isinstance(fake, torch.Tensor) or isinstance(result, Complex):
            return result
        if not isinstance(result, GraphTensor):
            raise UnsupportedError("Only its first result is available.")
        sizes = zip(result.shape, fake.shape, strict=False)
        if result.ndim != fake.ndim or any(type(a) is type(b) is int and a != b for a, b in sizes):
            wanted = tuple(map(self.symbols.value, fake.shape))
            raise UnsupportedError(f"It gives the shape {result.shape}, not {wanted}.")
        dtype = self.held_dtype(fake)
        return result if result.dtype is dtype else result.to(dtype)

    def _on_host(self, node: Node, value: HostValue, reason: str | None) -> Any:
        if value.name:
            self.on_host.setdefault(value.name, []).append(node)
            if reason is not None:
                self._reasons.setdefault(value.name, reason)
        fake = node.meta.get("val")
        fakes: list[Any] = list(fake) if isinstance(fake, tuple | list) else [fake]
        if not all(isinstance(each, torch.Tensor) and not self._obstacle(each) for each in fakes):
            return value
        if not all(self.symbols.knows(size) for each in fakes for size in each.shape):
            return value
        types = [(list(map(self.symbols.value, f.shape)), self.held_dtype(f)) for f in fakes]
        tensors = record_callback(self.graph, value, types, pytree.tree_leaves)
        return tensors if isinstance(fake, tuple | list) else tensors[0]

    def _obstacles(self, lead: str, fakes: Sequence[Any]) -> str:
        fakes = [each for each in fakes if not is_complex(each)]
        return next((f"{lead} {found}." for found in map(self._obstacle, fakes) if found), "")

    def _obstacle(self, fake: Any) -> str:
        """What keeps a tensor off the device, if anything does."""
        if not isinstance(fake, torch.Tensor):
            return ""
        if fake.dtype is torch.float64 and not self.held_dtype(fake):
            return "float64, which needs a device opened with float64_as_float32=True"
        if not self.held_dtype(fake):
            if fake.layout is not torch.strided:
                return f"a tensor of {fake.layout}. Make it dense before exporting"
            return f"a tensor of {fake.dtype}. Use one of {', '.join(OPERATOR_DTYPES)}"
        return ""


def _name(op: Any) -> str:
    if op is operator.getitem:
        return ""
    return str(op if isinstance(op, torch._ops.OperatorBase) else op.__name__)


def _needs(op: Any) -> str:
    return f"It needs {_name(op)}. {advice_for(op)}"


def _is_assertion(node: Node) -> bool:
    return str(node.target).startswith(("aten._assert", "aten.sym_constrain_range"))


def _asserted(node: Node) -> list[Any]:
    """The condition on numbers that a node asserts, if it does."""
    first = node.args[0] if _is_assertion(node) else None
    fake = first.meta.get("val") if isinstance(first, Node) else None
    return [fake.node.expr] if isinstance(fake, torch.SymBool) else []


def _only_asserted(node: Node) -> bool:
    """Whether a number's value is needless: assertions go by torch's expression of it."""
    return all(
        _is_assertion(user)
        or (isinstance(user.meta.get("val"), torch.SymBool) and _only_asserted(user))
        for user in node.users
    )


def _original(size: Any) -> Any:
    return size.node._expr if isinstance(size, torch.SymInt) else None


def _label(node: Node) -> str:
    """The module that made a call, and the call's name in the graph."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return f"{paths[-1]}:{node.name}" if paths and paths[-1] else node.name
