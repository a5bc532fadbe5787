"""The elementwise operators whose arguments or special cases are more than a YAML row can say."""

import math
from typing import Any

from shaderloom.core.dtypes import bool_, float16, float32, int64
from shaderloom.core.errors import ArgumentError
from shaderloom.ops.families.creation import fill_scalar, filled
from shaderloom.ops.families.maps import convert, copy, map_operands
from shaderloom.ops.families.rows import binary, refuse_inplace, unary
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Number, Value
from shaderloom.ops.planning.promotion import cast_scalar, checked_scalar, result_type

_elementwise = operator(_traits=Trait.ELEMENTWISE)
_wide_range = operator(_traits=Trait.ELEMENTWISE | Trait.WIDE_RANGE)
_filling = operator(_traits=Trait.ELEMENTWISE | Trait.FILLS)


@_elementwise
def add(input: Value | Number, other: Value | Number, *, alpha: Number = 1) -> Value:
    """input + alpha * other."""
    _check_alpha(input, other, alpha)
    return binary("add", input, other, alpha=alpha)


@_elementwise
def sub(input: Value | Number, other: Value | Number, *, alpha: Number = 1) -> Value:
    """input - alpha * other."""
    if bool_ in (result_type(input), result_type(other)):
        raise ArgumentError("Booleans cannot be subtracted. Use logical_xor or logical_not.")
    _check_alpha(input, other, alpha)
    negated = -alpha if isinstance(alpha, float) else cast_scalar(-alpha, int64)
    return binary("add", input, other, alpha=negated)


def _check_alpha(a: Value | Number, b: Value | Number, alpha: Number) -> None:
    dtype = result_type(a, b)
    if isinstance(alpha, bool) and dtype is not bool_:
        raise ArgumentError("A boolean alpha needs boolean operands.")
    if isinstance(alpha, float) and not dtype.is_floating_point:
        raise ArgumentError(f"For {dtype} operands alpha must be an integer, not {alpha}.")


@_wide_range
def div(input: Value | Number, other: Value | Number, *, rounding_mode: str | None = None) -> Value:
    """input / other; with a rounding mode of "trunc" or "floor", a whole number."""
    rows = {None: "div", "trunc": "div_trunc", "floor": "floor_divide"}
    if rounding_mode not in rows:
        raise ArgumentError(f"rounding_mode is None, 'trunc' or 'floor', not {rounding_mode!r}.")
    dtype = result_type(input, other)
    narrow = dtype.is_floating_point and dtype is not float32
    if rounding_mode and narrow and isinstance(other, Value) and other.size == 1:
        # ATen rounds a quotient before it makes it whole, unless the divisor is a single number.
        a = convert(input, dtype) if isinstance(input, Value) else cast_scalar(input, dtype)
        operands = {"a": a, "b": other}
        return convert(map_operands("binary", operands, float32, op=rows[rounding_mode]), dtype)
    return binary(rows[rounding_mode], input, other)


@_elementwise
def floor_divide(input: Value | Number, other: Value | Number) -> Value:
    """input / other, rounded down."""
    return div(input, other, rounding_mode="floor")


@_wide_range
def pow(input: Value | Number, exponent: Value | Number) -> Value:
    """input to the power of exponent."""
    dtype = result_type(input, exponent)
    if isinstance(exponent, Value):
        if not isinstance(input, Value) and input == 1 and dtype is not bool_:
            return filled(exponent.device, exponent.shape, 1, dtype, exponent.storage)
        return binary("pow", input, exponent)

    assert isinstance(input, Value)
    if not dtype.is_floating_point and exponent < 0:
        raise ArgumentError(f"Integers cannot be raised to the negative power {exponent}.")
    if exponent == 0:
        return filled(input.device, input.shape, 1, dtype, input.storage)
    x = convert(input, dtype)
    if exponent == 1:
        return copy(x)
    if exponent == 2:
        return binary("mul", x, x)
    if exponent == 3 and dtype.is_floating_point:
        return unary("cube", x)
    # ATen gives float16 none of these short cuts, which differ from pow at -inf and -0.
    if dtype.is_floating_point and dtype is not float16:
        rows = {0.5: "sqrt", -0.5: "rsqrt", -1: "reciprocal", -2: "inverse_square"}
        if exponent in rows:
            return unary(rows[exponent], x)
    return binary("pow", x, exponent if dtype is float32 else checked_scalar(exponent, dtype))


@_elementwise
def gt(input: Value | Number, other: Value | Number) -> Value:
    """input > other."""
    return binary("lt", other, input)


@_elementwise
def ge(input: Value | Number, other: Value | Number) -> Value:
    """input >= other."""
    return binary("le", other, input)


def _logical(op: str, a: Value | Number, b: Value | Number) -> Value:
    truths = [convert(each, bool_) if isinstance(each, Value) else each != 0 for each in (a, b)]
    return binary(op, *truths)


@_elementwise
def logical_and(input: Value | Number, other: Value | Number) -> Value:
    """Whether both are not zero."""
    return _logical("bitwise_and", input, other)


@_elementwise
def logical_or(input: Value | Number, other: Value | Number) -> Value:
    """Whether either is not zero."""
    return _logical("bitwise_or", input, other)


@_elementwise
def logical_xor(input: Value | Number, other: Value | Number) -> Value:
    """Whether exactly one is not zero."""
    return _logical("bitwise_xor", input, other)


@_elementwise
def logical_not(input: Value) -> Value:
    """Whether each element is zero."""
    return binary("eq", input, False)


