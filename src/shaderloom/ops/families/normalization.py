"""softmax and the norms: each reads a row once, if the row fits in registers."""

import math
from typing import Any

from shaderloom.core.dtypes import float32
from shaderloom.core.errors import ArgumentError
from shaderloom.core.specs import Shape
from shaderloom.ops.families import views
from shaderloom.ops.families.maps import convert, dense, fitting_storage
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.promotion import result_type
from shaderloom.ops.planning.shapes import Dims, as_sizes, wrap_dim

# lavapipe ends a shader's loops after 65,535 iterations in all, and a longer row would need more.
_MAX_ROW_SIZE = 1 << 23


def normalize_rows(op: str, x: Value, size: int, **arguments: Any) -> Value:
    """Normalize each row of `size` elements. Weights among the arguments may be None."""
    plan, dtype = x.device, result_type(x)
    if not dtype.is_floating_point:
        raise ArgumentError(f"It needs a floating-point input, not {dtype}.")
    if not x.size:
        return plan.empty(x.shape, dtype, x.storage)
    weights = {name: arguments.pop(name) for name in ("weight", "bias") if name in arguments}
    given = [each for each in weights.values() if each is not None]
    if any(each.dtype not in (dtype, float32) for each in given):
        raise ArgumentError(f"The weight and bias of a {dtype} input must be that, or float32.")
    if size > _MAX_ROW_SIZE:
        return _normalize_long_rows(op, x, size, **weights, **arguments)
    working = float32 if any(each.dtype is float32 for each in given) else dtype
    # Rows that share a texel are written to a buffer first.
    storage = "buffer" if size % 4 else fitting_storage(plan, x.shape, working, x.storage)

    source = dense(convert(x, working), storage).strided((x.size // size, size))
    arguments |= {
        k: dense(convert(w, working), storage) for k, w in weights.items() if w is not None
    }
    out = plan.launch("normalize", {"op": op}, x=source, **arguments).outputs["out"]
    return convert(out.strided(x.shape), dtype, x.storage)


def _normalize_long_rows(
    op: str,
    x: Value,
    size: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 0.0,
    **options: Any,
) -> Value:
    """What the kernel does, in steps, for rows that are too long for one workgroup."""
    given = rows = views.reshape(convert(x, float32), (-1, size))
    if op in ("softmax", "log_softmax"):
        row_max = rows.amax(1, True)
        shifted = rows - row_max
        powers = shifted.exp()
        row_sum = powers.sum(1, True)
        rows = powers / row_sum if op == "softmax" else shifted - row_sum.log()
        if options.get("zero_if_masked"):
            rows = rows.masked_fill(row_max == -math.inf, 0)
    else:
        if op == "layer_norm":
            rows = rows - rows[:, :1]
            rows = rows - rows.mean(1, True)
        rows = rows * ((rows * rows).mean(1, True) + eps).rsqrt()
        if options.get("rounds_twice"):
            rows = convert(convert(rows, x.dtype), float32)
        span = options.get("channel_size", 1)
        rows = views.reshape(rows, (-1, options.get("channel_groups", 1) * size // span, span))
        rows = rows if weight is None else rows * views.reshape(weight, (-1, 1))
        if weight is not None and options.get("by_channel"):
            cancels = views.reshape(given.sign() * given.mean(1, True).sign() >= 0, rows.shape)
            rows = rows.masked_fill(cancels & views.reshape(weight, (-1, 1)).isinf(), math.nan)
        rows = rows if bias is None else rows + views.reshape(bias, (-1, 1))
    return convert(views.reshape(rows, x.shape), x.dtype, x.storage)


def softmax_along(op: str, input: Value, dim: int, dtype: Any = None, **arguments: Any) -> Value:
    x = input if dtype is None else convert(input, input.device.dtype(dtype))
    last = views.transpose(x, wrap_dim(dim, x.ndim), -1)
    if not x.size:
        return x.device.empty(x.shape, x.dtype, x.storage)
    rows = normalize_rows(op, last, last.shape[-1] if x.ndim else 1, **arguments)
    return dense(views.transpose(rows, dim, -1), rows.storage)


@operator(_traits=Trait.SOFTMAX)
def softmax(input: Value, dim: int, dtype: Any = None) -> Value:
    """exp(input), scaled to sum to 1 along a dimension."""
    return softmax_along("softmax", input, dim, dtype)


@operator(_traits=Trait.SOFTMAX)
def log_softmax(input: Value, dim: int, dtype: Any = None) -> Value:
    """The logarithm of softmax, without its underflow."""
    return softmax_along("log_softmax", input, dim, dtype)


def _require_shape(shape: Shape, **weights: Value | None) -> None:
    for name, each in weights.items():
        if each is not None and each.shape != shape:
            raise ArgumentError(f"{name} must have the shape {shape}, not {each.shape}.")


def normalize_last(
    op: str, x: Value, shape: Dims, weight: Value | None, bias: Value | None, **arguments: Any
) -> Value:
    shape = as_sizes(shape)
    if not shape or x.shape[-len(shape) :] != shape:
        raise ArgumentError(f"normalized_shape, {shape}, must be the end of {x.shape}.")
    _require_shape(shape, weight=weight, bias=bias)
    return normalize_rows(op, x, math.prod(shape), weight=weight, bias=bias, **arguments)


@operator
def layer_norm(
    input: Value,
    normalized_shape: Dims,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    """Give the last dimensions mean 0 and variance 1, then scale and shift."""
    return normalize_last("layer_norm", input, normalized_shape, weight, bias, eps=eps)


@operator
def rms_norm(
    input: Value, normalized_shape: Dims, weight: Value | None = None, eps: float | None = None
) -> Value:
    """Give the last dimensions a mean square of 1, then scale. eps is by default float32's."""
    eps = 2.0**-23 if eps is None else eps
    return normalize_last("rms_norm", input, normalized_shape, weight, None, eps=eps)


@operator
def group_norm(
    input: Value,
    num_groups: int,
    weight: Value | None = None,
    bias: Value | None = None,
    eps: float = 1e-5,
) -> Value:
    """Normalize each group of channels of [batch, channels, ...], then scale and shift them."""
    if input.ndim < 2 or num_groups < 1 or input.shape[1] % num_groups:
        raise ArgumentError(f"The channels of {input.shape} do not make {num_groups} groups.")
    channels, channel_size = input.shape[1], math.prod(input.shape[2:])
    _require_shape((channels,), weight=weight, bias=bias)
    size = channels // num_groups * channel_size
    groups = {"by_channel": True, "channel_size": channel_size, "channel_groups": num_groups}
    return normalize_rows("layer_norm", input, size, weight=weight, bias=bias, eps=eps, **groups)
