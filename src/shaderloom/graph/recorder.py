"""`sl.Graph`: records operators and users' kernels."""

from __future__ import annotations

import math
import operator
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np

from shaderloom import eager
from shaderloom.core.dtypes import DType
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import dense_spec
from shaderloom.graph.inference import Inference
from shaderloom.graph.ir import EMPTY, IR, Constant, Input, Node, Options, Ref, State, map_leaves
from shaderloom.graph.kernels import by_binding_names, written_names
from shaderloom.graph.operators import named_arguments, new_plan
from shaderloom.graph.sizes import Size, Symbol
from shaderloom.ops.planning.calls import substitute
from shaderloom.ops.planning.operand import Operand
from shaderloom.ops.planning.operator import Operator, default_executors
from shaderloom.registry import Kernel, Registry
from shaderloom.runtime.host import choose_dtype, read_host

if TYPE_CHECKING:
    from shaderloom.graph.program import Program

Sizes = int | Size | Sequence[int | Size]


class GraphTensor(Operand):
    """A tensor of a graph. It has a dtype and a shape, and takes operators as any tensor does."""

    __slots__ = ("device", "ref")

    def __init__(self, graph: Graph, ref: Ref) -> None:
        self.device, self.ref = graph, ref

    @property
    def dtype(self) -> DType:
        return self.ref.dtype

    @property
    def shape(self) -> tuple[int | Size, ...]:
        return tuple(
            Size("dim", (self.ref, axis)) if size is None else size
            for axis, size in enumerate(self.ref.shape)
        )

    @property
    def ndim(self) -> int:
        return self.ref.ndim

    @property
    def size(self) -> int | Size:
        return math.prod(self.shape)

    def _unknown(self, *_: object, **__: object) -> NoReturn:
        raise ArgumentError("A graph's tensor has no values yet. Make it an output of the program.")

    __bool__ = __int__ = __float__ = __iter__ = __array__ = numpy = item = tolist = _unknown

    def __repr__(self) -> str:
        return f"<GraphTensor {self.shape} of {self.dtype}>"


