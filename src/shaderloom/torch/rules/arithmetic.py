"""Rules for the elementwise operators and reductions that torch does not decompose into ours."""

from typing import Any

from shaderloom import ops
from shaderloom.torch.rules.table import Call, lowers


@lowers("rsub")
def rsub(call: Call, x: Any, other: Any, alpha: Any = 1) -> Any:
    return ops.sub(other, x, alpha=alpha)


@lowers("square")
def square(call: Call, x: Any) -> Any:
    return ops.pow(x, 2)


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
