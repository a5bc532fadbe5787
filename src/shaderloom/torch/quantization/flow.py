"""Prepare, calibrate, convert and export, in one call."""

import sys
import warnings
from collections.abc import Iterable
from contextlib import suppress
from itertools import count
from typing import Any

import torch
from torch._dynamo.exc import UserError
from torch.export import Dim, ExportedProgram, ShapesCollection
from torch.utils import _pytree as pytree
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.progress import progress_bar
from shaderloom.torch.decomposition import mutates
from shaderloom.torch.exported import user_inputs
from shaderloom.torch.quantization.config import Config
from shaderloom.torch.quantization.observers import WeightObserver
from shaderloom.torch.quantization.quantizer import LAYERS, Quantizer
from shaderloom.torch.symbols import dim_names, is_linear, symbol_names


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
    with progress_bar("Quantizing") as report, torch.no_grad(), warnings.catch_warnings():
        # torch warns of its own use of its pytrees.
        warnings.simplefilter("ignore", FutureWarning)
        model = _observable(exported, quantizer).module()
        # Calibrating must leave the caller's buffers, and the program's first state, as they are.
        for name, buffer in list(model.named_buffers()):
            owner, _, leaf = name.rpartition(".")
            setattr(model.get_submodule(owner), leaf, buffer.clone())
        states = [(buffer, buffer.clone()) for buffer in model.buffers()]
        prepared = prepare_pt2e(model, quantizer)
        observers = [each for each in prepared.modules() if isinstance(each, WeightObserver)]
        if not observers:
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
        done = count(1)
        for each in observers:
            each.on_converted = lambda: report(next(done), len(observers))
        # The weights are codes already. Folding would dequantize them all, and hold the results.
        converted = convert_pt2e(prepared, fold_quantize=False)
        _forget_models()
        try:
            quantized = torch.export.export(converted, args, kwargs, dynamic_shapes=shapes)
        except UserError:
            # A Dim keeps its bounds exactly, but torch refuses a guard on one.
            shapes = _dynamic_shapes(exported, only_named=True)
            quantized = torch.export.export(converted, args, kwargs, dynamic_shapes=shapes)
    if custom := exported.graph_module.meta.get("custom"):
        quantized.graph_module.meta["custom"] = dict(custom)
    return quantized


def _forget_models() -> None:
    """These private caches would keep each model, and so its original weights, for good."""
    for module, name in (
        ("torchao.utils", "_assert_and_get_unique_device"),
        ("torch.ao.quantization.fx.utils", "assert_and_get_unique_device"),
    ):
        with suppress(AttributeError):
            getattr(sys.modules.get(module), name).cache_clear()


def _observable(exported: ExportedProgram, quantizer: Quantizer) -> ExportedProgram:
    """Observers see neither into nested graphs nor writes through views. Tracing again is slow."""
    graphs = [each for each in exported.graph_module.modules() if hasattr(each, "graph")]
    hidden = any(node.target in LAYERS for each in graphs[1:] for node in each.graph.nodes)
    watches = any(config and config.activations for config in quantizer._configs.values())
    if hidden or (watches and mutates(exported.graph_module)):
        exported = exported.run_decompositions({})
    return exported


def _dynamic_shapes(exported: ExportedProgram, only_named: bool = False) -> Any:
    """Each symbol becomes a `Dim`. With `only_named`, those that were none become `Dim.AUTO`."""
    inputs = user_inputs(exported)
    names, named, dims = symbol_names(inputs), dim_names(inputs), dict[Any, Any]()

    def dim_of(expression: Any) -> Any:
        (symbol,) = expression.free_symbols
        bounds = exported.range_constraints[symbol]
        least, most = int(bounds.lower), int(bounds.upper) if bounds.upper.is_Integer else None
        if only_named and symbol not in named:
            return Dim.AUTO(min=least, max=most) if expression == symbol else Dim.AUTO
        if symbol not in dims:
            dims[symbol] = Dim(names[symbol], min=least, max=most)
        if expression == symbol:
            return dims[symbol]
        return int(expression.coeff(symbol)) * dims[symbol] + int(expression.subs(symbol, 0))

    shapes = ShapesCollection()  # type: ignore[no-untyped-call]
    examples = pytree.tree_leaves(exported.example_inputs)
    for (name, fake), example in zip(inputs.items(), examples, strict=True):
        sizes = [
            n.node.expr if isinstance(n, torch.SymInt) else n for n in getattr(fake, "shape", ())
        ]
        varying = {axis: n for axis, n in enumerate(sizes) if getattr(n, "free_symbols", None)}
        if isinstance(fake, torch.SymInt):
            raise UnsupportedError(
                f"quantize cannot keep the integer '{name}' dynamic. "
                "Use prepare_pt2e and convert_pt2e, and export the result yourself."
            )
        if varying:
            shapes[example] = {
                axis: dim_of(n) if _is_linear(n, exported) else Dim.AUTO
                for axis, n in varying.items()
            }
    return shapes


def _is_linear(size: Any, exported: ExportedProgram) -> bool:
    return is_linear(size) and size.free_symbols <= exported.range_constraints.keys()