class Graph:
    """Records the operators that are applied to its tensors. `compile` makes a `Program` of them.

    Inside `with graph:`, operators that take no tensor, such as `arange`, are recorded too.
    """

    def __init__(self, device: eager.Device | None = None, *, registry: Registry | None = None):
        self.target = open_device(device)
        self.registry = self.target.registry if registry is None else registry
        self.label = ""
        """Noted on the nodes recorded from now on, for errors and `explain()`."""
        self._inference = Inference(new_plan(self.target, self.registry))
        self._symbols: dict[str, Symbol] = {}
        self._inputs: list[Input] = []
        self._constants: dict[Ref, Constant] = {}
        self._states: dict[int, tuple[GraphTensor, State]] = {}
        self._nodes: list[Node] = []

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
        self._symbols[name] = Symbol(name, min, max, bounds[2])
        return self._inference.add_symbol(self._symbols[name])

    def input(
        self, name: str, shape: Sizes, dtype: object = "float32", storage: str | None = None
    ) -> GraphTensor:
        """The program's next argument. Its shape settles the symbols in it."""
        self._require_new(name)
        tensor = self._declare(shape, dtype, storage)
        self._inputs.append(Input(name, tensor.ref, storage))
        return tensor

    def size_input(self, name: str, size: Size) -> Size:
        """The program's next argument: an integer, which is the value of `size`."""
        self._require_new(name)
        if not isinstance(size, Size):
            raise ArgumentError(f"size_input takes a symbol, not {size!r}.")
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
        state.ref = self._own(value)

    def empty(
        self, shape: Sizes, dtype: object = "float32", storage: str = "buffer"
    ) -> GraphTensor:
        """A tensor for a kernel to write."""
        tensor = self._declare(shape, dtype, storage)
        arguments = {"size": self._sizes(shape), "storage": storage}
        self._nodes.append(Node(EMPTY, arguments, (tensor.ref,), label=self.label))
        return tensor

    def dispatch(self, kernel: Kernel, /, groups: Sizes, **arguments: Any) -> None:
        """Record a kernel, as `Device.dispatch` runs it. Earlier views do not see its writes."""
        given = by_binding_names(kernel, arguments, GraphTensor)
        named = self._own(map_leaves({"groups": self._sizes(groups), **given}, _listed))
        outputs = self._inference.written_by(kernel, named)
        self._nodes.append(Node(kernel.name, named, outputs, kernel=kernel, label=self.label))
        for name, ref in zip(written_names(kernel), outputs, strict=True):
            given[name].ref = ref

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
        arguments = {"args": self._own(tuple(args))}
        declared = [(self._sizes(shape), dtype) for shape, dtype in results]
        tensors = tuple(self._declare(shape, dtype, None) for shape, dtype in declared)
        named = arguments | {"shapes": tuple(shape for shape, _ in declared)}
        outputs = tuple(tensor.ref for tensor in tensors)
        self._nodes.append(Node(name, named, outputs, callback=function, label=self.label))
        return tensors

    def run_operator(self, op: Operator, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        def own(argument: Any) -> Any:
            return self._own(substitute(argument, lambda tensor: tensor))

        named = {name: own(each) for name, each in kwargs.items() if name != "device"}
        arguments = named_arguments(self._inference.plan, op, own(args), named)
        result = self._inference.call(op, arguments)
        outputs = (result,) if isinstance(result, Ref) else result
        self._nodes.append(Node(op.name, arguments, outputs, label=self.label))
        return map_leaves(result, lambda ref: GraphTensor(self, ref))

    def finish(self, outputs: Any) -> IR:
        """Return the graph as plain data."""
        states = tuple(state._replace(final=each.ref) for each, state in self._states.values())
        return IR(
            tuple(self._symbols.values()),
            tuple(self._inputs),
            dict(self._constants),
            states,
            tuple(self._nodes),
            self._own(outputs),
        )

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
        _entered.graphs = (*getattr(_entered, "graphs", ()), self)
        return self

    def __exit__(self, *_: object) -> None:
        _entered.graphs = _entered.graphs[:-1]

    def __repr__(self) -> str:
        return f"<Graph of {len(self._nodes)} nodes>"

    def _require_new(self, name: str) -> None:
        taken = [each.name for each in self._inputs] + [s.name for _, s in self._states.values()]
        if not isinstance(name, str) or name in taken:
            raise ArgumentError(f"An input or a state needs a name of its own, and got {name!r}.")

    def _sizes(self, sizes: Any) -> tuple[int | Size, ...]:
        listed = sizes if isinstance(sizes, Iterable) else [sizes]
        try:
            return tuple(self._own(n) if isinstance(n, Size) else operator.index(n) for n in listed)
        except TypeError:
            raise ArgumentError(f"Sizes are integers or symbols, and got {sizes!r}.") from None

    def _declare(self, shape: Any, dtype: object, storage: str | None) -> GraphTensor:
        logical = choose_dtype(dtype, self.target.float64_as_float32)
        dense_spec((), logical, storage or "buffer", self.target.capabilities)
        return GraphTensor(self, self._inference.declare(self._sizes(shape), logical))

    def _own(self, data: Any) -> Any:
        """Put references in place of tensors, and refuse what belongs elsewhere."""

        def own(leaf: Any) -> Any:
            if isinstance(leaf, Size):
                for each in leaf.leaves():
                    if each.op == "symbol" and each.operands[0] not in self._symbols:
                        raise ArgumentError(f"The symbol {each} belongs to another graph.")
            if not isinstance(leaf, Operand):
                return leaf.item() if isinstance(leaf, np.generic) else leaf
            if leaf.device is not self:
                raise ArgumentError(
                    "A graph takes only its own tensors. Bring data in with input() or constant()."
                )
            return leaf.ref

        return map_leaves(data, own)


def _listed(leaf: Any) -> Any:
    return leaf.tolist() if isinstance(leaf, np.ndarray) else leaf


def open_device(device: object) -> eager.Device:
    """The device that is named, or else the current one."""
    found = eager.current_device() if device is None else device
    if not isinstance(found, eager.Device) or found.closed:
        raise ArgumentError(f"A graph or a program needs an open Device, and got {found!r}.")
    return found


_entered = threading.local()
default_executors.insert(0, lambda: (None, *getattr(_entered, "graphs", ()))[-1])
