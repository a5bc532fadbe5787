"""The rule for convolutions of one to three dimensions, transposed or not."""

from typing import Any

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.torch.rules.table import Call, lowers


@lowers("convolution")
def convolution(call: Call, x: Any, weight: Any, bias: Any, *window: Any) -> Any:
    *pairs, transposed, extra, groups = window
    if weight.ndim > 5:
        raise UnsupportedError("It may have up to three dimensions.")
    # conv2d would multiply the zeros that are put between the pixels, and 0 * inf is NaN.
    if transposed and (weight.ndim == 5 or not call.lowering.is_finite_constant(weight)):
        by_col2im = getattr(ops, f"conv_transpose{weight.ndim - 2}d")
        return by_col2im(x, weight, bias, *pairs[:2], extra, groups, pairs[2])
    if weight.ndim == 5:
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


@lowers("conv_transpose1d", "conv_transpose2d")
def conv_transpose(call: Call, x: Any, weight: Any, bias: Any, *window: Any) -> Any:
    """The operators of these names do not know whether a weight is finite."""
    stride, padding, extra, groups, dilation = window
    batch = x if x.ndim == weight.ndim else ops.unsqueeze(x, 0)
    result = convolution(call, batch, weight, bias, stride, padding, dilation, True, extra, groups)
    return result if batch is x else ops.squeeze(result, 0)


def _in_depth(call: Call, x: Any, weight: Any, bias: Any, window: Any, groups: int) -> Any:
    """Each step in depth is an image, and the planes under its window are channels."""
    stride, padding, dilation = (each[0] for each in window)
    (batch, filters, steps, *size), depth = call.shape, weight.shape[2]
    planes = ops.unsqueeze(ops.arange(steps) * stride, 1) + ops.arange(depth) * dilation
    x = ops.pad(x, (0, 0, 0, 0, padding, padding)) if padding != 0 else x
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
