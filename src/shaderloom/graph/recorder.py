"""`sl.Graph`: records operators and users' kernels."""

from __future__ import annotations

import builtins
import copy
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from shaderloom import eager
from shaderloom.core.errors import ArgumentError
from shaderloom.core.sizes import Size, Symbol, symbols_in, tracing
from shaderloom.core.specs import dense_spec
from shaderloom.graph import predication
from shaderloom.graph.aliases import Derivation, Variable
from shaderloom.graph.calls import Traced
from shaderloom.graph.counting import SizeReader
from shaderloom.graph.generator import with_generator
from shaderloom.graph.ir import (
    IR,
    Constant,
    Input,
    Node,
    Options,
    Ref,
    State,
    empty,
    split_listed,
    symbol_names,
)
from shaderloom.graph.nodes import NodeMaker, named_arguments
from shaderloom.ops.kernels import FamilyOperator, variant_operator
from shaderloom.ops.planning import current
from shaderloom.ops.planning.arguments import leaves, map_leaves, normalized
from shaderloom.ops.planning.operand import Operand
from shaderloom.ops.planning.operator import Operator, Trait
from shaderloom.ops.planning.plan import UncountedMaskError, refuse_indirect
from shaderloom.registry import Kernel, Registry, bindings
from shaderloom.runtime.host import choose_dtype, read_host

if TYPE_CHECKING:
    from shaderloom.graph.program import Program

Sizes = int | Size | Sequence[int | Size]


