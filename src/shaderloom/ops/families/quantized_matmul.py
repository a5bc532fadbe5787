"""linear with int8 or int4 weights, which the shader unpacks, and optionally int8 activations."""

import math
from typing import Any

from shaderloom.core.dtypes import float32, int8, int32, uint8
from shaderloom.core.errors import ArgumentError
from shaderloom.core.expressions import gcd
from shaderloom.core.specs import contiguous_strides
from shaderloom.ops.families import views
from shaderloom.ops.families.epilogue import Epilogue, gemm_operator
from shaderloom.ops.families.gemm import in_storage_of, multiply, require_floats
from shaderloom.ops.families.gemm_operands import Codes, Matrices
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.movement import cat
from shaderloom.ops.families.reductions import sum as sum_along
from shaderloom.ops.planning.plan import RANGE_ALIGNMENT, Value


def any_dtype(x: Value | None) -> Value | None:
    """An operand as lib/storage/any_dtype.glsl reads it."""
    if x is None:
        return None
    return dense(x if x.dtype.is_floating_point or x.dtype is int8 else convert(x, int32), "buffer")


def code_layout(weight: Value, scales: Value, zero_points: Value | None) -> tuple[int, int, int]:
    """Check a quantized matrix. Return its bits, its K, and the weights that share one scale."""
    if weight.ndim != 2 or weight.dtype not in (int8, uint8) or not weight.size:
        raise ArgumentError(
            "weight must be a matrix of int8, or of uint8 that each hold two int4, "
            f"not {weight.shape} of {weight.dtype}."
        )
    bits = 8 if weight.dtype is int8 else 4
    columns, size_k = weight.shape[0], weight.shape[1] * 8 // bits
    require_floats(scales)
    groups = scales.size // columns
    if scales.shape[:1] != (columns,) or scales.ndim > 2 or not groups or size_k % groups:
        raise ArgumentError(
            f"scales must be [{columns}], or [{columns}, a divisor of {size_k}], "
            f"not {scales.shape}."
        )
    if zero_points is not None and zero_points.shape != scales.shape:
        raise ArgumentError(f"zero_points must be {scales.shape}, not {zero_points.shape}.")
    return bits, size_k, size_k // groups


@gemm_operator
def quantized_linear(
    input: Value,
    weight: Value,
    scales: Value,
    zero_points: Value | None = None,
    bias: Value | None = None,
    *,
    input_scales: Value | None = None,
    input_zero_points: Value | None = None,
    weight_sums: Value | None = None,
    **epilogue: Any,
) -> Value:
    """linear with the weight (codes - zero_points) * scales, which is never materialized.

    An int8 input needs input_scales, one in all or one a row, and gives float32. weight_sums, the
    int32 sums of the weight's rows, spares such a call from adding them up.
    """
    bits, size_k, group_size = code_layout(weight, scales, zero_points)
    if input.shape[-1:] != (size_k,):
        raise ArgumentError(
            f"An input of {input.shape} does not suit a weight of {size_k} columns."
        )
    if (input.dtype is int8) != (input_scales is not None):
        raise ArgumentError("input_scales goes with an int8 input, and only with one.")
    if input_scales is None and input_zero_points is not None:
        raise ArgumentError("input_zero_points goes with an int8 input and its input_scales.")
    dtype = float32 if input.dtype is int8 else require_floats(input)
    plan, columns = input.device, weight.shape[0]
    shape = (*input.shape[:-1], columns)
    fused = Epilogue(**epilogue, bias=bias).spread(shape, dtype)
    if not input.size:
        return plan.empty(shape, dtype, input.storage)

    x = views.reshape(convert(input, input.dtype, "buffer"), (1, 1, -1, size_k))
    operands = f"int{bits}_weights"
    if input_scales is not None:
        for each in (input_scales, input_zero_points):
            if each is not None and each.size not in (1, x.shape[2]):
                raise ArgumentError(f"{each.shape} is neither one value nor one for each row.")
        if bits == 8 and group_size == size_k and size_k % 4 == 0 and zero_points is None:
            x, operands = _words(dense(x)), ""
        else:
            x = convert(x, float32)
            if input_zero_points is not None:
                x = x - views.reshape(input_zero_points, (-1, 1))
            x = x * views.reshape(input_scales, (-1, 1))
    if (sums := weight_sums) is not None:
        if sums.dtype is not int32 or sums.size != columns:
            raise ArgumentError(f"weight_sums must be {columns} of int32, not {sums.shape}.")
        sums = views.reshape(sums, -1)

    def part(start: int, end: int) -> Value:
        rows = dense(views.slice(weight, 0, start, end).bindable(), "buffer")
        row_scales, row_zeros, row_sums = (
            None if each is None else views.slice(each, 0, start, end)
            for each in (scales, zero_points, sums)
        )
        codes = views.reshape(rows, (1, 1, *rows.shape))
        decoding: dict[str, Any] = {"scales": any_dtype(row_scales)}
        if input_scales is not None and x.dtype is int32:
            decoding |= _row_mapping(rows, input_scales, input_zero_points, row_sums)
            b = Codes(_words(codes), operands, size_k // 4, 1 if size_k % 16 else 4, decoding)
        else:
            decoding.update(zero_points=any_dtype(row_zeros), scale_group_size=group_size % size_k)
            alignment = 1 if group_size % 8 else gcd(128 // bits, group_size)
            b = Codes(codes, operands, size_k, alignment, decoding)
        return multiply(Matrices(x), b, (*shape[:-1], b.rows), fused.columns(start, end))

    # Summing a row widens its codes to int32.
    adds_up = x.dtype is int32 and input_zero_points is not None and sums is None
    step = _bindable_rows(weight, plan.max_bytes // (4 if adds_up else 1))
    parts = [part(start, start + step) for start in range(0, columns, step)]
    return in_storage_of(input, cat(parts, -1) if len(parts) > 1 else parts[0])


def _bindable_rows(weight: Value, limit: int) -> int:
    """How many rows to take at a time. Pieces that start where a bound range can need no copy."""
    rows, width = weight.shape
    if weight.size <= limit:
        return rows
    fitting = max((limit - RANGE_ALIGNMENT) // width, 1)
    return fitting - fitting % (RANGE_ALIGNMENT // math.gcd(RANGE_ALIGNMENT, width)) or fitting


def _words(x: Value) -> Value:
    """Dense int8 as the int32 that hold four each."""
    shape = (*x.shape[:-1], x.shape[-1] // 4)
    spec = x.spec._replace(
        shape=shape, dtype=int32, physical=int32, strides=contiguous_strides(shape)
    )
    return Value(x.device, x.slot, spec, x.byte_range)


def _row_mapping(
    weight: Value, scales: Value, zero_points: Value | None, sums: Value | None
) -> dict[str, Any]:
    count = max(scales.size, 0 if zero_points is None else zero_points.size)
    mapping = {"a_scales": any_dtype(views.expand(views.reshape(scales, -1), count))}
    if zero_points is None:
        return mapping
    sums = sum_along(weight, 1, dtype=int32) if sums is None else sums
    zeros = views.expand(views.reshape(zero_points, -1), count)
    return mapping | {"a_zero_points": any_dtype(zeros), "b_sums": dense(sums, "buffer")}
