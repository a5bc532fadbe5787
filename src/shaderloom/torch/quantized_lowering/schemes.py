"""torch's quantize, dequantize and choose_qparams calls as our operators.

`given` holds a call's arguments by their names in its schema.
"""

from collections.abc import Mapping
from typing import Any

import torch

from shaderloom import ops
from shaderloom.torch.quantized_lowering.weights import Weight

Given = Mapping[str, Any]

_ZERO = torch.zeros((), dtype=torch.int8, device="cpu")


def mapping(given: Given) -> tuple[Any, Any]:
    """The scales and the zero points."""
    return given.get("scales", given.get("scale")), given.get(
        "zero_points", given.get("zero_point")
    )


def laid_out(scheme: str, given: Given) -> dict[str, Any]:
    """A call's mapping as `ops.quantize` and `ops.dequantize` take it."""
    sizes = given["input"].shape
    shapes = {"per_tensor": (), "per_channel": (-1,), "per_token": (*sizes[:-1], 1)}
    shape = shapes.get(scheme, (*sizes[:1], -1))
    scales, zeros = (x.reshape(shape) if hasattr(x, "shape") else x for x in mapping(given))
    return {"scales": scales, "zero_points": zeros, "axis": given.get("axis")}


def dequantize_affine(given: Given, dtype: Any) -> Any:
    """torchao's blocks may span any dimensions."""
    codes, (scales, zeros) = given["input"], mapping(given)
    blocks = [(n // size, size) for n, size in zip(codes.shape, given["block_size"], strict=True)]
    by_block = [size for count, _ in blocks for size in (count, 1)]
    values = codes.reshape([size for pair in blocks for size in pair]).to(dtype)
    if zeros is not None:
        values = values - zeros.reshape(by_block).to(dtype)
    return (values * scales.reshape(by_block)).reshape(codes.shape).to(dtype)


def as_weight(scheme: str, given: Given) -> Weight | None:
    """Read a dequantize call, whose tensors are on the host."""
    codes, (scales, zeros) = given["input"], mapping(given)
    if codes.ndim != 2 or codes.dtype not in (torch.int8, torch.uint8) or not codes.numel():
        return None
    shape = (1, -1) if given.get("axis") in (1, -1) else (len(codes), -1)
    if scheme == "per_tensor":
        shape = (1, 1)
    elif scheme == "affine":
        shape = (len(codes) // given["block_size"][0], -1)
    scales = torch.as_tensor(scales).reshape(shape)
    if zeros is None:
        zeros = _ZERO.expand(scales.shape)
    limits = torch.iinfo(codes.dtype)
    least, most = given["quant_min"], given["quant_max"]
    bounds = (limits.min if least is None else least, limits.max if most is None else most)
    return Weight(codes, scales, torch.as_tensor(zeros).reshape(scales.shape), bounds)


def _extremes(x: Any, *where: Any) -> tuple[Any, Any]:
    return ops.amin(x, *where).clamp(max=0), ops.amax(x, *where).clamp(min=0)


def choose_per_tensor(given: Given, symmetric: bool) -> tuple[Any, Any]:
    least, most = given["quant_min"], given["quant_max"]
    low, high = _extremes(given["input"])
    reach, steps = (ops.maximum(-low, high), 2) if symmetric else (high - low, 1)
    spread = reach / ((most - least) / steps)
    scale = spread.to("float32").reshape(1).clamp(min=given["eps"])
    if symmetric:
        return scale, ops.full((1,), 128 * (given["dtype"] is torch.uint8))
    return scale, (least - ops.round(low / scale)).clamp(least, most).to("int64")


def choose_per_token_asymmetric(x: Any) -> tuple[Any, Any]:
    low, high = _extremes(x, -1, True)
    scales = ((high - low) / 255.0).clamp(min=torch.finfo(torch.float32).eps)
    low, high = low / scales, high / scales
    zeros = ops.where((low - 128) + (high + 127) > 0, -128 - low, 127 - high)
    return scales.to("float32"), zeros.clamp(-128, 127).round().to("int64")
