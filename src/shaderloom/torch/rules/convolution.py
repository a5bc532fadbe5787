"""The rule for convolutions of one to three dimensions, transposed or not."""

import math
from typing import Any

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.core.specs import ceil_div
from shaderloom.torch.rules.table import Call, lowers


@lowers("convolution")
def convolution(call: Call, x: Any, weight: Any, bias: Any, *window: Any) -> Any:
    *pairs, transposed, extra, groups = window
    if weight.ndim > 5:
        raise UnsupportedError("It may have up to three dimensions.")
    # conv2d would multiply the zeros that are put between the pixels, and 0 * inf is NaN.
    if transposed and (weight.ndim == 5 or not call.lowering.is_finite_constant(weight)):
        return _overlap_add(call, x, weight, bias, pairs, groups)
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


def _overlap_add(call: Call, x: Any, weight: Any, bias: Any, window: Any, groups: int) -> Any:
    """A transposed convolution as a GEMM and col2im, which sums the products that meet."""
    (batch, filters, *counts), sizes, taps = call.shape, x.shape[2:], weight.shape[2:]
    rank, channels = len(sizes), weight.shape[0] // groups
    if x.dtype.is_floating_point:
        x, weight = x.to("float32"), weight.to("float32")
    left = ops.reshape(weight, (groups, channels, math.prod(weight.shape[1:]))).transpose(1, 2)
    products = left @ ops.reshape(x, (batch, groups, channels, math.prod(sizes)))
    # [planes, taps, pixels, taps, pixels, ...]
    order = [0, *(dim + side for dim in range(1, rank + 1) for side in (0, rank))]
    out = ops.permute(ops.reshape(products, (batch * filters, *taps, *sizes)), order)
    for dim in range(rank):
        stride, padding, dilation = (each[dim % len(each)] for each in window)
        at = ops.unsqueeze(ops.arange(counts[dim]) + padding, 1)
        pixel = at // stride - ops.arange(ceil_div((taps[dim] - 1) * dilation + 1, stride))
        offset = at - pixel * stride
        tap = offset // dilation
        lands = (pixel >= 0) & (pixel < sizes[dim]) & (tap < taps[dim]) & (offset % dilation == 0)
        before, after = math.prod(counts[:dim]), math.prod((*taps[dim + 1 :], *sizes[dim + 1 :]))
        out = ops.reshape(out, (batch * filters * before, taps[dim] * sizes[dim], after))
        terms = ops.index(out, [None, ops.where(lands, tap * sizes[dim] + pixel, 0)])
        out = ops.sum(ops.where(ops.unsqueeze(lands, -1), terms, 0), 2)
    out = ops.reshape(out, call.shape)
    return out if bias is None else out + ops.reshape(bias, (filters, *[1] * rank))
