"""`torch.compile(model, backend="shaderloom")`."""

import logging
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields
from typing import Any

import torch
from torch._dynamo.backends import registry
from torch._dynamo.backends.common import aot_autograd
from torch.fx import GraphModule
from torch.utils import _pytree as pytree

from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.eager import chosen_device
from shaderloom.graph.ir import Options
from shaderloom.graph.recorder import Graph
from shaderloom.torch.decomposition import keeping_final
from shaderloom.torch.fingerprints import fingerprint, is_watched
from shaderloom.torch.lowering import Lowering
from shaderloom.torch.program import CallingConvention, TorchProgram
from shaderloom.torch.retyping import widen_statistics
from shaderloom.torch.served import keeping_served
from shaderloom.torch.sharing import find_overlap
from shaderloom.torch.structure import Arguments
from shaderloom.torch.symbols import Symbols, symbol_names
from shaderloom.torch.views import OutputViews, laid_out
from shaderloom.torch.writes import mend_writes

NAME = "shaderloom"
_MAX_PROGRAMS = 64
_MAX_HASHED = 8 << 20


def backend(
    module: GraphModule, examples: Sequence[Any], options: Mapping[str, Any] | None = None
) -> Callable[..., Any]:
    """Compile for inference. `options` has the keywords of `shaderloom.torch.compile`."""
    settings = dict(options or {})
    known = ["device", "fallback", *(each.name for each in fields(Options))]
    for name in settings.keys() - known:
        raise ArgumentError(f"There is no option '{name}'.{did_you_mean(name, known)}")
    device, fallback = settings.pop("device", None), settings.pop("fallback", False)
    chosen = Options(**settings)

    def compile_aten(aten: GraphModule, _: Sequence[Any]) -> "_Runner":
        metadata = torch._guards.TracingContext.get().fw_metadata
        static = metadata.static_input_indices if metadata else []
        written = metadata.mutated_inp_runtime_indices if metadata else []
        return _Runner(aten, static, written, device, chosen, fallback)

    compiler = aot_autograd(fw_compiler=compile_aten, keep_inference_input_mutations=False)
    widen_statistics(module)
    mend_writes(module)
    with torch.no_grad(), keeping_final(), keeping_served():
        compiled = compiler(module, examples)
    return torch.no_grad()(compiled)


def register_backend() -> None:
    """An installed package has an entry point too, which imports this."""
    if NAME not in registry.list_backends(exclude_tags=()):
        registry.register_backend(backend, name=NAME)


class _Runner:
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
        fixed = [n for n in static if all(type(size) is int for size in self._fakes[n].shape)]
        self._weights = [n for n in fixed if n not in written]
        nodes: Any = module.graph.output_node().args[0]
        self._results = [node.meta.get("val") for node in nodes]
        self._programs: OrderedDict[tuple[int, ...], _Compiled] = OrderedDict()

    def __call__(self, args: list[Any]) -> Any:
        # torch merges the inputs that overlapped when it traced, and does not look again.
        if self._written and (found := find_overlap(_named(args), self._written)):
            raise ArgumentError(f"{found} It was compiled for tensors apart. Pass a clone.")
        key = tuple([id(args[n]) for n in self._weights])
        compiled = self._programs.get(key)
        if compiled is None or compiled.program.device.closed:
            compiled = self._compile(key, args, self._weights)
        elif changed := compiled.changed():
            # A buffer that has changed once will change again, so it becomes an input.
            varying = {n for n in changed if not isinstance(args[n], torch.nn.Parameter)}
            compiled = self._compile(key, args, [n for n in compiled.held if n not in varying])
        self._programs.move_to_end(key)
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
        self._fingerprints = {n: fingerprint(tensor) for n, tensor in held.items()}
        if (shared := sum(x.nbytes for x in held.values() if not is_watched(x))) > _MAX_HASHED:
            logging.getLogger(NAME).warning(
                "%d MiB of weights share memory with a file or with NumPy, so each call hashes "
                "them. To avoid that: for p in model.parameters(): p.data = p.data.clone()",
                shared >> 20,
            )

    def changed(self) -> list[int]:
        return [n for n, old in self._fingerprints.items() if fingerprint(self.held[n]) != old]


def _named(inputs: Sequence[Any]) -> dict[str, Any]:
    return {f"input{n}": each for n, each in enumerate(inputs)}


def _strides(symbols: Symbols, fake: Any) -> list[Any] | None:
    """None for a number, and for what torch itself made on the host, of a size that it found."""
    if not isinstance(fake, torch.Tensor) or fake.layout is not torch.strided:
        return None
    known = all(map(symbols.knows, fake.stride()))
    return [symbols.value(stride) for stride in fake.stride()] if known else None


def _static(number: Any) -> Any:
    symbolic = isinstance(number, torch.SymInt) and number.node.expr.is_Integer
    return int(number.node.expr) if symbolic else number
