"""Operators that make a tensor from scalars, or another of the same values."""

import math
from collections.abc import Mapping
from typing import Any

from shaderloom.core.dtypes import DType, bool_, float32, int64
from shaderloom.core.errors import ArgumentError
from shaderloom.core.sizes import combine, minimum
from shaderloom.core.specs import STORAGES, Shape
from shaderloom.ops.families.maps import convert, copy, fitting_storage, launch_map
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Number, Plan, Value
from shaderloom.ops.planning.promotion import (
    cast_scalar,
    checked_scalar,
    is_integer,
    require_held,
    require_operator_dtype,
    scalar_dtype,
)
from shaderloom.ops.planning.shapes import Dims, as_sizes


def _generate(
    plan: Plan, op: str, shape: Shape, dtype: DType, storage: str, scalars: Mapping[str, Number]
) -> Value:
    require_operator_dtype(dtype)
    out = plan.empty(shape, dtype, fitting_storage(plan, shape, dtype, storage))
    held = {name: require_held(each, out.spec.physical) for name, each in scalars.items()}
    launch_map("generate", {"op": op}, {}, out, **held)
    return convert(out, dtype, storage) if storage == "texture2d" else out


def fill_scalar(value: Number, dtype: DType) -> Number:
    """Convert for a tensor of one element, where ATen lets 16-bit floats overflow to infinity."""
    narrow = dtype.is_floating_point and dtype is not float32
    return cast_scalar(value, dtype) if narrow else checked_scalar(value, dtype)


def filled(plan: Plan, shape: Shape, value: Number, dtype: DType, storage: str) -> Value:
    convert_scalar = fill_scalar if math.prod(shape) == 1 else checked_scalar
    return _generate(plan, "full", shape, dtype, storage, {"value": convert_scalar(value, dtype)})


@operator(_traits=Trait.FILLS)
def full(
    size: Dims,
    fill_value: Number,
    *,
    dtype: Any = None,
    device: Any = None,
    storage: str = "buffer",
) -> Value:
    """A tensor of one value. Its dtype is by default that of the value."""
    chosen = scalar_dtype(fill_value) if dtype is None else device.dtype(dtype)
    return filled(device, as_sizes(size), fill_value, chosen, storage)


@operator(_traits=Trait.FILLS)
def full_like(
    input: Value,
    fill_value: Number,
    *,
    dtype: Any = None,
    device: Any = None,
    storage: str | None = None,
) -> Value:
    """A tensor of one value, with the shape and by default the dtype and storage of another."""
    chosen = input.dtype if dtype is None else input.device.dtype(dtype)
    return filled(input.device, input.shape, fill_value, chosen, storage or input.storage)


def shape_of(listed: tuple[Any, ...], named: Dims | None) -> Shape:
    if bool(listed) == (named is not None):
        raise ArgumentError("It takes one size, as integers or as a list of them.")
    size = listed or (named,)
    shape = tuple(size[0]) if len(size) == 1 and isinstance(size[0], list | tuple) else size
    if not all(map(is_integer, shape)):
        raise ArgumentError(f"A shape is made of integers, and this is {shape}.")
    return shape


@operator
def zeros(
    *sizes: Any,
    size: Dims | None = None,
    dtype: Any = None,
    device: Any = None,
    storage: str = "buffer",
) -> Value:
    """A tensor of zeros, by default float32."""
    return full(shape_of(sizes, size), 0.0, dtype=dtype, device=device, storage=storage)


@operator
def ones(
    *sizes: Any,
    size: Dims | None = None,
    dtype: Any = None,
    device: Any = None,
    storage: str = "buffer",
) -> Value:
    """A tensor of ones, by default float32."""
    return full(shape_of(sizes, size), 1.0, dtype=dtype, device=device, storage=storage)


@operator(_traits=Trait.FILLS)
def scalar_tensor(
    s: Number, *, dtype: Any = None, device: Any = None, storage: str = "buffer"
) -> Value:
    """A 0-dim tensor, by default float32."""
    return full((), s, dtype=float32 if dtype is None else dtype, device=device, storage=storage)


@operator
def arange(
    start: Number = 0,
    end: Number | None = None,
    step: Number = 1,
    *,
    dtype: Any = None,
    device: Any = None,
    storage: str = "buffer",
) -> Value:
    """start, start + step, ... up to but not including end."""
    if end is None:
        start, end = 0, start
    whole = all(map(is_integer, (start, end, step)))
    chosen = (int64 if whole else float32) if dtype is None else device.dtype(dtype)
    if chosen is bool_:
        raise ArgumentError("It cannot make booleans.")
    if not (abs(start) < math.inf and abs(end) < math.inf and step == step):
        raise ArgumentError(f"The range from {start} to {end} by {step} is not finite.")
    if not step or (end < start if step > 0 else end > start):
        raise ArgumentError(f"A step of {step} does not lead from {start} to {end}.")
    if chosen is int64:
        # For this dtype alone, ATen drops the fractions before it counts.
        start, end, step = (checked_scalar(each, int64) for each in (start, end, step))
        if not step:
            raise ArgumentError("For int64 the step must be at least 1 in size.")
    span = end - start if is_integer(end) and is_integer(start) else combine("real+", end, -start)
    count: Any = -(-span // step) if whole or chosen is int64 else combine("real/", span, step)
    count = count if whole or chosen is int64 else combine("ceil", minimum(count, 2**63))

    if chosen.is_floating_point:
        scalars = {"start": cast_scalar(start, float32), "step": cast_scalar(step, float32)}
        scalars |= {"start_tail": start - scalars["start"], "step_tail": step - scalars["step"]}
    else:
        first, stride = (cast_scalar(checked_scalar(v, int64), chosen) for v in (start, step))
        scalars = {"start": first, "step": stride, "start_tail": 0, "step_tail": 0}
        if chosen is int64 and count > 0:
            require_held(first + (count - 1) * stride, device.capabilities.physical_dtype(int64))
    return _generate(device, "arange", (count,), chosen, storage, scalars)


@operator(_traits=Trait.ELEMENTWISE)
def to(
    input: Value,
    dtype: Any = None,
    non_blocking: bool = False,
    copy: bool = False,
    *,
    storage: str | None = None,
) -> Value:
    """Convert to a dtype (or another tensor's), a storage, or both. It copies only if it must."""
    if isinstance(dtype, Value):
        dtype = dtype.dtype
    if isinstance(dtype, str) and dtype in STORAGES:
        dtype, storage = None, dtype
    result = convert(input, input.dtype if dtype is None else input.device.dtype(dtype), storage)
    return clone(result) if copy and result is input else result


@operator(_traits=Trait.MOVES)
def clone(input: Value) -> Value:
    """A contiguous copy."""
    return copy(input)


@operator(_traits=Trait.MOVES)
def contiguous(input: Value) -> Value:
    """The tensor in row-major order from the start of its memory, as `dispatch` needs it."""
    return input if input.spec.is_dense else copy(input)
