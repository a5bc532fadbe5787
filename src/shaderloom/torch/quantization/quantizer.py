"""The PT2E quantizer: it says which tensors of a graph get which observers."""

import operator
from collections.abc import Iterator
from typing import Any, Self

import torch
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import quantizer as pt2e
from torchao.quantization.pt2e.quantizer.quantizer import Q_ANNOTATION_KEY

from shaderloom.core.errors import ArgumentError, did_you_mean
from shaderloom.torch.quantization.config import FLOATS, Config, group_for
from shaderloom.torch.quantization.observers import RangeObserver, TokenObserver, WeightObserver
from shaderloom.torch.quantization.scalars import is_float32_arithmetic, lift_scalars
from shaderloom.torch.quantized_lowering.calls import transposes

_aten = torch.ops.aten
# The places of the input and of the weight, and whether the weight is [inputs, outputs].
LAYERS: dict[Any, tuple[int | None, int, bool]] = {
    _aten.linear.default: (0, 1, False),
    _aten.addmm.default: (1, 2, True),
    _aten.mm.default: (0, 1, True),
    _aten.matmul.default: (0, 1, True),
    _aten.embedding.default: (None, 0, False),
}

Request = tuple[Node, Node, type, dict[str, Any]]
"""An operand, the call that reads it, its observer's class, and that observer's settings."""


class Quantizer(pt2e.Quantizer):  # type: ignore[misc]
    """For torchao's `prepare_pt2e`. `config` holds wherever `set_module` says nothing else."""

    def __init__(self, config: Config | None = None) -> None:
        super().__init__()
        self._configs: dict[str, Config | None] = {}
        self.set_module("", config)

    def set_module(self, name: str, config: Config | None) -> Self:
        """Configure a module and those in it, by its name in `named_modules()`. None skips it."""
        if not isinstance(config, Config | None):
            raise ArgumentError(f"A quantizer takes a Config or None, not {config!r}.")
        self._configs[name] = config
        return self

    def transform_for_annotation(self, model: GraphModule) -> GraphModule:
        lift_scalars(model)
        return model

    def annotate(self, model: GraphModule) -> GraphModule:
        # Equal requests share an observer, so a tied weight is stored once.
        first_edges: dict[Any, tuple[Node, Node]] = {}
        for node in model.graph.nodes:
            config = self._config_of(node)
            if not config or getattr(node.meta.get(Q_ANNOTATION_KEY), "_annotated", False):
                continue
            by_reader: dict[Node, dict[Node, Any]] = {}
            for operand, reader, observer, settings in _requests(model, node, config):
                key, specs = (
                    (operand, observer, *settings.values()),
                    by_reader.setdefault(reader, {}),
                )
                if operand in specs:
                    continue
                if key in first_edges:
                    specs[operand] = pt2e.SharedQuantizationSpec(first_edges[key])
                else:
                    first_edges[key] = (operand, reader)
                    specs[operand] = _spec(observer, settings, node)
            for reader, specs in by_reader.items():
                reader.meta[Q_ANNOTATION_KEY] = pt2e.QuantizationAnnotation(
                    specs, allow_implicit_sharing=False, _annotated=True
                )
        return model

    def validate(self, model: GraphModule) -> None:
        names = {"", *(name for node in model.graph.nodes for name in _modules_of(node))}
        for name in self._configs.keys() - names:
            raise ArgumentError(f"The model runs no module {name!r}.{did_you_mean(name, names)}")

    def _config_of(self, node: Node) -> Config | None:
        named = [name for name in ("", *_modules_of(node)) if name in self._configs]
        return self._configs[max(named, key=len)]


def _modules_of(node: Node) -> list[str]:
    """The modules that a call is in, with containers such as lists, which are never called."""
    paths = [path.split(".") for path, _ in node.meta.get("nn_module_stack", {}).values()]
    return [".".join(parts[: end + 1]) for parts in paths for end in range(len(parts))]


def _spec(observer: Any, settings: dict[str, Any], user: Node) -> Any:
    if observer is RangeObserver:
        settings = {"place": f"the input of '{(_modules_of(user) or [''])[-1] or user.name}'"}
    return pt2e.QuantizationSpec(
        torch.int8, observer.with_args(**settings), -128, 127, torch.per_tensor_affine
    )


def _is_transpose(node: Node) -> bool:
    """Whether a call swaps the dimensions of a matrix, as in `x @ weight.T`."""
    schema = getattr(node.target, "_schema", None)
    if not schema or getattr(node.meta.get("val"), "ndim", 0) != 2:
        return False
    given = dict(zip([each.name for each in schema.arguments], node.args, strict=False))
    return transposes(schema.name.removeprefix("aten::"), given | dict(node.kwargs))


def _requests(model: GraphModule, node: Node, config: Config) -> Iterator[Request]:
    operands: Any = node.args
    if config.arithmetic and is_float32_arithmetic(node):
        # An observer before an operand that is written to would take the write.
        written = int(node.target._schema.is_mutable)  # type: ignore[union-attr]
        for each in operands[written:2]:
            if isinstance(each, Node) and getattr(each.meta.get("val"), "dtype", None) in FLOATS:
                yield each, node, RangeObserver, {}
    if node.target not in LAYERS or any(node.kwargs.get(k, 1) != 1 for k in ("alpha", "beta")):
        return
    input_place, weight_place, transposed = LAYERS[node.target]
    source, reader = operands[weight_place], node
    if _is_transpose(source) and len(source.users) == 1:
        source, reader, transposed = source.args[0], source, not transposed
    weight = operator.attrgetter(source.target)(model) if source.op == "get_attr" else None
    if not isinstance(weight, torch.nn.Parameter) or weight.dtype not in FLOATS:
        return
    if weight.ndim != 2 or not weight.numel():
        return
    settings = {
        "bits": 4 if config.weights == "int4" else 8,
        "group": group_for(config, weight.shape[0 if transposed else 1]),
        "scale_dtype": config.scale_dtype or weight.dtype,
        "transposed": transposed,
    }
    yield source, reader, WeightObserver, settings
    if config.activations and input_place is not None:
        observer = RangeObserver if config.activations == "static" else TokenObserver
        yield operands[input_place], node, observer, {}