class GraphTensor(Operand):
    """A tensor of a graph. It has a dtype and a shape, and takes operators as any tensor does."""

    __slots__ = ("device", "dtype", "shape", "variable")

    def __init__(self, graph: Graph, ref: Ref, derivation: Derivation | None = None) -> None:
        self.device, self.dtype, self.shape = graph, ref.dtype, ref.shape
        self.variable = Variable(ref, derivation)

    @property
    def ref(self) -> Ref:
        return self.variable.read(self.device._record)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int | Size:
        return math.prod(self.shape)

    def _unknown(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError(
            "A graph's tensor has no values yet. Make it an output of the program, "
            "or a size with Graph.read_size."
        )

    __bool__ = __int__ = __float__ = __iter__ = __array__ = numpy = item = tolist = _unknown

    def __repr__(self) -> str:
        return f"<GraphTensor {self.shape} of {self.dtype}>"


class Graph:
    """Records the operators that are applied to its tensors. `compile` makes a `Program` of them.

    Inside `with graph:`, operators that take no tensor, such as `arange`, are recorded too.
    """

    def __init__(self, device: eager.Device | None = None, *, registry: Registry | None = None):
        self.target = eager.open_device(device)
        self.label = ""
        """Noted on the nodes recorded from now on, for errors and `explain()`."""
        self._maker = NodeMaker(self.target.new_plan(registry))
        self._guards: dict[Size, None] = {}
        self._symbols = self._maker.symbols
        self._inputs: list[Input] = []
        self._constants: dict[Ref, Constant] = {}
        self._states: dict[int, tuple[GraphTensor, State]] = {}
        self._nodes: list[Node] = []
        self._taken: GraphTensor | None = None
        self._reader = SizeReader()

    @property
    def registry(self) -> Registry:
        return self._maker.plan.registry

    def symbol(
        self, name: str, min: int = 0, max: int | None = None, example: int | None = None
    ) -> Size:
        """A size that each call chooses. The graph must work at `example`, by default `max`."""
        if not isinstance(name, str) or name in self._symbols:
            raise ArgumentError(f"A symbol needs a name of its own, and got {name!r}.")
        if example is None:
            example = min + 8 if max is None and isinstance(min, int) else max
        bounds: list[Any] = [0, min, example, example if max is None else max]
        if not all(type(each) is int for each in bounds) or bounds != sorted(bounds):
            raise ArgumentError(
                f"The symbol '{name}' needs integers with 0 <= min <= example <= max, "
                f"and got min={min!r}, example={example!r}, max={max!r}."
            )
        return self._declare_symbol(name, min, max, bounds[2])

    def read_size(
        self, tensor: GraphTensor, min: int = 0, max: int | None = None, example: int | None = None
    ) -> Size:
        """A size that each call reads from a tensor of one integer, at the cost of a wait."""
        if not isinstance(tensor, GraphTensor) or tensor.size != 1 or tensor.dtype.kind == "float":
            raise ArgumentError(f"read_size takes a tensor of one integer, not {tensor!r}.")
        if example is None:
            example = builtins.max(min, 0) + 8 if max is None else max
        bounds = [min, example, example if max is None else max]
        if not all(type(each) is int for each in bounds) or bounds != sorted(bounds):
            raise ArgumentError(f"read_size needs integers min <= example <= max, not {bounds}.")
        value = tensor.reshape(()).to("int64")
        # A branch that is not taken runs at the example, where it works.
        value = value if self._taken is None else value.where(self._taken, example)
        return self._read(value, min, max, example)

    def input(
        self, name: str, shape: Sizes, dtype: object = "float32", storage: str | None = None
    ) -> GraphTensor:
        """The program's next argument. Its shape settles the symbols in it."""
        self._require_new(name)
        tensor = self._declare(shape, dtype, storage)
        self._require_unread(name, tensor.shape)
        self._inputs.append(Input(name, tensor.ref, storage))
        return tensor

    def size_input(self, name: str, size: Size) -> Size:
        """The program's next argument: an integer, which is the value of `size`."""
        self._require_new(name)
        if not isinstance(size, Size):
            raise ArgumentError(f"size_input takes a symbol, not {size!r}.")
        self._require_unread(name, size)
        self._inputs.append(Input(name, self._own(size)))
        return size

    def constant(
        self, data: Any, dtype: object = None, storage: str | None = None, name: str = ""
    ) -> GraphTensor:
        """A weight. The host data is not copied, so leave it as it is while the program lives."""
        array, own = read_host(data)
        tensor = self._declare(array.shape, own if dtype is None else dtype, storage)
        self._constants[tensor.ref] = Constant(name, array, storage)
        return tensor

    def state(
        self,
        name: str,
        shape: int | Sequence[int],
        dtype: object = "float32",
        storage: str | None = None,
        initial: Any = None,
    ) -> GraphTensor:
        """A tensor that stays on the device between calls. It starts as `initial`, or zeros."""
        self._require_new(name)
        tensor = self._declare(shape, dtype, storage)
        if not all(isinstance(size, int) for size in tensor.shape):
            raise ArgumentError(f"The state '{name}' needs a fixed shape, not {tensor.shape}.")
        array = None if initial is None else read_host(initial)[0]
        if array is not None and array.shape != tensor.shape:
            raise ArgumentError(f"'{name}' has shape {tensor.shape}, and `initial` {array.shape}.")
        self._states[id(tensor)] = tensor, State(name, tensor.ref, tensor.ref, array, storage)
        return tensor

    def assign(self, state: GraphTensor, value: GraphTensor) -> None:
        """Give a state a new value, for the operators that follow and for the next call."""
        if id(state) not in self._states or not isinstance(value, GraphTensor):
            raise ArgumentError("assign takes a tensor that state() made, and its new value.")
        if (value.dtype, value.shape) != (state.dtype, state.shape):
            name = self._states[id(state)][1].name
            raise ArgumentError(f"The state '{name}' is {state!r}, and cannot become {value!r}.")
        # Views of the state keep its old value.
        state.variable = Variable(self._own(value))

    def empty(
        self, shape: Sizes, dtype: object = "float32", storage: str = "buffer"
    ) -> GraphTensor:
        """A tensor for a kernel to write."""
        checked = self._declare(shape, dtype, storage)
        arguments = {"size": checked.shape, "dtype": checked.dtype, "storage": storage}
        tensor: GraphTensor = self._call(empty, arguments)
        return tensor

    def dispatch(self, kernel: Kernel, /, groups: Sizes, **arguments: Any) -> None:
        """Record a kernel, as `Device.dispatch` runs it."""
        given = bindings.by_own_names(kernel, arguments, GraphTensor)
        refuse_indirect(groups)
        named = map_leaves({"groups": self._sizes(groups), **given}, _listed)
        self._call(variant_operator(kernel), named)

    def callback(
        self,
        name: str,
        function: Callable[..., Any],
        args: Sequence[Any],
        results: Iterable[tuple[Sizes, object]],
    ) -> tuple[GraphTensor, ...]:
        """Run `function(*args)` on the host in each call, with NumPy arrays for the tensors.

        It returns one array for each (shape, dtype) of `results`. The program cannot be saved.
        """
        tensors = tuple(self._declare(shape, dtype, None) for shape, dtype in results)
        if self._taken is not None:
            function = predication.skippable(function, [each.dtype for each in tensors])
            args = [self._taken, tuple(each.shape for each in tensors), *args]
        arguments, outputs = {"args": self._own(tuple(args))}, tuple(x.ref for x in tensors)
        self._nodes.append(Node(name, arguments, outputs, callback=function, label=self.label))
        return tensors

    def run_operator(self, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        args, kwargs = normalized((args, dict(kwargs)), lambda tensor: tensor)

        def recorded() -> Any:
            if self._inlines(op, args, kwargs):
                return self._inlined(op, args, kwargs)[0]
            return self._call(op, named_arguments(self._maker.plan, op, args, kwargs))

        return tracing(None, recorded)[0]

    def finish(self, outputs: Any) -> IR:
        """Return the graph as plain data."""
        own_outputs = self._own(outputs)
        states = tuple(state._replace(final=each.ref) for each, state in self._states.values())
        ir = IR(
            tuple(self._symbols.values()),
            tuple(self._inputs),
            dict(self._constants),
            states,
            tuple(self._nodes),
            own_outputs,
            tuple(self._guards),
            dict(self._reader.tensors),
        )
        return with_generator(ir, self._maker, self.target)

    def compile(
        self,
        outputs: Any = None,
        *,
        storage: str = "buffer",
        rounding: str = "eager",
        fp32_precision: str = "ieee",
        force_fp16: bool = False,
        fuse: bool = True,
    ) -> Program:
        """Make a program that returns `outputs`: tensors and sizes, in tuples, lists and dicts."""
        from shaderloom.graph.program import Program

        options = Options(storage, rounding, fp32_precision, force_fp16, fuse)
        return Program(self.finish(outputs), options, self.target, self.registry)

    def __enter__(self) -> Self:
        current.entered.recorders.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        current.entered.recorders.pop()

    def __repr__(self) -> str:
        return f"<Graph of {len(self._nodes)} nodes>"

    def _inlines(self, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
        """Whether a user's definition can run on this graph's tensors, which takes no guard.

        Its calls are then nodes like any others, which fuse and which a saved program can hold.
        """
        if op.traits != Trait.FIXED_DTYPES or isinstance(op, FamilyOperator):
            return False
        op.bind(args, kwargs)
        dry_run = copy.copy(self)
        dry_run._nodes, dry_run._constants, dry_run._reader = [], {}, SizeReader()

        def moved(leaf: Any) -> Any:
            return GraphTensor(dry_run, self._own(leaf)) if isinstance(leaf, Operand) else leaf

        given = map_leaves((args, kwargs), lambda leaf: dry_run if leaf is self else moved(leaf))
        # It may read what only a planned tensor has. A real mistake is raised again by planning.
        with suppress(Exception):
            return not dry_run._inlined(op, *given)[1]
        return False

    def _inlined(self, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        call = partial(op.definition, *args, **kwargs)
        return tracing(self._maker.examples, lambda: current.recording_into(self, call))

    def _call(self, op: Any, arguments: Mapping[str, Any]) -> Any:
        """Record a call on tensors. Return its results, and apply its writes to its arguments."""
        try:
            node, traced = self._add(op, self._own(arguments))
        except UncountedMaskError as wanted:
            return self._reader.call(self, op, arguments, wanted.slot)
        if (taken := self._taken) is not None and predication.may_fault(traced.plan):
            self._nodes.pop()
            arguments = predication.harmless(op, arguments, taken)
            node, traced = self._add(op, self._own(arguments))
        given = [leaf for leaf in leaves(arguments) if isinstance(leaf, GraphTensor)]
        tensors = []
        may_copy = len(given) == 1 and node.matches(Trait.RESHAPE | Trait.MOVES)
        varies = may_copy and bool(traced.guards) and self._maker.sometimes_copies(node, traced)
        for number, (ref, value) in enumerate(zip(node.outputs, traced.results, strict=True)):
            derivation, slot = None, 0 if varies else value.slot
            if slot < len(given):
                base, base_ref = given[slot].variable, node.inputs[slot]
                is_same = value.spec == self._maker.views[base_ref].spec
                in_order = node.matches(Trait.RESHAPE) or (
                    is_same and not node.matches(Trait.STRIDED_VIEW)
                )
                derivation = Derivation(base, base_ref, node, number, in_order, varies)
            tensors.append(GraphTensor(self, ref, derivation))
        for name, number in traced.written.items():
            tensors[number] = arguments[name]
            arguments[name].variable.write(self._record, node.outputs[number])
        return map_leaves(traced.result, lambda value: value if value is None else tensors.pop(0))

    def _read(self, value: GraphTensor, least: int, most: int | None, example: int) -> Size:
        name = next(x for n in itertools.count() if (x := f"u{n}") not in self._symbols)
        self._reader.tensors[name] = self._own(value.to("int64"))
        return self._declare_symbol(name, least, most, example)

    def _declare_symbol(self, name: str, least: int, most: int | None, example: int) -> Size:
        self._symbols[name] = Symbol(name, least, most, example)
        self._maker.examples.binding[name] = example
        return self._symbols[name].size

    def _record(self, op: Operator, arguments: Mapping[str, Any]) -> tuple[Ref, ...]:
        named = named_arguments(self._maker.plan, op, *split_listed(op, arguments))
        return self._add(op, named)[0].outputs

    def _add(self, op: Operator, arguments: Mapping[str, Any]) -> tuple[Node, Traced]:
        (node, traced), _ = tracing(None, lambda: self._maker.node(op, arguments, self.label))
        self._nodes.append(node)
        return node, traced

    @contextmanager
    def _branch(self, condition: GraphTensor) -> Iterator[None]:
        """Record calls whose results matter only when a 0-dim boolean is true."""
        outer = self._taken
        self._taken = condition if outer is None else outer & condition
        try:
            yield
        finally:
            self._taken = outer

    def _require(self, condition: Size | bool) -> None:
        """Make the program refuse the sizes for which an expression of the symbols is 0."""
        if isinstance(condition, Size):
            self._guards[self._own(condition)] = None

    def _require_new(self, name: str) -> None:
        taken = [each.name for each in self._inputs] + [s.name for _, s in self._states.values()]
        if not isinstance(name, str) or name in taken:
            raise ArgumentError(f"An input or a state needs a name of its own, and got {name!r}.")

    def _require_unread(self, name: str, sizes: Any) -> None:
        if read := symbol_names(sizes) & self._reader.tensors.keys():
            raise ArgumentError(
                f"The input '{name}' cannot have the size {min(read)}, which is read from a "
                "tensor. Give it a symbol of its own."
            )

    def _sizes(self, sizes: Any) -> tuple[int | Size, ...]:
        listed = sizes if isinstance(sizes, Iterable) else [sizes]
        try:
            return tuple(self._own(n) if isinstance(n, Size) else operator.index(n) for n in listed)
        except TypeError:
            raise ArgumentError(f"Sizes are integers or symbols, and got {sizes!r}.") from None

    def _declare(self, shape: Any, dtype: object, storage: str | None) -> GraphTensor:
        logical = choose_dtype(dtype, self.target.float64_as_float32)
        dense_spec((), logical, storage or "buffer", self.target.capabilities)
        return GraphTensor(self, self._maker.declare(self._sizes(shape), logical))

    def _own(self, data: Any) -> Any:
        """Put references in place of tensors, and refuse what belongs elsewhere."""

        def own(leaf: Any) -> Any:
            if isinstance(leaf, Size):
                for each in symbols_in(leaf):
                    if self._symbols.get(each.name) != each:
                        raise ArgumentError(f"The symbol {each.name} belongs to another graph.")
            if not isinstance(leaf, Operand):
                return leaf.item() if isinstance(leaf, np.generic) else leaf
            if leaf.device is not self:
                raise ArgumentError(
                    "A graph takes only its own tensors. Bring data in with input() or constant()."
                )
            return leaf.ref

        return map_leaves(data, own)


def _listed(leaf: Any) -> Any:
    if isinstance(leaf, np.ndarray | np.void) and leaf.dtype.names:
        return {name: _listed(leaf[name]) for name in leaf.dtype.names}
    return leaf.tolist() if isinstance(leaf, np.ndarray) else leaf
