"""Observers that pass their input on, and that `convert_pt2e` turns into torch's own operators."""

import operator
from collections.abc import Callable
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Node
from torchao.quantization.pt2e import MinMaxObserver, ObserverBase
from torchao.quantization.pt2e.utils import create_getattr_from_value

from shaderloom.core.errors import ArgumentError

import_module("torch.ao.quantization.fx._decomposed")
import_module("torchao.quantization.quant_primitives")

# The codes that an int4 group's largest weight is tried at. Beyond -8 it is clipped.
_INT4_EXTREMES = (-8.0, -7.0, -7.5, -8.5, -9.0)
_CHUNK = 1 << 18


class _Converting(ObserverBase):  # type: ignore[misc]
    """It needs no calibration."""

    def __init__(self, **_: Any) -> None:
        super().__init__(torch.int8)

    def forward(self, x: Tensor) -> Tensor:
        return x

    def calculate_qparams(self) -> None:
        raise ArgumentError(f"{type(self).__name__} chooses its scales in convert_pt2e.")

    def convert(self, model: GraphModule, observer: Node) -> None:
        source: Any = observer.args[0]
        with model.graph.inserting_before(observer):
            observer.replace_all_uses_with(self.replacement(model, source))
        model.graph.erase_node(observer)

    def replacement(self, model: GraphModule, source: Node) -> Node:
        raise NotImplementedError


class WeightObserver(_Converting):
    def __init__(
        self, bits: int, group: int, scale_dtype: torch.dtype, transposed: bool, **_: Any
    ) -> None:
        super().__init__()
        self.bits, self.group, self.scale_dtype = bits, group, scale_dtype
        self.transposed = transposed
        self.on_converted: Callable[[], None] | None = None

    def replacement(self, model: GraphModule, source: Node) -> Node:
        name = str(source.target)
        weight = operator.attrgetter(name)(model).detach()
        rows = weight.T if self.transposed else weight
        codes = rows.new_empty(rows.shape, dtype=torch.int8)
        scales = rows.new_empty(len(rows), rows.shape[1] // self.group, dtype=self.scale_dtype)
        # In pieces, which stay in the processor's cache. Results that were kept piece by piece
        # would fragment the heap.
        step = max(_CHUNK // rows.shape[1], 1)
        for piece, *targets in zip(*(x.split(step) for x in (rows, codes, scales)), strict=True):
            found = _encode(piece.reshape(-1, self.group).float(), self.bits, self.scale_dtype)
            for target, part in zip(targets, found, strict=True):
                target.copy_(part.view_as(target))
        if not scales.isfinite().all():
            raise ArgumentError(
                f"'{name}' has values that are not finite, or too large for {self.scale_dtype}."
            )
        block = [1, self.group]
        if self.transposed:
            codes, scales, block = codes.T.contiguous(), scales.T.contiguous(), block[::-1]
        stored = [
            _stored(model, f"{name}_codes_", codes),
            _stored(model, f"{name}_scales_", scales),
        ]
        if self.on_converted:
            self.on_converted()
        most = 2 ** (self.bits - 1) - 1
        # Unlike dequantize_per_channel, it does not round a float32 weight to its scales' dtype.
        return model.graph.call_function(
            torch.ops.torchao.dequantize_affine.default,
            (stored[0], block, stored[1], None, torch.int8, -most - 1, most),
            {"output_dtype": weight.dtype},
        )


def _stored(model: GraphModule, prefix: str, tensor: Tensor) -> Node:
    """A new buffer. torchao would clone the tensor."""
    node: Node = create_getattr_from_value(model, model.graph, prefix, tensor[:0], tensor.device)
    model.register_buffer(str(node.target), tensor)
    return node


def _encode(groups: Tensor, bits: int, scale_dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    """Return the codes and the scale of each row. The codes suit the scale as it is stored."""
    most = 2 ** (bits - 1) - 1

    def codes_for(scales: Tensor) -> Tensor:
        return (groups / scales.float().where(scales != 0, 1)).round_().clamp_(-most - 1, most)

    low, high = groups.amin(1, keepdim=True), groups.amax(1, keepdim=True)
    extreme = low.where(-low > high, high)
    if bits == 8:
        scales = (extreme.abs() / most).to(scale_dtype)
    else:
        # A scale takes either sign, so that the extra negative code is never wasted.
        tried = torch.stack([(extreme / code).to(scale_dtype) for code in _INT4_EXTREMES])
        errors = torch.stack([codes_for(s).mul_(s).sub_(groups).norm(dim=1) for s in tried])
        scales = tried.gather(0, errors.min(0).indices[None, :, None])[0]
    return codes_for(scales).to(torch.int8), scales


class TokenObserver(_Converting):
    def replacement(self, model: GraphModule, source: Node) -> Node:
        call, theirs = model.graph.call_function, torch.ops.quantized_decomposed
        dtype = source.meta["val"].dtype
        if dtype is not torch.float32:
            # torch would divide bfloat16 in bfloat16, which cannot tell all codes apart.
            source = call(torch.ops.aten._to_copy.default, (source,), {"dtype": torch.float32})
        chosen = call(theirs.choose_qparams_per_token.default, (source, torch.int8))
        scales, zeros = (call(operator.getitem, (chosen, n)) for n in (0, 1))
        mapping = (scales, zeros, -128, 127, torch.int8)
        codes = call(theirs.quantize_per_token.default, (source, *mapping))
        return call(theirs.dequantize_per_token.default, (codes, *mapping, dtype))


class RangeObserver(MinMaxObserver):  # type: ignore[misc]
    """Refuses to guess a scale."""

    def __init__(self, place: str = "", **settings: Any) -> None:
        super().__init__(**settings)
        self.place = place

    def calculate_qparams(self) -> Any:
        if self.min_val > self.max_val:
            raise ArgumentError(
                f"Static quantization needs calibration, and {self.place} has seen no values. "
                "Call the prepared model on typical inputs, or pass them as calibration=."
            )
        if not (self.max_val - self.min_val).isfinite():
            raise ArgumentError(f"The values seen at {self.place} have no finite range.")
        return super().calculate_qparams()
