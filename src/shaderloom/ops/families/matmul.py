"""Matrix multiplication. Each takes the keywords of `epilogue.Epilogue`, and `fp32_precision`."""

import math
from typing import Any

from shaderloom.core.dtypes import bfloat16, float16, float32
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import Shape
from shaderloom.ops.families import views
from shaderloom.ops.families.creation import filled
from shaderloom.ops.families.epilogue import Epilogue, gemm_operator
from shaderloom.ops.families.gemm import (
    in_storage_of,
    multiply,
    require_floats,
    require_numbers,
    rounds_to_bfloat16,
)
from shaderloom.ops.families.gemm_operands import Matrices
from shaderloom.ops.families.integer_products import integer_matmul
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.movement import cat
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Number, Value
from shaderloom.ops.planning.shapes import broadcast_shapes, broadcast_to, coalesce, without_repeats


def _matmul(x: Value, y: Value, epilogue: Epilogue, fp32_precision: str) -> Value:
    """torch's matmul, of operands whose dtypes have been checked."""
    rounds = rounds_to_bfloat16(fp32_precision, x.dtype)
    if not (x.ndim and y.ndim):
        raise ArgumentError("Both operands need at least one dimension.")
    a = views.unsqueeze(x, 0) if x.ndim == 1 else x
    b = views.unsqueeze(y, 0) if y.ndim == 1 else views.transpose(y, -1, -2)
    if a.shape[-1] != b.shape[-1]:
        raise ArgumentError(f"The shapes {x.shape} and {y.shape} cannot be multiplied.")
    batch = broadcast_shapes(a.shape[:-2], b.shape[:-2])
    shape = (*batch, *x.shape[-2:-1], *(y.shape[-1:] if y.ndim > 1 else ()))
    epilogue = epilogue.spread(shape, x.dtype)
    if not math.prod(shape):
        return x.device.empty(shape, x.dtype, x.storage)
    if not x.dtype.is_floating_point:
        return integer_matmul(a, b, shape, epilogue)
    if not a.shape[-1]:
        a, b = (filled(x.device, (each.shape[-2], 1), 0, x.dtype, x.storage) for each in (a, b))

    left, right = _operands(a, b, batch)
    step = _bindable_rows(right)
    if step >= right.rows:
        return in_storage_of(x, multiply(left, right, shape, epilogue, rounds))
    parts = [
        multiply(
            left,
            Matrices(piece),
            (*shape[:-1], piece.shape[2]),
            epilogue.columns(number * step, (number + 1) * step),
            rounds,
        )
        for number, piece in enumerate(views.split(right.view, step, 2))
    ]
    return in_storage_of(x, cat(parts, -1))


def _operands(a: Value, b: Value, batch: Shape) -> tuple[Matrices, Matrices]:
    """Give both operands two batch dimensions, or none where they share one B."""
    a, b = (broadcast_to(each, (*batch, *each.shape[-2:])) for each in (a, b))
    sizes, strides = coalesce(batch, [a.spec.strides[:-2], b.spec.strides[:-2]])
    if not any(strides[1]) or sizes == [1]:
        rows = (1, 1, math.prod(a.shape[:-1]), a.shape[-1])
        shared = b.strided((1, 1, *b.shape[-2:]), (0, 0, *b.spec.strides[-2:]))
        return Matrices(views.reshape(a, rows)), Matrices(shared)
    counts = (math.prod(sizes[1:]), sizes[0])
    left, right = (Matrices(views.reshape(each, (*counts, *each.shape[-2:]))) for each in (a, b))
    return left, right


def _bindable_rows(b: Matrices) -> int:
    """How many rows of a weight to take at a time, if it is beyond maxStorageBufferRange."""
    x, limit = b.view, b.view.device.max_bytes
    if x.storage != "buffer" or without_repeats(x).spec.nbytes <= limit or x.shape[:2] != (1, 1):
        return b.rows
    row_bytes = max(x.shape[3], x.spec.strides[2]) * x.spec.physical.itemsize
    return max(limit // 2 // row_bytes // 8 * 8, 1)


def _require_ranks(rank: int, **tensors: Value) -> None:
    for name, each in tensors.items():
        if each.ndim != rank:
            raise ArgumentError(
                f"{name} must have {rank} dimensions, and its shape is {each.shape}."
            )


@gemm_operator
def matmul(input: Value, other: Value, *, fp32_precision: str = "ieee", **epilogue: Any) -> Value:
    """The product of vectors, matrices or batches of matrices, which broadcast."""
    require_numbers(input, other)
    return _matmul(input, other, Epilogue(**epilogue), fp32_precision)


@gemm_operator
def mm(input: Value, mat2: Value, *, fp32_precision: str = "ieee", **epilogue: Any) -> Value:
    """The product of two matrices."""
    _require_ranks(2, input=input, mat2=mat2)
    return matmul(input, mat2, fp32_precision=fp32_precision, **epilogue)


@gemm_operator
def bmm(input: Value, mat2: Value, *, fp32_precision: str = "ieee", **epilogue: Any) -> Value:
    """The products of two equal batches of matrices."""
    _require_ranks(3, input=input, mat2=mat2)
    if input.shape[0] != mat2.shape[0]:
        raise ArgumentError(f"The batches of {input.shape} and {mat2.shape} differ.")
    return matmul(input, mat2, fp32_precision=fp32_precision, **epilogue)


@gemm_operator
def addmm(
    input: Value,
    mat1: Value,
    mat2: Value,
    *,
    beta: Number = 1,
    alpha: Number = 1,
    fp32_precision: str = "ieee",
    **epilogue: Any,
) -> Value:
    """beta * input + alpha * mat1 @ mat2. With a beta of 0, input is not read."""
    _require_ranks(2, mat1=mat1, mat2=mat2)
    require_numbers(input, mat1, mat2)
    broadcast_to(input, (mat1.shape[0], mat2.shape[1]))
    fused = Epilogue(**epilogue, bias=input if beta else None, alpha=alpha, beta=beta)
    return _matmul(mat1, mat2, fused, fp32_precision)


@gemm_operator
def linear(
    input: Value,
    weight: Value,
    bias: Value | None = None,
    *,
    fp32_precision: str = "ieee",
    mixed: bool = False,
    **epilogue: Any,
) -> Value:
    """input @ weight.T + bias. With `mixed`, a float32 input takes a 16-bit weight as it is."""
    packed = fp32_precision == "bf16" and weight.dtype is bfloat16
    if (mixed or packed) and input.dtype is float32:
        if require_floats(weight) is float16 and fp32_precision == "bf16":
            # The kernel rounds only float32 loads, so a cast makes every device agree.
            weight = convert(weight, bfloat16)
        bias = bias if bias is None else convert(bias, float32)
    else:
        require_numbers(input, weight, *([] if bias is None else [bias]))
    if weight.ndim not in (1, 2):
        raise ArgumentError(f"weight must be a matrix or a vector, not of shape {weight.shape}.")
    other = views.transpose(weight, 0, -1)
    return _matmul(input, other, Epilogue(**epilogue, bias=bias), fp32_precision)


@operator(_traits=Trait.MOVES)
def pack_weight(weight: Value, *, fp32_precision: str = "ieee") -> Value:
    """A weight laid out as `linear` reads it, so that no call copies or rounds it."""
    _require_ranks(2, weight=weight)
    rounds = rounds_to_bfloat16(fp32_precision, require_numbers(weight))
    packed = convert(weight, bfloat16) if rounds else weight
    return packed if packed.spec.is_dense else dense(packed)
