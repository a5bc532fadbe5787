"""Compiles a `torch.export` program."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind

from shaderloom import ops
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.progress import progress_bar
from shaderloom.eager import Device, chosen_device
from shaderloom.graph.ir import Options
from shaderloom.graph.recorder import Graph
from shaderloom.torch.arrays import to_numpy
from shaderloom.torch.complex_numbers import Complex
from shaderloom.torch.functional import Functional, make_functional
from shaderloom.torch.guards import guards_of, require_guards
from shaderloom.torch.lowering import Lowering
from shaderloom.torch.program import CallingConvention, TorchProgram
from shaderloom.torch.sharing import find_overlap, written_names
from shaderloom.torch.structure import Arguments
from shaderloom.torch.symbols import Symbols, symbol_names

_STATE_WRITES = (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION)


@progress_bar("Compiling")
def compile(
    exported: ExportedProgram,
    device: Device | None = None,
    *,
    storage: str = "buffer",
    rounding: str = "eager",
    fp32_precision: str = "ieee",
    force_fp16: bool = False,
    fallback: bool = False,
    fuse: bool = True,
) -> TorchProgram:
    """Make one recorded program of an exported model. Buffers that it writes become states.

    Unsupported operators are listed in one error; with `fallback`, torch runs them on the CPU.
    """
    if not isinstance(exported, ExportedProgram):
        raise ArgumentError(
            f"compile takes the result of torch.export.export, not a {type(exported).__name__}."
        )
    reserved_size = exported.graph_module.meta.get("custom", {}).get("shaderloom_reserved_size")
    options = Options(storage, rounding, fp32_precision, force_fp16, fuse, reserved_size)
    lowering, interface = lowered(exported, chosen_device(device))
    if not fallback:
        lowering.refuse_host_calls()
    return TorchProgram(lowering, interface, options)


def lowered(exported: ExportedProgram, device: Device) -> tuple[Lowering, CallingConvention]:
    """Record a model, which uploads nothing and compiles nothing."""
    graph = Graph(device)
    merged = _check_examples(exported)
    functional = make_functional(exported)
    names = symbol_names(user_inputs(functional.exported))
    lowering = Lowering(graph, Symbols(graph, names, exported.range_constraints))
    # Tracing a loaded program again forgets its guards, and may make others.
    guards = [*guards_of(exported), *guards_of(functional.exported)]
    return lowering, replace(_record(functional, lowering, guards), merged=merged)


def user_inputs(exported: ExportedProgram) -> dict[str, Any]:
    """What describes each flat input of the model, by its name."""
    placeholders = exported.graph.find_nodes(op="placeholder")
    pairs = zip(exported.graph_signature.input_specs, placeholders, strict=True)
    return {n.name: n.meta.get("val") for spec, n in pairs if spec.kind is InputKind.USER_INPUT}


def _arguments(exported: ExportedProgram) -> Arguments:
    call = exported.module_call_graph[0].signature
    assert call is not None
    return Arguments(call.in_spec, call.forward_arg_names or list(user_inputs(exported)))


def _check_examples(exported: ExportedProgram) -> dict[int, int]:
    """Refuse a write to shared memory. Return the inputs that tracing took for another."""
    names, examples = list(user_inputs(exported)), {}
    # The caller may have dropped the examples, or changed their containers.
    with suppress(ArgumentError):
        given = _arguments(exported).flatten(*exported.example_inputs or ((), {}))
        examples = dict(zip(names, given, strict=True))
    weights = {**exported.state_dict, **exported.constants}
    if found := find_overlap(weights | examples, written_names(exported)):
        raise UnsupportedError(f"{found} Give each memory of its own, and export again.")

    # Given one tensor in two places, torch reads it from one of them alone.
    read = {node.name for node in exported.graph.find_nodes(op="placeholder") if node.users}
    tensors = {name: x for name, x in examples.items() if isinstance(x, torch.Tensor)}
    owners = {id(x): name for name, x in weights.items()}
    for name, x in tensors.items():
        if id(x) in owners:
            raise UnsupportedError(
                f"The example of '{name}' is the model's '{owners[id(x)]}', and the export cannot "
                "tell them apart. Export with a clone."
            )
    readers = {id(x): names.index(name) for name, x in tensors.items() if name in read}
    unread = {name: id(x) for name, x in tensors.items() if name not in read}
    return {names.index(name): readers[key] for name, key in unread.items() if key in readers}


def _record(functional: Functional, lowering: Lowering, guards: list[str]) -> CallingConvention:
    exported, module, output_specs = functional
    signature, graph = exported.graph_signature, lowering.graph
    weights = {**exported.state_dict, **exported.constants}
    written = {spec.target for spec in output_specs if spec.kind in _STATE_WRITES}
    inputs, states, places, fixed, doubles = [], {}, dict[str, int](), {}, []
    placeholders = module.graph.find_nodes(op="placeholder")
    for spec, node in zip(signature.input_specs, placeholders, strict=True):
        fake, name = node.meta.get("val"), spec.target or node.name
        if spec.kind is InputKind.USER_INPUT:
            place = places[name] = len(places)
            if isinstance(fake, torch.Tensor | torch.SymInt):
                value = lowering.input(name, fake)
                doubles += [place] * (getattr(fake, "dtype", None) is torch.float64)
            else:
                value = getattr(spec.arg, "value", fake)
                fixed[place] = name, value
        elif name in written:
            value = states[name] = _state(lowering, name, weights[name])
        else:
            value = lowering.constant(name, weights.get(name))
        inputs.append(value)
    kinds = [spec.kind for spec in signature.input_specs]
    given = [x for x, kind in zip(inputs, kinds, strict=True) if kind is InputKind.USER_INPUT]
    require_guards(lowering.symbols, exported, guards, given)

    # An assignment changes what a state's tensor stands for, and an output may be the old value.
    snapshots = [type(x)(graph, x.ref) if hasattr(x, "ref") else x for x in inputs]
    results = lowering.run(module, snapshots)
    nodes: Any = module.graph.output_node().args[0]
    outputs, overwritten = [], {}
    for spec, node, value in zip(output_specs, nodes, results, strict=True):
        if spec.kind in _STATE_WRITES:
            state = states[str(spec.target)]
            graph.assign(state, _copied(value, state))
        elif spec.kind is OutputKind.USER_INPUT_MUTATION:
            place = places[str(spec.target)]
            overwritten[place] = _copied(value, given[place])
        elif spec.kind is not OutputKind.TOKEN:
            outputs.append((value, getattr(node, "meta", {}).get("val")))

    spec = exported.call_spec.out_spec
    return CallingConvention(
        _arguments(exported), fixed, doubles, overwritten, spec, outputs, list(places)
    )


def _copied(value: Any, target: Any) -> Any:
    """torch leaves out a last `copy_`, with its cast and its broadcast."""
    if isinstance(target, Complex):
        raise UnsupportedError("The model writes to a complex input. Return a new tensor instead.")
    value = value if value.dtype == target.dtype else value.to(target.dtype)
    return value if value.shape == target.shape else ops.expand(value, target.shape)


def _state(lowering: Lowering, name: str, tensor: Any) -> Any:
    if not (dtype := lowering.held_dtype(tensor)):
        raise UnsupportedError(f"The model writes to '{name}', and no state can be {tensor.dtype}.")
    # A copy, since running the model in torch would change it.
    initial = to_numpy(tensor).copy()
    zeros = not initial.reshape(-1).view("uint8").any()
    return lowering.graph.state(
        name, tuple(tensor.shape), dtype, initial=None if zeros else initial
    )
