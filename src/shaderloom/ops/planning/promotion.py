"""ATen's rules for the dtype of a result, and for turning a Python scalar into an operand."""

import math
from functools import reduce
from typing import Any, TypeGuard

import numpy as np

from shaderloom.core.dtypes import (
    OPERATOR_DTYPES,
    DType,
    bfloat16,
    bool_,
    float16,
    float32,
    int16,
    int64,
)
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.sizes import Size
from shaderloom.ops.planning.plan import Number, Value

_CATEGORIES = {"bool": 0, "int": 1, "uint": 1, "float": 2}
_EXACT_INTEGERS = {float32: 2**24, float16: 2**11, bfloat16: 2**8}
_GREATEST = {float32: 3.4028234663852886e38, float16: 65504.0, bfloat16: 3.3895313892515355e38}


def category(dtype: DType) -> int:
    """0 for bool, 1 for the integers, 2 for the floats."""
    return _CATEGORIES[dtype.kind]


def promote_types(a: DType, b: DType) -> DType:
    if category(a) != category(b):
        return max(a, b, key=category)
    if a is not b and a.itemsize == b.itemsize:
        return float32 if a.is_floating_point else int16
    return a if a.itemsize >= b.itemsize else b


def is_integer(value: object) -> TypeGuard[int]:
    return isinstance(value, int | Size)


def scalar_dtype(value: Number) -> DType:
    return bool_ if isinstance(value, bool) else int64 if is_integer(value) else float32


def result_type(*operands: Value | Number) -> DType:
    """Tensors decide. A 0-dim one, and then a scalar, counts only if its category is higher."""
    tensors = [each for each in operands if isinstance(each, Value)]
    tiers = (
        [each.dtype for each in tensors if each.ndim],
        [each.dtype for each in tensors if not each.ndim],
        [scalar_dtype(each) for each in operands if not isinstance(each, Value)],
    )
    for each in tensors:
        require_operator_dtype(each.dtype)
    dtype = max((reduce(promote_types, tier) for tier in tiers if tier), key=category)
    for scalar in operands:
        if isinstance(scalar, int) and not -(2**63) <= scalar < 2**63:
            # ATen holds it as uint64, if it can, and promotes no boolean to that.
            cast_scalar(scalar, int64)
            if tensors and all(tensor.dtype is bool_ for tensor in tensors):
                raise ArgumentError(f"The scalar {scalar} does not fit in int64.")
    return dtype


def require_operator_dtype(dtype: DType) -> None:
    if dtype not in OPERATOR_DTYPES:
        raise UnsupportedError(f"Operators take {', '.join(OPERATOR_DTYPES)}, but not {dtype}.")


def cast_scalar(value: Number, dtype: DType) -> Number:
    """Convert as a C++ cast does: floats round, by way of float32, and integers wrap."""
    size: Any = value
    if isinstance(size, Size):
        # It stays an expression wherever the dtype holds it exactly.
        exact = _EXACT_INTEGERS.get(dtype, 0)
        least, greatest = (-exact, exact) if exact else dtype.bounds
        if least <= value <= greatest:
            return value
        value = int(value)
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ArgumentError(f"The scalar {value} does not fit in 64 bits.")
    if dtype.is_floating_point:
        with np.errstate(over="ignore"):
            return float(np.array(value).astype(np.float32).astype(dtype.numpy))
    if dtype is bool_:
        return int(value != 0)
    least, greatest = dtype.bounds
    return (int(value) - least) % (greatest - least + 1) + least


def checked_scalar(value: Number, dtype: DType) -> Number:
    """Convert, refusing what ATen's `Scalar::to` refuses as an overflow."""
    if dtype.is_floating_point:
        fits = not _GREATEST[dtype] < abs(value) < math.inf
    else:
        least, greatest = dtype.bounds
        # ATen lets a negative integer wrap into an unsigned dtype.
        wraps = dtype.kind == "uint" and is_integer(value)
        fits = dtype is bool_ or (-greatest if wraps else least) <= value <= greatest
    if not fits:
        raise ArgumentError(f"The value {value} cannot be converted to {dtype} without overflow.")
    return cast_scalar(value, dtype)


def require_held(value: Number, physical: DType) -> Number:
    """Refuse an int64 scalar that a device without int64 cannot hold."""
    if physical == "int32" and not physical.bounds[0] <= value <= physical.bounds[1]:
        raise UnsupportedError(
            f"The value {value} is beyond int32, in which this device holds int64: "
            "it lacks shaderInt64."
        )
    return value
