"""Rules for the elementwise operators and reductions that torch does not decompose into ours."""

import math
from typing import Any

import torch

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.torch.rules.table import Call, lowers


@lowers("rsub")
def rsub(call: Call, x: Any, other: Any, alpha: Any = 1) -> Any:
    return ops.sub(other, x, alpha=alpha)


@lowers("square")
def square(call: Call, x: Any) -> Any:
    return ops.pow(x, 2)


@lowers("frac", final=True)
def frac(call: Call, x: Any) -> Any:
    return x - ops.trunc(x)


@lowers("_softmax_backward_data", final=True)
def softmax_backward(call: Call, gradient: Any, output: Any, dim: int, _: Any) -> Any:
    gradient, output = gradient.to("float32"), output.to("float32")
    return (gradient - ops.sum(gradient * output, dim, True)) * output


@lowers("relu6")
def relu6(call: Call, x: Any) -> Any:
    return ops.hardtanh(x, 0, 6)


@lowers("max.default", "max.dim")
def greatest(call: Call, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return ops.amax(x, dim, keepdim), ops.argmax(_ordered(x), dim, keepdim)


@lowers("min.default", "min.dim")
def least(call: Call, x: Any, dim: Any = None, keepdim: bool = False) -> Any:
    return ops.amin(x, dim, keepdim), ops.argmin(_ordered(x), dim, keepdim)


def _ordered(x: Any) -> Any:
    return x.to("uint8") if x.dtype == "bool" else x


@lowers("logsumexp", final=True)
def logsumexp(call: Call, x: Any, dim: Any, keepdim: bool = False) -> Any:
    x = padded = x.to("float32")
    # A dynamic size may be 0, and then there is no maximum.
    for each in dim if x.ndim else ():
        if not isinstance(size := x.shape[each], int) or not size:
            padded = ops.pad(padded, (0, 0) * (~each % x.ndim) + (0, 1), value=-math.inf)
    peak = ops.amax(padded, dim, True)
    peak = ops.where(ops.isinf(peak), 0, peak)
    total = ops.log(ops.sum(ops.exp(x - peak), dim, keepdim))
    return total + ops.reshape(peak, total.shape)


@lowers("std")
def std(call: Call, x: Any, *args: Any, **named: Any) -> Any:
    return ops.sqrt(ops.var(x.to("float32"), *args, **named))


@lowers("var_mean.correction")
def var_mean(call: Call, x: Any, dim: Any, correction: Any = None, keepdim: bool = False) -> Any:
    # ATen keeps a running mean, which the element after an infinity makes NaN.
    dims = [each % max(x.ndim, 1) for each in dim] if dim else range(x.ndim)
    last = x[tuple(slice(-1, None) if each in dims else slice(None) for each in range(x.ndim))]
    infinities, in_last = (ops.sum(ops.isinf(each), dim, keepdim) for each in (x, last))
    mean = ops.where(infinities > in_last, math.nan, ops.mean(x, dim, keepdim))
    return ops.var(x, dim, keepdim=keepdim, correction=correction), mean


@lowers("view.dtype", final=True)
def view_as_dtype(call: Call, x: Any, dtype: Any) -> Any:
    if dtype is not call.fakes[0].dtype and torch.float64 in (dtype, call.fakes[0].dtype):
        raise UnsupportedError("float64 is held as float32, so its bits do not exist.")
    return ops.view(x, call.dtype)


@lowers("__lshift__")
def shift_left(call: Call, x: Any, bits: Any) -> Any:
    return ops.bitwise_left_shift(x, bits)


@lowers("__rshift__")
def shift_right(call: Call, x: Any, bits: Any) -> Any:
    return ops.bitwise_right_shift(x, bits)


@lowers("std_mean.correction")
def std_mean(call: Call, x: Any, dim: Any, **named: Any) -> Any:
    variance, mean = var_mean(call, x.to("float32"), dim, **named)
    return ops.sqrt(variance), mean


@lowers("fmax")
def fmax(call: Call, a: Any, b: Any) -> Any:
    return ops.where((a >= b) | (b != b), a, b)


@lowers("fmin")
def fmin(call: Call, a: Any, b: Any) -> Any:
    return ops.where((a <= b) | (b != b), a, b)


@lowers("isin.Tensor_Tensor")
def isin(
    call: Call, x: Any, choices: Any, assume_unique: bool = False, invert: bool = False
) -> Any:
    found = ops.any(ops.unsqueeze(x, -1) == ops.reshape(choices, (choices.size,)), -1)
    return ~found if invert else found
