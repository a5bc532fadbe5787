"""Fuses dequantize calls into the products and embeddings that read them.

Each dequantize is recorded, and its result remembered. A consumer that can read the codes does so,
which leaves the dequantize dead. That holds with `fuse=False` too, and in saved programs.
"""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils import _pytree as pytree

from shaderloom import ops
from shaderloom.graph.recorder import GraphTensor
from shaderloom.torch.fallback import HostValue
from shaderloom.torch.quantized_lowering import schemes
from shaderloom.torch.quantized_lowering.weights import Packed, Weight

if TYPE_CHECKING:
    from shaderloom.torch.lowering import Lowering

LIFTED_SCALAR = "_lifted_scalar_"
"""How the names begin of the buffers that our quantizer makes of Python scalars."""

_SCHEMES = ("per_tensor", "per_channel", "per_token", "per_channel_group", "affine")
# The names of a product's input, weight and bias.
_PRODUCTS = {
    "linear": ("input", "weight", "bias"),
    "addmm": ("mat1", "mat2", "input"),
    "mm": ("input", "mat2", ""),
    "matmul": ("input", "other", ""),
}
_CASTS = ("aten::to", "aten::_to_copy")


def _key(value: Any) -> Any:
    return value if isinstance(value, HostValue) else getattr(value, "ref", None)


def _named(node: Node, values: Mapping[Node, Any]) -> dict[str, Any]:
    """A call's arguments by name, with defaults. The first is "input", unless it is a weight."""
    schema: Any = node.target._schema.arguments  # type: ignore[union-attr]
    given = {each.name: each.default_value for each in schema}
    given |= dict(zip(given, node.args, strict=False)) | dict(node.kwargs)
    if schema[0].name != "weight":
        given = {"input": given.pop(schema[0].name), **given}
    return {name: map_arg(each, values.__getitem__) for name, each in given.items()}


