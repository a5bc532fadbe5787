"""Rules for the layers whose ATen forms differ from our operators."""

from typing import Any

from shaderloom import ops
from shaderloom.core.errors import Error
from shaderloom.ops.families.distances import COMPUTE_MODES
from shaderloom.torch.rules.table import Call, lowers


@lowers("dropout", "feature_dropout", "alpha_dropout", "feature_alpha_dropout")
def dropout(call: Call, x: Any, p: float, train: bool | None) -> Any:
    if p == 1 and train is not False:
        return x * 0
    if p and train is not False:
        # An error with no words leaves the call to the decomposition.
        raise Error("")
    return x


@lowers("addbmm")
def addbmm(call: Call, x: Any, a: Any, b: Any, **scales: Any) -> Any:
    """The batch becomes part of K."""
    depth = a.shape[0] * a.shape[2]
    rows = ops.reshape(a.transpose(0, 1), (a.shape[1], depth))
    return ops.addmm(x, rows, ops.reshape(b, (depth, b.shape[2])), **scales)


@lowers("bilinear", final=True)
def bilinear(call: Call, a: Any, b: Any, weight: Any, bias: Any) -> Any:
    if a.dtype.is_floating_point:
        a, b, weight = (each.to("float32") for each in (a, b, weight))
    outputs, rows, columns = weight.shape
    left = ops.linear(a, ops.reshape(weight.transpose(1, 2), (outputs * columns, rows)))
    products = ops.reshape(left, (*call.shape, columns)) * ops.unsqueeze(b, -2)
    out = ops.sum(products, -1, dtype=a.dtype)
    return out if bias is None else out + bias


@lowers("_int_mm")
def int_mm(call: Call, a: Any, b: Any) -> Any:
    return ops.mm(a.to("int32"), b.to("int32"))


@lowers("cdist", "_cdist_forward")
def cdist(call: Call, a: Any, b: Any, p: float, mode: int | None) -> Any:
    return ops.cdist(a, b, p, COMPUTE_MODES[mode or 0])


@lowers("_pdist_forward")
def pdist(call: Call, x: Any, p: float) -> Any:
    return ops.pdist(x, p)


@lowers("_scaled_dot_product_flash_attention_for_cpu")
def attention(call: Call, q: Any, k: Any, v: Any, p: float, causal: bool, **named: Any) -> Any:
    grouped = q.shape[-3] != k.shape[-3]
    return ops.scaled_dot_product_attention(
        q, k, v, dropout_p=p, is_causal=causal, enable_gqa=grouped, **named
    )