@_elementwise
def bitwise_not(input: Value) -> Value:
    """~input."""
    return logical_not(input) if input.dtype is bool_ else unary("bitwise_not", input)


@_elementwise
def bitwise_left_shift(input: Value | Number, other: Value | Number) -> Value:
    """input << other. A count that is negative, or the dtype's width or more, gives 0."""
    for power in _powers_of_two(input, other):
        input = shifted = binary("mul", input, power)
    return shifted


@_elementwise
def bitwise_right_shift(input: Value | Number, other: Value | Number) -> Value:
    """input >> other. A count that is negative, or the dtype's width or more, leaves the sign."""
    for power in _powers_of_two(input, other):
        input = shifted = binary("floor_divide", input, power)
    return shifted


def _powers_of_two(x: Value | Number, count: Value | Number) -> list[Any]:
    """Factors of 2 ** count that the dtype holds."""
    dtype = result_type(x, count)
    if dtype.kind not in ("int", "uint"):
        raise ArgumentError(f"It shifts integers, not {dtype}.")
    plan = next(each.device for each in (x, count) if isinstance(each, Value))
    width = 8 * min(dtype.itemsize, plan.capabilities.physical_dtype(dtype).itemsize)
    if isinstance(count, int):
        whole = int(cast_scalar(count, dtype))
        whole = whole if 0 <= whole < width else width
        return [1 << n for n in ([whole] if whole < width - 1 else [whole // 2, -(-whole // 2)])]
    if not isinstance(count, Value):
        count = filled(plan, (), count, dtype, "buffer")
    bits = convert(count, dtype)
    bits = where((bits >= 0) & (bits < width), bits, width)
    return [binary("pow", 2, half) for half in (bits // 2, (bits + 1) // 2)]


@_elementwise
def round(input: Value, *, decimals: int = 0) -> Value:
    """Round to the nearest multiple of 10 ** -decimals, ties to even."""
    if not decimals:
        return unary("round", input)
    if not input.dtype.is_floating_point:
        raise ArgumentError(f"decimals needs a floating-point tensor, not {input.dtype}.")
    there, back = ("mul", "div") if decimals > 0 else ("div", "mul")
    scale = 10.0 ** min(abs(decimals), 300)
    whole = unary("round", binary(there, convert(input, float32), scale))
    return convert(binary(back, whole, scale), input.dtype)


@_elementwise
def gelu(input: Value, approximate: str = "none") -> Value:
    """The Gaussian error linear unit; with approximate="tanh", its tanh form."""
    if approximate not in ("none", "tanh"):
        raise ArgumentError(f"approximate is 'none' or 'tanh', not {approximate!r}.")
    return unary("gelu" if approximate == "none" else "gelu_tanh", input)


@_filling
def hardtanh(
    input: Value, min_val: Number = -1.0, max_val: Number = 1.0, inplace: bool = False
) -> Value:
    """Clamp, without changing the dtype."""
    refuse_inplace(inplace)
    if min_val > max_val:
        raise ArgumentError(f"min_val, {min_val}, is greater than max_val, {max_val}.")
    if not input.dtype.is_floating_point and -math.inf < min_val <= max_val < math.inf:
        min_val, max_val = int(min_val), int(max_val)
        if input.dtype.kind == "uint" and min_val < 0:
            raise ArgumentError(f"{input.dtype} cannot have the negative limit {min_val}.")
    return unary("hardtanh", input, min_val=min_val, max_val=max_val)


@_filling
def clamp(
    input: Value, min: Value | Number | None = None, max: Value | Number | None = None
) -> Value:
    """Limit each element. Where min is greater than max, the result is max."""
    limits = {op: each for op, each in (("maximum", min), ("minimum", max)) if each is not None}
    if not limits:
        raise ArgumentError("At least one of min and max must be given.")
    dtype = result_type(input, *limits.values())
    if dtype is bool_ and not any(isinstance(each, Value) for each in limits.values()):
        raise ArgumentError("It does not take a boolean tensor with boolean limits.")
    x = convert(input, dtype)
    if not isinstance(min, Value | None) and not isinstance(max, Value | None):
        return unary("hardtanh", x, min_val=min, max_val=max)
    for op, limit in limits.items():
        bound = convert(limit, dtype) if isinstance(limit, Value) else checked_scalar(limit, dtype)
        x = binary(op, x, bound)
    return x


@_filling
def where(condition: Value, input: Value | Number, other: Value | Number) -> Value:
    """input where the condition holds, else other."""
    if condition.dtype is not bool_ and condition.dtype != "uint8":
        raise ArgumentError(f"The condition must be bool, not {condition.dtype}.")
    dtype = result_type(input, other)
    a, b = (
        each if isinstance(each, Value) else fill_scalar(each, dtype) for each in (input, other)
    )
    return map_operands("where", {"condition": convert(condition, bool_), "a": a, "b": b}, dtype)


@_filling
def masked_fill(input: Value, mask: Value, value: Value | Number) -> Value:
    """input, with value where the mask holds."""
    if mask.dtype is not bool_:
        raise ArgumentError(f"The mask must be bool, not {mask.dtype}.")
    if isinstance(value, Value) and value.ndim:
        raise ArgumentError(
            f"value must be a scalar or a 0-dim tensor, not of shape {value.shape}."
        )
    fill = value if isinstance(value, Value) else checked_scalar(value, input.dtype)
    return map_operands("where", {"condition": mask, "a": fill, "b": input}, result_type(input))
