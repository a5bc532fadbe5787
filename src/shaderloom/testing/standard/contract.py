"""PyTorch's answers, and how near ours must be. docs/numerics.md gives the reasons."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from shaderloom.core.dtypes import as_dtype, bfloat16
from shaderloom.testing.compare import Array, as_array, is_float

FLOAT32_STEP = 2.0**-23
ROUNDING = {"float16": 2.0**-11, "bfloat16": 2.0**-8}
"""The most relative error of one rounding."""
_VECTOR = 64


def to_torch(array: Array) -> torch.Tensor:
    if array.dtype == bfloat16.numpy:
        return torch.from_numpy(array.view(np.int16).copy()).view(torch.bfloat16)
    return torch.from_numpy(array.copy())


def torch_dtype(dtype: object) -> torch.dtype:
    found: torch.dtype = getattr(torch, as_dtype(dtype).name)
    return found


def wide(array: Array) -> Array:
    with np.errstate(invalid="ignore"):
        return array.astype(np.float64)


def flushed(array: Array) -> Array:
    """Replace float32 and bfloat16 subnormals with zeros, as a driver may."""
    if not is_float(array.dtype) or array.dtype == np.float16:
        return array
    values = wide(array)
    return np.where(abs(values) < 2.0**-126, np.copysign(0, values), values).astype(array.dtype)


def elementwise_answers(function: Callable[..., Any], *arrays: Array) -> list[Array]:
    """Return ATen's answer, then the others that it gives or that the contract allows.

    Its vector loops, its scalar loops and oneDNN are separate code, and do not always agree.
    """
    shape = np.broadcast_shapes(*(each.shape for each in arrays))
    flat = [np.broadcast_to(each, shape).reshape(-1) for each in arrays]
    size = flat[0].size

    def in_vectors(operands: list[Array]) -> Any:
        padded = (np.resize(each, size + -size % _VECTOR) for each in operands)
        return function(*map(to_torch, padded))[:size]

    one_by_one = function(*(to_torch(np.repeat(each, 2))[::2] for each in flat))
    answers = [in_vectors(flat), one_by_one, in_vectors([flushed(each) for each in flat])]
    return [as_array(each).reshape(shape) for each in answers]


def elementwise_bound(op: str, *arrays: Array, alpha: float = 1) -> dict[str, Any]:
    """Return what an op is allowed beyond the usual ULPs, as arguments of `assert_matches`."""
    x = wide(arrays[0])
    if not is_float(arrays[0].dtype):
        return {}
    if op in ("gelu", "gelu_tanh"):
        return {"atol": 4 * FLOAT32_STEP * np.where(abs(x) < 6, abs(x), 0)}
    if op in ("add", "sub") and abs(alpha) != 1:
        step = {4: FLOAT32_STEP, 2: 2.0**-10 if arrays[0].dtype == np.float16 else 2.0**-7}
        product = np.nan_to_num(abs(alpha * wide(arrays[1])), posinf=0)
        return {"atol": step[arrays[0].itemsize] * product}
    return {}


def sum_bound(terms: Array, axis: Any, keepdims: bool = False) -> Array:
    """How far a float32 sum may be from the exact one: 8 steps of the sum of the magnitudes."""
    magnitudes = np.nan_to_num(abs(wide(terms)), posinf=0)
    return np.asarray(8 * FLOAT32_STEP * magnitudes.sum(axis, keepdims=keepdims))


def product_bound(a: Array, b: Array, *terms: Array) -> Array:
    """`sum_bound` for a @ b plus some terms, without the products written out."""
    a, b, *rest = (np.nan_to_num(abs(wide(each)), posinf=0) for each in (a, b, *terms))
    return np.asarray(8 * FLOAT32_STEP * sum(rest, a @ b))


def attention_bound(magnitudes: Array, dtype: object) -> Array:
    """Given the attention of |value|. Matrix hardware takes the weights rounded to 16 bits."""
    step = ROUNDING.get(as_dtype(dtype), 32 * FLOAT32_STEP)
    return np.asarray(step * np.nan_to_num(magnitudes))
