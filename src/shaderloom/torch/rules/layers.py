"""Rules for the layers whose ATen forms differ from our operators."""

from typing import Any

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.torch.rules.table import Call, lowers


@lowers("dropout", "native_dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(call: Call, x: Any, p: float, train: bool | None) -> Any:
    if p == 1 and train is not False:
        return x * 0, ops.zeros(x.shape)
    if p and train is not False:
        raise UnsupportedError("The model is in training mode. Call eval() before tracing it.")
    return x


@lowers("convolution")
def convolution(call: Call, x: Any, weight: Any, bias: Any, *window: Any) -> Any:
    *pairs, transposed, extra, groups = window
    if weight.ndim > 4:
        if transposed or weight.ndim > 5:
            raise UnsupportedError("It may have three dimensions, or two if it is transposed.")
        return _in_depth(call, x, weight, bias, pairs, groups)
    if flat := weight.ndim == 3:
        x, weight = ops.unsqueeze(x, -2), ops.unsqueeze(weight, -2)
    stride, padding, dilation, extra = (
        (neutral if flat else each[0], each[-1])
        for each, neutral in zip((*pairs, extra), (1, 0, 1, 0), strict=True)
    )
    if transposed:
        for dim in (-2, -1):
            margin = dilation[dim] * (weight.shape[dim] - 1) - padding[dim]
            x = _spaced(x, dim, stride[dim], margin, margin + extra[dim])
        by_group = ops.reshape(ops.flip(weight, (2, 3)), (groups, -1, *weight.shape[1:]))
        shape = (-1, *by_group.shape[1:2], *weight.shape[2:])
        weight, stride, padding = ops.reshape(by_group.transpose(1, 2), shape), (1, 1), (0, 0)
    result = ops.conv2d(x, weight, bias, stride, padding, dilation, groups)
    return ops.squeeze(result, -2) if flat else result


def _in_depth(call: Call, x: Any, weight: Any, bias: Any, window: Any, groups: int) -> Any:
    """Each step in depth is an image, and the planes under its window are channels."""
    stride, padding, dilation = (each[0] for each in window)
    (batch, filters, steps, *size), depth = call.shape, weight.shape[2]
    planes = ops.unsqueeze(ops.arange(steps) * stride, 1) + ops.arange(depth) * dilation
    x = ops.pad(x, (0, 0, 0, 0, padding, padding)) if padding else x
    under = ops.index(x, [None, None, planes]).transpose(1, 2)
    images = ops.reshape(under, (batch * steps, x.shape[1] * depth, *x.shape[3:]))
    weight = ops.reshape(weight, (filters, -1, *weight.shape[3:]))
    result = ops.conv2d(images, weight, bias, *[each[-2:] for each in window], groups)
    return ops.reshape(result, (batch, steps, filters, *size)).transpose(1, 2)


def _spaced(x: Any, dim: int, step: int, before: int, after: int) -> Any:
    """Put zeros between the elements along one of the last dimensions, and around them."""
    later, shape = (0, 0) * (-1 - dim), list(x.shape)
    if step > 1:
        shape[dim] *= step
        x = ops.reshape(ops.pad(ops.unsqueeze(x, dim), (*later, 0, step - 1)), shape)
    return ops.pad(x, (*later, before, after - step + 1))


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def attention(call: Call, q: Any, k: Any, v: Any, p: float, causal: bool, **named: Any) -> Any:
    grouped = q.shape[-3] != k.shape[-3]
    return ops.scaled_dot_product_attention(
        q, k, v, dropout_p=p, is_causal=causal, enable_gqa=grouped, **named
    )