class QuantizedCalls:
    def __init__(self, lowering: Lowering) -> None:
        self._lowering = lowering
        self._constants: dict[Any, torch.Tensor] = {}
        self._lifted: dict[Any, float] = {}
        self._weights: dict[Any, Weight] = {}
        self._packed: dict[Hashable, Packed] = {}
        self._activations: dict[Any, dict[str, Any]] = {}
        """For a dequantized int8 tensor, its codes and its mapping."""
        self._row_codes: dict[tuple[Any, Any, Any], Any] = {}
        """What `quantize_rows` gave, by the input, the scales and the zero points."""
        self._zeros: set[Any] = set()

    def note_constant(self, value: Any, name: str, tensor: Any) -> Any:
        if isinstance(tensor, torch.Tensor):
            self._constants[_key(value)] = tensor.detach()
            if name.rpartition(".")[2].startswith(LIFTED_SCALAR):
                self._lifted[_key(value)] = float(tensor)
        return value

    def lower(self, node: Node, values: Mapping[Node, Any]) -> Any:
        """Return a call's result, or None to leave it to the usual rules."""
        op = node.target
        if not isinstance(op, torch._ops.OpOverload) or not op._schema.arguments:
            return None
        space, _, name = op._schema.name.partition("::")
        sources = [values[each] for each in node.all_input_nodes]
        keys = [_key(each) for each in sources]
        if any(isinstance(key, HostValue) and key not in self._constants for key in keys):
            return None
        if space in ("quantized_decomposed", "torchao"):
            return self._quantization(name, node, values)
        if space != "aten" or any(isinstance(key, HostValue) for key in keys):
            return None
        if any(key in self._weights for key in keys):
            return self._reading_weight(name, _named(node, values))
        if name in ("add", "mul") and any(key in self._lifted for key in keys):
            return self._with_scalar(name, _named(node, values))
        return None

    def _with_scalar(self, name: str, given: dict[str, Any]) -> Any:
        """A scalar that nothing observed goes back to being one: it fuses better, and is exact."""
        place = "other" if _key(given["other"]) in self._lifted else "input"
        given[place] = self._lifted[_key(given[place])]
        return getattr(ops, name)(**given)

    def _on_host(self, given: Mapping[str, Any]) -> dict[str, Any] | None:
        """The arguments with torch's tensors, if all are constants."""
        found = {name: self._constants.get(_key(each), each) for name, each in given.items()}
        return None if any(isinstance(each, GraphTensor) for each in found.values()) else found

    def _held(self, name: str, tensor: torch.Tensor) -> Any:
        """Scales and the like, which torch keeps as float64."""
        narrow = tensor.float() if tensor.dtype is torch.float64 else tensor
        return self.note_constant(self._lowering.constant(name, narrow), name, tensor)

    def _quantization(self, name: str, node: Node, values: Mapping[Node, Any]) -> Any:
        verb, _, scheme = name.partition("_")
        if verb != "choose" and not (verb in ("quantize", "dequantize") and scheme in _SCHEMES):
            return None
        given = _named(node, values)
        known = self._on_host(given)
        if known and verb != "dequantize":
            # A weight that converting left unquantized must not reach the device as it is.
            op: Any = node.target
            with torch.no_grad():
                results = op(*known.values())
            return pytree.tree_map(lambda each: self._held(node.name, each), results)
        for part, each in given.items():
            if isinstance(each, HostValue):
                given[part] = self._held(node.name, self._constants[each])
        if any(isinstance(each, HostValue) for each in given.values()):
            return None
        if verb == "choose":
            return self._choose(scheme, given, self._unwidened(node, values))
        if verb == "quantize":
            return self._quantize(scheme, given)

        dtype = self._lowering.held_dtype(node.meta["val"])
        if scheme == "affine":
            result = schemes.dequantize_affine(given, dtype)
        else:
            layout = schemes.laid_out(scheme, given)
            if _key(schemes.mapping(given)[1]) in self._zeros:
                layout["zero_points"] = None
            result = ops.dequantize(given["input"], dtype=dtype, **layout)
            if scheme in ("per_tensor", "per_token") and given["input"].dtype == "int8":
                self._activations[result.ref] = layout | {"input": given["input"]}
        if known and (weight := schemes.as_weight(scheme, known)):
            self._weights[result.ref] = weight
        return result

    def _unwidened(self, node: Node, values: Mapping[Node, Any]) -> Any:
        """A call's input, as it was before any cast from a 16-bit float to float32."""
        source: Any = node.args[0]
        schema = getattr(source.target, "_schema", None)
        if schema and schema.name in _CASTS and values[source].dtype == "float32":
            earlier = values[source.args[0]]
            if isinstance(earlier, GraphTensor) and earlier.dtype.is_floating_point:
                return earlier
        return values[source]

    def _choose(self, scheme: str, given: Mapping[str, Any], unwidened: Any) -> Any:
        x = given["input"]
        if scheme in ("qparams", "qparams_symmetric"):
            return schemes.choose_per_tensor(given, symmetric=scheme != "qparams")
        if scheme == "qparams_per_token_asymmetric":
            return schemes.choose_per_token_asymmetric(x)
        if scheme != "qparams_per_token":
            return None
        if x.dtype == "bfloat16":
            scales = x.abs().amax(-1, True).clamp(min=1e-5) / 127
            return scales, ops.full(scales.shape, 0, dtype=scales.dtype)
        codes, scales = ops.quantize_rows(unwidened)
        zeros = ops.full(scales.shape, 0.0)
        self._row_codes[x.ref, scales.ref, zeros.ref] = codes
        self._zeros.add(zeros.ref)
        return scales, zeros

    def _quantize(self, scheme: str, given: Mapping[str, Any]) -> Any:
        if scheme == "affine":
            return None
        least, most, dtype = given["quant_min"], given["quant_max"], given["dtype"]
        operands: Any = tuple(map(_key, (given["input"], *schemes.mapping(given))))
        whole_range = isinstance(least, int) and least <= -127 and most == 127
        if scheme == "per_token" and whole_range and operands in self._row_codes:
            return self._row_codes[operands]
        layout = schemes.laid_out(scheme, given)
        return ops.quantize(given["input"], quant_min=least, quant_max=most, dtype=dtype, **layout)

    def _reading_weight(self, name: str, given: Mapping[str, Any]) -> Any:
        if name == "embedding" and (packed := self._pack(given["weight"])):
            return ops.quantized_embedding(
                given["indices"], *packed.operands, given["weight"].dtype
            )
        if transposes(name, given):
            result = given["input"].transpose(0, 1)
            self._weights[result.ref] = self._weights[given["input"].ref].transposed()
            return result
        if name not in _PRODUCTS or (given.get("alpha", 1), given.get("beta", 1)) != (1, 1):
            return None
        x, weight, bias = map(given.get, _PRODUCTS[name])
        packed = self._pack(weight, transposed=name != "linear")
        if not packed or not isinstance(x, GraphTensor):
            return None
        if packed.takes_integers and (source := self._activations.get(x.ref)):
            return _integer_product(source, packed, bias).to(x.dtype)
        return ops.quantized_linear(x, *packed.operands, bias)

    def _pack(self, value: Any, transposed: bool = False) -> Packed | None:
        if not (weight := self._weights.get(_key(value))):
            return None
        weight = weight.transposed() if transposed else weight
        if not weight.suits_kernels:
            return None
        if weight.identity not in self._packed:
            graph = self._lowering.graph
            self._packed[weight.identity] = Packed(weight, graph, graph.label)
        return self._packed[weight.identity]


def transposes(name: str, given: Mapping[str, Any]) -> bool:
    """Whether a call on a matrix swaps its dimensions."""
    if name == "transpose":
        return bool((given["dim0"] - given["dim1"]) % 2)
    return bool(given["dims"][0] % 2) if name == "permute" else name in ("t", "numpy_T", "mT")


def _integer_product(source: Mapping[str, Any], packed: Packed, bias: Any) -> Any:
    scales, zeros = source["scales"], source["zero_points"]
    if not isinstance(scales, GraphTensor):
        scales, zeros = ops.full((), scales), ops.full((), zeros, dtype="int32") if zeros else None
    return ops.quantized_linear(
        source["input"],
        *packed.operands,
        bias,
        input_scales=scales,
        input_zero_points=zeros,
        weight_sums=None if zeros is None else packed.sums(),
    )
