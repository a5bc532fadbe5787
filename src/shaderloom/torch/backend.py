"""`torch.compile(model, backend="shaderloom")`."""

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
from shaderloom.torch.lowering import Lowering
from shaderloom.torch.program import CallingConvention, TorchProgram
from shaderloom.torch.retyping import widen_statistics
from shaderloom.torch.served import keeping_served
from shaderloom.torch.structure import Arguments
from shaderloom.torch.symbols import Symbols, symbol_names

NAME = "shaderloom"
_MAX_PROGRAMS = 64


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
        context = torch._guards.TracingContext.get()
        static = context.fw_metadata.static_input_indices if context.fw_metadata else []
        return _Runner(aten, static, device, chosen, fallback)

    compiler = aot_autograd(fw_compiler=compile_aten, keep_inference_input_mutations=False)
    widen_statistics(module)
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
        device: Any,
        options: Options,
        fallback: bool,
    ) -> None:
        self._module, self._device = module, device
        self._options, self._fallback = options, fallback
        self._fakes = [node.meta["val"] for node in module.graph.find_nodes(op="placeholder")]
        self._weights = [n for n in static if all(type(s) is int for s in self._fakes[n].shape)]
        self._programs: OrderedDict[tuple[int, ...], _Compiled] = OrderedDict()

    def __call__(self, args: list[Any]) -> Any:
        key = tuple([id(args[n]) for n in self._weights])
        compiled = self._programs.get(key)
        if compiled is None or compiled.program.device.closed:
            compiled = self._compile(key, args, self._weights)
        elif changed := compiled.changed(args):
            # A buffer that has changed once will change again, so it becomes an input.
            varying = {n for n in changed if not isinstance(args[n], torch.nn.Parameter)}
            compiled = self._compile(key, args, [n for n in compiled.held if n not in varying])
        self._programs.move_to_end(key)
        return compiled.program(*[args[n] for n in compiled.passed])

    def _compile(self, key: tuple[int, ...], args: list[Any], held: Sequence[int]) -> "_Compiled":
        self._programs.pop(key, None)
        graph = Graph(chosen_device(self._device))
        names = symbol_names({f"input{n}": fake for n, fake in enumerate(self._fakes)})
        lowering = Lowering(graph, Symbols(graph, names, {}))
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
        results = lowering.run(self._module, inputs)
        if not self._fallback:
            lowering.refuse_host_calls()

        nodes: Any = self._module.graph.output_node().args[0]
        fakes = [getattr(node, "meta", {}).get("val") for node in nodes]
        arguments = Arguments(pytree.tree_structure((tuple(passed), {})), [])
        spec = pytree.tree_structure([0] * len(fakes))
        outputs = list(zip(results, fakes, strict=True))
        interface = CallingConvention(arguments, {}, doubles, {}, spec, outputs)
        program = TorchProgram(lowering, interface, self._options)
        self._programs[key] = _Compiled(program, {n: args[n] for n in held}, passed)
        if len(self._programs) > _MAX_PROGRAMS:
            self._programs.popitem(last=False)
        return self._programs[key]


class _Compiled:
    def __init__(self, program: TorchProgram, held: Mapping[int, Any], passed: list[int]) -> None:
        self.program, self.held, self.passed = program, held, passed
        self._stamps = {n: _stamp(tensor) for n, tensor in held.items()}

    def changed(self, args: Sequence[Any]) -> list[int]:
        return [n for n, stamp in self._stamps.items() if _stamp(args[n]) != stamp]


def _stamp(tensor: torch.Tensor) -> tuple[int, int]:
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version


def _static(number: Any) -> Any:
    symbolic = isinstance(number, torch.SymInt) and number.node.expr.is_Integer
    return int(number.node.expr) if symbolic else number
