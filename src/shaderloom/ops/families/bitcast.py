"""`view(dtype)`, which reads a tensor's bits as another dtype."""

from dataclasses import replace
from typing import Any

from shaderloom.core.dtypes import DType, bool_, float32, int16, int32, int64, uint32
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.sizes import Size
from shaderloom.core.specs import Shape
from shaderloom.ops.families.maps import convert, dense
from shaderloom.ops.families.views import reshape
from shaderloom.ops.planning.operator import OPERATORS, Operator
from shaderloom.ops.planning.plan import Value

_FLOAT64 = ("float64", "double")


def _view(input: Value, dtype: Any) -> Value:
    """A copy of the bits, as another dtype. The last dimension scales as the sizes differ.

    Given a shape in place of a dtype, it is `reshape`.
    """
    plan = input.device
    target = plan.dtype(dtype)
    if target is input.dtype:
        return input
    shape = _scaled_shape(input, target)
    if target is int64 and plan.capabilities.physical_dtype(int64) is not int64:
        raise UnsupportedError(
            "This device lacks shaderInt64 and holds int64 in 32 bits, which would lose half of "
            "the bits. View them as int32."
        )
    out = plan.empty(shape, target)
    if out.size:
        x = _dense_bits(input)
        formats = {"x_holds": _held(input.dtype, x), "out_holds": _held(target, out)}
        plan.launch("bitcast", {}, x=x, out=out, makes_booleans=target is bool_, **formats)
    # Storing a 16-bit float to a texture changes a NaN.
    return out if _is_16_bit_float(out) else convert(out, target, input.storage)


def _scaled_shape(x: Value, dtype: DType) -> Shape:
    old, new = x.dtype.itemsize, dtype.itemsize
    if old == new:
        return x.shape
    if not x.ndim or x.shape[-1] * old % new:
        raise ArgumentError(
            f"To read {x.dtype} as {dtype}, the last dimension must hold a multiple of {new} "
            f"bytes, and the shape is {x.shape}."
        )
    return (*x.shape[:-1], x.shape[-1] * old // new)


def _is_16_bit_float(x: Value) -> bool:
    return x.dtype.is_floating_point and x.spec.physical.itemsize == 2


def _dense_bits(x: Value) -> Value:
    """x in a dense buffer, without a store of 16-bit floats on the way."""
    if x.storage != "buffer":
        return dense(convert(x, float32) if _is_16_bit_float(x) else x, "buffer")
    if x.dtype.is_floating_point:
        bits = int16 if _is_16_bit_float(x) else int32
        x = replace(x, spec=x.spec._replace(dtype=bits, physical=bits))
    return dense(x)


def _held(dtype: DType, memory: Value) -> DType:
    return uint32 if memory.spec.physical.itemsize == dtype.itemsize else dtype


class _View(Operator):
    """torch has one name for two operators, which a graph must tell apart."""

    def __call__(self, input: Any, *args: Any, **kwargs: Any) -> Any:
        if args and isinstance(args[0], int | Size):
            return reshape(input, args, **kwargs)
        if args and isinstance(args[0], list | tuple):
            return reshape(input, *args, **kwargs)
        # Checked here, since a graph may record float64 as float32.
        if any(name in str(each) for each in (*args, *kwargs.values()) for name in _FLOAT64):
            raise UnsupportedError("No tensor holds the bits of float64. View them as int64.")
        return super().__call__(input, *args, **kwargs)


view = OPERATORS["view"] = _View(_view, "view")
