"""Between floats and integer codes, rounding as torch's `quantized_decomposed` operators do."""

import math
from typing import Any

from shaderloom.core.dtypes import DType, float32, int8, int16, int32, uint8
from shaderloom.core.errors import ArgumentError
from shaderloom.ops.families import views
from shaderloom.ops.families.gemm import in_storage_of, require_floats
from shaderloom.ops.families.gemm_operands import sides_in
from shaderloom.ops.families.indexing import require_index
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.quantized_matmul import any_dtype, code_layout
from shaderloom.ops.planning.operator import operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.promotion import cast_scalar, promote_types
from shaderloom.ops.planning.shapes import wrap_dim

_CODE_DTYPES = (int8, uint8, int16, int32)
# The largest float32 that int32 holds.
_MAX_CODE = 2.0**31 - 128


def _require_codes(dtype: DType) -> DType:
    if dtype not in _CODE_DTYPES:
        raise ArgumentError(f"Codes are {', '.join(_CODE_DTYPES)}, not {dtype}.")
    return dtype


def _scale_groups(x: Value, scales: Value | float, axis: int | None) -> tuple[int, int]:
    """How many consecutive elements share a scale, and after how many groups the scales repeat."""
    if not isinstance(scales, Value) or (axis is None and not scales.ndim):
        return x.size, 1
    if axis is not None:
        axis = wrap_dim(axis, x.ndim)
        if scales.shape != x.shape[axis : axis + 1]:
            raise ArgumentError(f"scales, {scales.shape}, do not suit axis {axis} of {x.shape}.")
        return math.prod(x.shape[axis + 1 :]), scales.size
    groups = scales.shape[-1]
    if scales.ndim != x.ndim or scales.shape[:-1] != x.shape[:-1] or x.shape[-1] % (groups or -1):
        raise ArgumentError(
            f"Without an axis, scales must have the input's shape, {x.shape}, but for a last size "
            f"that divides the input's. They are {scales.shape}."
        )
    if x.size and not groups:
        raise ArgumentError("scales are empty.")
    return x.shape[-1] // (groups or 1), scales.size


def _mapping(
    x: Value, scales: Value | float, zero_points: Value | int | None, axis: int | None
) -> dict[str, Any]:
    """The arguments that quantize and dequantize share."""
    group_size, groups = _scale_groups(x, scales, axis)
    if isinstance(scales, Value):
        require_floats(scales)
    if isinstance(zero_points, Value) and zero_points.shape != getattr(scales, "shape", ()):
        raise ArgumentError(f"zero_points, {zero_points.shape}, must have the shape of scales.")
    given = {"scales": scales, "zero_points": zero_points}
    arguments: dict[str, Any] = {k: any_dtype(v) for k, v in given.items() if isinstance(v, Value)}
    arguments["zero"] = 0 if isinstance(zero_points, Value | None) else zero_points
    return arguments | {"scale_group_size": group_size, "scale_groups": groups}


def _promoted(dtype: DType, operand: Value | float | None) -> DType:
    return promote_types(dtype, operand.dtype) if isinstance(operand, Value) else dtype


def _scale_dtype(scales: Value | float) -> DType:
    """torch reads a single scale as a Python number."""
    return scales.dtype if isinstance(scales, Value) and scales.ndim else float32


