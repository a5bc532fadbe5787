"""linear with int8 or int4 weights, which the shader unpacks, and optionally int8 activations."""

import math
from typing import Any

from shaderloom.core.dtypes import float32, int8, int32, uint8
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import contiguous_strides
from shaderloom.ops.families import views
from shaderloom.ops.families.epilogue import Epilogue, takes_epilogue
from shaderloom.ops.families.gemm import in_storage_of, multiply, require_floats
from shaderloom.ops.families.gemm_operands import Codes, Matrices
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.movement import cat
from shaderloom.ops.families.reductions import sum as sum_along
from shaderloom.ops.planning.operator import operator
from shaderloom.ops.planning.plan import WINDOW_ALIGNMENT, Value


def any_dtype(name: str, x: Value) -> dict[str, Any]:
    """The arguments of lib/storage/any_dtype.glsl."""
    held = x if x.dtype.is_floating_point or x.dtype is int8 else convert(x, int32)
    return {name: dense(held, "buffer"), f"{name}_dtype": held.spec.physical}


def code_layout(weight: Value, scales: Value, zero_points: Value | None) -> tuple[int, int, int]:
    """Check a quantized matrix. Return its bits, its columns, and the columns of one scale."""
    if weight.ndim != 2 or weight.dtype not in (int8, uint8) or not weight.size:
        raise ArgumentError(
            "weight must be a matrix of int8, or of uint8 that each hold two int4, "
            f"not {weight.shape} of {weight.dtype}."
        )
    bits = 8 if weight.dtype is int8 else 4
    lines, depth = weight.shape[0], weight.shape[1] * 8 // bits
    require_floats(scales)
    groups = scales.size // lines
    if scales.shape[:1] != (lines,) or scales.ndim > 2 or not groups or depth % groups:
        raise ArgumentError(
            f"scales must be [{lines}], or [{lines}, a divisor of {depth}], not {scales.shape}."
        )
    if zero_points is not None and zero_points.shape != scales.shape:
        raise ArgumentError(f"zero_points must be {scales.shape}, not {zero_points.shape}.")
    return bits, depth, depth // groups


@operator
@takes_epilogue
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
    """linear with the weight (codes - zero_points) * scales, which is never written out.

    An int8 input needs input_scales, one in all or one a row, and gives float32. weight_sums, the
    int32 sums of the weight's rows, spares such a call from adding them up.
    """
    bits, depth, run = code_layout(weight, scales, zero_points)
    if input.shape[-1:] != (depth,):
        raise ArgumentError(f"An input of {input.shape} does not suit a weight of {depth} columns.")
    if (input.dtype is int8) != (input_scales is not None):
        raise ArgumentError("input_scales goes with an int8 input, and only with one.")
    if input_scales is None and input_zero_points is not None:
        raise ArgumentError("input_zero_points goes with an int8 input and its input_scales.")
    dtype = float32 if input.dtype is int8 else require_floats(input)
    plan, lines = input.device, weight.shape[0]
    shape = (*input.shape[:-1], lines)
    fused = Epilogue(**epilogue, bias=bias).spread(shape, dtype)
    if not input.size:
        return plan.empty(shape, dtype, input.storage)

    x = views.reshape(convert(input, input.dtype, "buffer"), (1, 1, -1, depth))
    operands = f"int{bits}_weights"
    if input_scales is not None:
        for each in (input_scales, input_zero_points):
            if each is not None and each.size not in (1, x.shape[2]):
                raise ArgumentError(f"{each.shape} is neither one value nor one for each row.")
        if bits == 8 and run == depth and depth % 4 == 0 and zero_points is None:
            native = "shaderIntegerDotProduct" in plan.capabilities.features
            x, operands = _words(dense(x)), "int8_dot" if native else "int8_unpacked"
        else:
            x = convert(x, float32)
            if input_zero_points is not None:
                x = x - views.reshape(input_zero_points, (-1, 1))
            x = x * views.reshape(input_scales, (-1, 1))
    if (sums := weight_sums) is not None:
        if sums.dtype is not int32 or sums.size != lines:
            raise ArgumentError(f"weight_sums must be {lines} of int32, not {sums.shape}.")
        sums = views.reshape(sums, -1)

    def product(start: int, end: int) -> Value:
        rows = dense(views.slice(weight, 0, start, end).bindable(), "buffer")
        row_scales, row_zeros, row_sums = (
            None if each is None else views.slice(each, 0, start, end)
            for each in (scales, zero_points, sums)
        )
        assert row_scales is not None
        codes, decoding = views.reshape(rows, (1, 1, *rows.shape)), any_dtype("scales", row_scales)
        if input_scales is not None and x.dtype is int32:
            decoding |= _row_mapping(rows, input_scales, input_zero_points, row_sums)
            factor = Codes(_words(codes), operands, depth // 4, 1 if depth % 16 else 4, decoding)
        else:
            decoding |= any_dtype("zero_points", row_scales if row_zeros is None else row_zeros)
            decoding |= {"has_zero_points": row_zeros is not None, "scale_run": run % depth}
            together = 1 if run % 8 else math.gcd(run, 128 // bits)
            factor = Codes(codes, operands, depth, together, decoding)
        return multiply(Matrices(x), factor, (*shape[:-1], factor.lines), fused.columns(start, end))

    # Summing a row widens its codes to int32.
    adds_up = x.dtype is int32 and input_zero_points is not None and sums is None
    step = _bindable_rows(weight, plan.most_bytes // (4 if adds_up else 1))
    parts = [product(start, start + step) for start in range(0, lines, step)]
    return in_storage_of(input, cat(parts, -1) if len(parts) > 1 else parts[0])


def _bindable_rows(weight: Value, most: int) -> int:
    """How many rows to take at a time. Pieces that start where a window can need no copy."""
    rows, width = weight.shape
    if weight.size <= most:
        return rows
    fitting = max((most - WINDOW_ALIGNMENT) // width, 1)
    return fitting - fitting % (WINDOW_ALIGNMENT // math.gcd(WINDOW_ALIGNMENT, width)) or fitting


def _words(x: Value) -> Value:
    """Dense int8 as the int32 that hold four each."""
    shape = (*x.shape[:-1], x.shape[-1] // 4)
    spec = x.spec._replace(
        shape=shape, dtype=int32, physical=int32, strides=contiguous_strides(shape)
    )
    return Value(x.device, x.slot, spec, x.window)


def _row_mapping(
    weight: Value, scales: Value, zero_points: Value | None, sums: Value | None
) -> dict[str, Any]:
    count = max(scales.size, 0 if zero_points is None else zero_points.size)
    mapping = any_dtype("a_scales", views.expand(views.reshape(scales, -1), count))
    mapping |= {"a_scaled_by_row": count > 1, "a_has_zero_points": zero_points is not None}
    if zero_points is None:
        return mapping | dict.fromkeys(("a_zero_points", "b_sums"), mapping["a_scales"])
    if sums is None:
        sums = sum_along(weight, 1, dtype=int32)
    zeros = views.expand(views.reshape(zero_points, -1), count)
    return mapping | any_dtype("a_zero_points", zeros) | {"b_sums": dense(sums, "buffer")}
