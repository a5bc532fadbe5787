"""Prepare, calibrate, convert and export, in one call."""

import warnings
from collections.abc import Iterable
from typing import Any

import torch
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.export.graph_signature import InputKind
from torch.utils import _pytree as pytree
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.torch.decomposition import mutates
from shaderloom.torch.quantization.config import Config
from shaderloom.torch.quantization.observers import WeightObserver
from shaderloom.torch.quantization.quantizer import LAYERS, Quantizer


def quantize(
    exported: ExportedProgram,
    config: Config | Quantizer = Config(),  # noqa: B008 (it is frozen)
    *,
    calibration: Iterable[Any] = (),
) -> ExportedProgram:
    """Return a quantized copy with the same dynamic shapes: by default, with int8 weights.

    Each item of `calibration` is a tuple of the model's arguments, a dict of them, or a tensor.
    """
    if not isinstance(exported, ExportedProgram) or exported.example_inputs is None:
        raise ArgumentError(
            "quantize takes the result of torch.export.export, with its example inputs, "
            f"not this {type(exported).__name__}."
        )
    quantizer = config if isinstance(config, Quantizer) else Quantizer(config)
    shapes = _dynamic_shapes(exported)
    with torch.no_grad(), warnings.catch_warnings():
        # torch warns of its own use of its pytrees.
        warnings.simplefilter("ignore", FutureWarning)
        model = _observable(exported, quantizer).module()
        # Calibrating must leave the caller's buffers, and the program's first state, as they are.
        for name, buffer in list(model.named_buffers()):
            owner, _, leaf = name.rpartition(".")
            setattr(model.get_submodule(owner), leaf, buffer.clone())
        states = [(buffer, buffer.clone()) for buffer in model.buffers()]
        prepared = prepare_pt2e(model, quantizer)
        if not any(isinstance(each, WeightObserver) for each in prepared.modules()):
            raise ArgumentError(
                "Nothing would be quantized: no configured linear or embedding reads a float32, "
                "float16 or bfloat16 parameter."
            )
        for item in calibration:
            args = item if isinstance(item, tuple | list) else (item,)
            prepared(**item) if hasattr(item, "keys") else prepared(*args)
        for buffer, initial in states:
            buffer.copy_(initial)
        args, kwargs = exported.example_inputs
        return torch.export.export(convert_pt2e(prepared), args, kwargs, dynamic_shapes=shapes)


def _observable(exported: ExportedProgram, quantizer: Quantizer) -> ExportedProgram:
    """Observers see neither into nested graphs nor writes through views. Tracing again is slow."""
    graphs = [each for each in exported.graph_module.modules() if hasattr(each, "graph")]
    hidden = any(node.target in LAYERS for each in graphs[1:] for node in each.graph.nodes)
    watches = any(config and config.activations for config in quantizer._configs.values())
    if hidden or (watches and mutates(exported.graph_module)):
        exported = exported.run_decompositions({})
    return exported


def _dynamic_shapes(exported: ExportedProgram) -> Any:
    dims: dict[Any, Any] = {}

    def dim_of(expression: Any) -> Any:
        (symbol,) = expression.free_symbols
        if symbol not in dims:
            bounds = exported.range_constraints[symbol]
            most = int(bounds.upper) if bounds.upper.is_Integer else None
            dims[symbol] = Dim(str(symbol), min=int(bounds.lower), max=most)
        if expression == symbol:
            return dims[symbol]
        return int(expression.coeff(symbol)) * dims[symbol] + int(expression.subs(symbol, 0))

    specs = exported.graph_signature.input_specs
    pairs = zip(specs, exported.graph.find_nodes(op="placeholder"), strict=True)
    nodes = [node for spec, node in pairs if spec.kind is InputKind.USER_INPUT]
    shapes = ShapesCollection()  # type: ignore[no-untyped-call]
    for node, example in zip(nodes, pytree.tree_leaves(exported.example_inputs), strict=True):
        fake = node.meta.get("val")
        sizes = [
            n.node.expr if isinstance(n, torch.SymInt) else n for n in getattr(fake, "shape", ())
        ]
        varying = {axis: n for axis, n in enumerate(sizes) if getattr(n, "free_symbols", None)}
        if isinstance(fake, torch.SymInt):
            raise UnsupportedError(
                f"quantize cannot keep the integer '{node.name}' dynamic. "
                "Use prepare_pt2e and convert_pt2e, and export the result yourself."
            )
        if varying:
            shapes[example] = {
                axis: dim_of(n) if _is_linear(n, exported) else Dim.AUTO
                for axis, n in varying.items()
            }
    return shapes


def _is_linear(size: Any, exported: ExportedProgram) -> bool:
    symbol, *others = size.free_symbols
    known = not others and symbol in exported.range_constraints
    return bool(known and size.is_polynomial() and size.as_poly().degree() == 1)