@operator
def quantize(
    input: Value,
    scales: Value | float,
    zero_points: Value | int | None = None,
    quant_min: int | None = None,
    quant_max: int | None = None,
    dtype: Any = "int8",
    *,
    axis: int | None = None,
) -> Value:
    """The codes round(input / scales) + zero_points, clamped. The scales say which of torch's ops.

    A number or a 0-dim tensor is per tensor. A vector with `axis` is per channel. Otherwise they
    have the input's shape, with a last size of 1 (per token) or of the groups in a row.
    """
    require_floats(input)
    plan, codes_dtype = input.device, _require_codes(input.device.dtype(dtype))
    low, high = codes_dtype.bounds
    least, most = low if quant_min is None else quant_min, high if quant_max is None else quant_max
    if not low <= least <= most <= high:
        raise ArgumentError(f"{least} to {most} is not a range of {codes_dtype}.")
    x = dense(input, "buffer")
    arguments = _mapping(x, scales, zero_points, axis)
    if not isinstance(scales, Value):
        if not scales:
            raise ArgumentError("The scale is 0.")
        arguments["default_scale"] = cast_scalar(1 / scales, float32)
    # Per token and per group, torch does not widen, and it rounds last.
    along_rows = axis is None and isinstance(scales, Value) and scales.ndim > 0
    product_dtype = _promoted(input.dtype, scales) if along_rows else float32
    codes = plan.empty(x.shape, codes_dtype if codes_dtype.itemsize == 1 else int32, "buffer")
    if x.size:
        plan.launch(
            "affine",
            {"op": "quantize"},
            x=x,
            codes=codes,
            least=float(least),
            most=min(float(most), _MAX_CODE),
            rounds_first=not along_rows,
            inverse_dtype=_scale_dtype(scales),
            product_dtype=product_dtype,
            sum_dtype=_promoted(product_dtype, zero_points),
            **arguments,
        )
    return in_storage_of(input, convert(codes, codes_dtype))


@operator
def dequantize(
    input: Value,
    scales: Value | float,
    zero_points: Value | int | None = None,
    dtype: Any = "float32",
    *,
    axis: int | None = None,
) -> Value:
    """(input - zero_points) * scales, with the scales laid out as for `quantize`."""
    _require_codes(input.dtype)
    out = input.device.empty(input.shape, input.device.dtype(dtype), "buffer")
    require_floats(out)
    arguments = _mapping(input, scales, zero_points, axis)
    if not isinstance(scales, Value):
        arguments["default_scale"] = cast_scalar(scales, float32)
    if out.size:
        out.device.launch(
            "affine",
            {"op": "dequantize"},
            codes=any_dtype(input),
            out=out,
            product_dtype=_promoted(_scale_dtype(scales), zero_points),
            **arguments,
        )
    return in_storage_of(input, out)


@operator
def quantize_rows(input: Value) -> tuple[Value, Value]:
    """int8 codes, and for each row the float32 scale that takes its largest magnitude to 127.

    It is torch's choose_qparams_per_token and quantize_per_token of the input as float32.
    """
    require_floats(input)
    if not input.ndim or not input.shape[-1]:
        raise ArgumentError(f"It needs rows that are not empty, and the shape is {input.shape}.")
    outputs = input.device.launch("affine", {"op": "quantize_rows"}, x=dense(input, "buffer"))[0]
    return in_storage_of(input, outputs["codes"]), in_storage_of(input, outputs["scales"])


@operator
def quantized_embedding(
    input: Value, weight: Value, scales: Value, zero_points: Value | None = None, dtype: Any = None
) -> Value:
    """embedding with a weight as `quantized_linear` takes it. The default dtype is the scales'."""
    require_index(input)
    bits, width, group_size = code_layout(weight, scales, zero_points)
    plan = input.device
    chosen = scales.dtype if dtype is None else plan.dtype(dtype)
    out = plan.empty((*input.shape, width), chosen, "buffer")
    require_floats(out)
    if not out.size:
        return in_storage_of(input, out)

    if not weight.spec.is_contiguous or weight.storage != "buffer":
        weight = dense(weight, "buffer")
    best = plan.registry.lookup("quantized_gather", device=plan.capabilities)
    side = "texture" if best.axes.get("storage") == "mixed" else "buffer"
    shared = sides_in({"scales": any_dtype(scales), "zero_points": any_dtype(zero_points)}, side)
    shared["index"] = dense(input, "buffer")
    # A table that is too large to bind, or to count in int32, is read in pieces.
    limit = min(plan.max_bytes, 1 << 30)
    rows = weight.shape[0] if weight.size < limit else limit // 2 // weight.shape[1]
    for number, piece in enumerate(views.split(weight, max(rows, 1))):
        x = piece.bindable()
        offset = x.spec.offset * 8 // bits
        plan.launch(
            "quantized_gather",
            {"bits": bits},
            x=x,
            out=out,
            x_offset=offset,
            x_access="BY_ELEMENT" if width % 4 or offset % 4 else "BY_VEC4",
            step=width,
            size=weight.shape[0],
            scale_group_size=group_size,
            first_slice=number * max(rows, 1),
            **shared,
        )
    return in_storage_of(input, out)
