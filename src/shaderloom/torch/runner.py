"""Runs one of the ATen graphs that `torch.compile` traces."""

import logging
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.eager import chosen_device
from shaderloom.graph.generator import GENERATOR
from shaderloom.graph.ir import Options
from shaderloom.graph.recorder import Graph
from shaderloom.torch.fingerprints import fingerprint, is_watched
from shaderloom.torch.lowering import Lowering
from shaderloom.torch.program import CallingConvention, TorchProgram
from shaderloom.torch.rules.random import seed_from_torch
from shaderloom.torch.sharing import find_overlap
from shaderloom.torch.structure import Arguments
from shaderloom.torch.symbols import Symbols, symbol_names
from shaderloom.torch.views import OutputViews, laid_out
from shaderloom.torch.writes import storage_of

_MAX_PROGRAMS = 64
_MAX_HASHED = 8 << 20


class OverlapError(ArgumentError):
    """A written input overlaps another. Nothing has run."""


class Runner:
    """Dynamo passes the weights in every call, and shares a graph among modules of one class.

    So there is a program for each set of weights, which holds them as constants.
    """

    _boxed_call = True

    def __init__(
        self,
        module: GraphModule,
        static: Sequence[int],
        written: Sequence[int],
        device: Any,
        options: Options,
        fallback: bool,
    ) -> None:
        self._module, self._device = module, device
        self._options, self._fallback = options, fallback
        self._views = OutputViews(module, options.force_fp16)
        self._written = [f"input{n}" for n in written]
        self._fakes = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
        self._addressed = _addressed_inputs(module)
        fixed = [n for n in static if all(type(size) is int for size in self._fakes[n].shape)]
        self._weights = [n for n in fixed if n not in written]
        nodes: Any = module.graph.output_node().args[0]
        self._results = [node.meta.get("val") for node in nodes]
        self._programs: OrderedDict[tuple[int, ...], _Compiled] = OrderedDict()

    def __call__(self, args: list[Any]) -> Any:
        if self._written and (found := find_overlap(_named(args), self._written)):
            raise OverlapError(f"{found} Pass a clone.")
        if any(args[n].storage_offset() for n in self._addressed):
            raise UnsupportedError("as_strided cannot see through an input with an offset.")
        key = tuple([id(args[n]) for n in self._weights])
        compiled = self._programs.get(key)
        if compiled is None or compiled.program.device.closed:
            compiled = self._compile(key, args, self._weights)
        elif changed := compiled.changed():
            # A buffer that has changed once will change again, so it becomes an input.
            varying = {n for n in changed if not isinstance(args[n], torch.nn.Parameter)}
            compiled = self._compile(key, args, [n for n in compiled.held if n not in varying])
        self._programs.move_to_end(key)
        if compiled.is_random:
            compiled.program.manual_seed(seed_from_torch())
        results, strides = compiled.program(*[args[n] for n in compiled.passed])
        return self._views(args, list(map(laid_out, results, strides, self._results)))

    def _compile(self, key: tuple[int, ...], args: list[Any], held: Sequence[int]) -> "_Compiled":
        self._programs.pop(key, None)
        graph = Graph(chosen_device(self._device))
        symbols = Symbols(graph, symbol_names(_named(self._fakes)), {})
        lowering = Lowering(graph, symbols)
        inputs, passed, doubles = [], list[int](), []
        for n, fake in enumerate(self._fakes):
            if n in held:
                inputs.append(lowering.constant(f"weight{n}", args[n]))
            elif isinstance(fake, torch.Tensor) or not isinstance(_static(fake), int):
                doubles += [len(passed)] * (getattr(fake, "dtype", None) is torch.float64)
                inputs.append(lowering.input(f"input{n}", fake))
                passed.append(n)
            else:
                inputs.append(_static(fake))
        results = list(lowering.run(self._module, inputs))
        if not self._fallback:
            lowering.refuse_host_calls()

        arguments = Arguments(pytree.tree_structure((tuple(passed), {})), [])
        strides = [_strides(symbols, fake) for fake in self._results]
        spec = pytree.tree_structure(([0] * len(results), strides))
        outputs = [*zip(results, self._results, strict=True)]
        outputs += [(stride, None) for stride in pytree.tree_leaves(strides)]
        interface = CallingConvention(arguments, {}, doubles, {}, spec, outputs)
        program = TorchProgram(lowering, interface, self._options)
        self._programs[key] = _Compiled(program, {n: args[n] for n in held}, passed)
        if len(self._programs) > _MAX_PROGRAMS:
            self._programs.popitem(last=False)
        return self._programs[key]


class _Compiled:
    def __init__(self, program: TorchProgram, held: Mapping[int, Any], passed: list[int]) -> None:
        self.program, self.held, self.passed = program, held, passed
        self.is_random = GENERATOR in program.states
        self._fingerprints = {n: fingerprint(tensor) for n, tensor in held.items()}
        if (shared := sum(x.nbytes for x in held.values() if not is_watched(x))) > _MAX_HASHED:
            logging.getLogger("shaderloom").warning(
                "%d MiB of weights share memory with a file or with NumPy, so each call hashes "
                "them. To avoid that: for p in model.parameters(): p.data = p.data.clone()",
                shared >> 20,
            )

    def changed(self) -> list[int]:
        return [n for n, old in self._fingerprints.items() if fingerprint(self.held[n]) != old]


def _named(inputs: Sequence[Any]) -> dict[str, Any]:
    return {f"input{n}": each for n, each in enumerate(inputs)}


def _addressed_inputs(module: GraphModule) -> list[int]:
    """Those that `as_strided` takes with an offset of its own. Dynamo does not guard theirs."""
    aten, graph = torch.ops.aten, module.graph
    storages = {
        storage_of(node.all_input_nodes[0])
        for op, place in ((aten.as_strided.default, 3), (aten.as_strided_scatter.default, 4))
        for node in graph.find_nodes(op="call_function", target=op)
        if len(node.args) > place
    }
    return [
        n for n, x in enumerate(graph.find_nodes(op="placeholder")) if storage_of(x) in storages
    ]


def _strides(symbols: Symbols, fake: Any) -> list[Any] | None:
    """None for a number, and for what torch itself made on the host, of a size that it found."""
    if not isinstance(fake, torch.Tensor) or fake.layout is not torch.strided:
        return None
    known = all(map(symbols.knows, fake.stride()))
    return [symbols.value(stride) for stride in fake.stride()] if known else None


def _static(number: Any) -> Any:
    symbolic = isinstance(number, torch.SymInt) and number.node.expr.is_Integer
    return int(number.node.expr) if symbolic else number
