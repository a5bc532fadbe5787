"""Rules for the layers whose ATen forms differ from our operators."""

from typing import Any

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.torch.rules.table import Call, lowers


@lowers("dropout", "native_dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(call: Call, x: Any, p: float, train: bool | None) -> Any:
    if p and train is not False:
        raise UnsupportedError("The model is in training mode. Call eval() before tracing it.")
    return x


@lowers("convolution")
def convolution(call: Call, x: Any, weight: Any, bias: Any, *window: Any) -> Any:
    stride, padding, dilation, transposed, _, groups = window
    if transposed or weight.ndim > 4:
        raise UnsupportedError("It must have one or two dimensions, and not be transposed.")
    if weight.ndim == 4:
        return ops.conv2d(x, weight, bias, stride, padding, dilation, groups)
    x, weight = ops.unsqueeze(x, -2), ops.unsqueeze(weight, -2)
    rows = ops.conv2d(x, weight, bias, (1, *stride), (0, *padding), (1, *dilation), groups)
    return ops.squeeze(rows, -2)


@lowers("native_group_norm")
def group_norm(call: Call, x: Any, weight: Any, bias: Any, *sizes_and_eps: Any) -> Any:
    groups, eps = sizes_and_eps[-2:]
    return ops.group_norm(x, groups, weight, bias, eps)


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def attention(call: Call, q: Any, k: Any, v: Any, p: float, causal: bool, **named: Any) -> Any:
    grouped = q.shape[-3] != k.shape[-3]
    return ops.scaled_dot_product_attention(
        q, k, v, dropout_p=p, is_causal=causal, enable_gqa=grouped, **named
    )
