"""Rules for the norms that also return their statistics. Those are found in float32."""

import math
from typing import Any

from shaderloom import ops
from shaderloom.core.errors import Error, UnsupportedError
from shaderloom.core.sizes import maximum
from shaderloom.torch.rules.table import Call, lowers


def _row_statistics(call: Call, rows: Any, eps: float) -> tuple[Any, ...]:
    """The mean and 1 / standard deviation along the last dimension, if either is read."""
    if call.used.isdisjoint((1, 2)):
        return ()
    rows = rows.to("float32")
    variance = ops.var(rows, -1, correction=0)
    mean = ops.sum(rows, -1) / maximum(rows.shape[-1], 1)
    # ATen's running mean is 0 for an empty row, and NaN for one that holds an infinity.
    mean = ops.where(ops.any(ops.isinf(rows), -1), math.nan, mean)
    shape = list(map(call.lowering.symbols.value, call.node.meta["val"][1].shape))
    return ops.reshape(mean, shape), ops.reshape(ops.rsqrt(variance + eps), shape)


@lowers("native_layer_norm", final=True)
def layer_norm(call: Call, x: Any, shape: Any, weight: Any, bias: Any, eps: float) -> Any:
    rows = ops.reshape(x, (math.prod(x.shape[: -len(shape)]), math.prod(x.shape[-len(shape) :])))
    return ops.layer_norm(x, shape, weight, bias, eps), *_row_statistics(call, rows, eps)


@lowers("native_group_norm", final=True)
def group_norm(call: Call, x: Any, weight: Any, bias: Any, *sizes_and_eps: Any) -> Any:
    batch, channels, pixels, groups, eps = sizes_and_eps
    images = ops.reshape(x, (batch, channels, pixels))
    rows = ops.reshape(x, (batch, groups, channels // groups * pixels))
    out = ops.reshape(ops.group_norm(images, groups, weight, bias, eps), x.shape)
    return out, *_row_statistics(call, rows, eps)


@lowers("_native_batch_norm_legit_no_training", "_batch_norm_no_update", final=True)
def by_running_statistics(call: Call, x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    """On the CPU, its other results are empty."""
    mean, variance, _, eps = rest
    return ops.batch_norm(x, mean, variance, weight, bias, eps=eps), *[ops.zeros(0)] * 3


@lowers("_native_batch_norm_legit.no_stats", final=True)
def by_own_statistics(
    call: Call, x: Any, weight: Any, bias: Any, training: bool, _: float, eps: float
) -> Any:
    if not training:
        raise UnsupportedError("Inference needs running_mean and running_var.")
    wide, dims = x.to("float32"), _beside_channels(x)
    mean, variance = ops.mean(wide, dims), ops.var(wide, dims, correction=0)
    inverse = ops.rsqrt(variance + eps) if eps else ops.where(variance == 0, 0.0, variance.rsqrt())
    scale = inverse if weight is None else inverse * weight
    shift = -(mean * scale) if bias is None else bias - mean * scale
    scale, shift = (ops.reshape(each, (x.shape[1], *[1] * (x.ndim - 2))) for each in (scale, shift))
    return wide * scale + shift, mean, inverse


@lowers("_native_batch_norm_legit_functional", final=True)
def updating_statistics(call: Call, x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    *running, training, momentum, eps = rest
    if not training:
        return *by_running_statistics(call, x, weight, bias, *running, momentum, eps)[:3], *running
    out, mean, inverse = by_own_statistics(call, x, weight, bias, True, momentum, eps)
    own = mean, ops.var(x.to("float32"), _beside_channels(x))
    pairs = zip(own, running, strict=True)
    updated = [new * momentum + old.to("float32") * (1 - momentum) for new, old in pairs]
    return out, mean, inverse, *updated


@lowers("_batch_norm_with_update_functional", final=True)
def with_update(call: Call, *args: Any) -> Any:
    results = updating_statistics(call, *args[:5], True, *args[5:])
    return *results[:3], ops.zeros(0), *results[3:]


@lowers("instance_norm")
def instance_norm(call: Call, x: Any, weight: Any, bias: Any, *rest: Any) -> Any:
    """torch's decomposition writes the running statistics, even where it only reads them."""
    mean, variance, uses_own, _, eps, _ = rest
    if uses_own:
        # An error with no words leaves the call to the decomposition.
        raise Error("")
    return ops.batch_norm(x, mean, variance, weight, bias, eps=eps)


def _beside_channels(x: Any) -> list[int]:
    return [0, *range(2, x.ndim)]
