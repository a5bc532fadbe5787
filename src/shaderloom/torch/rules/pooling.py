"""Rules for the pooling layers that `sl.ops` lacks."""

from typing import Any

from shaderloom import ops
from shaderloom.ops.families import pooling
from shaderloom.torch.rules.table import Call, lowers


@lowers("max_pool2d_with_indices", final=True)
def max_pool2d(call: Call, x: Any, *window: Any) -> Any:
    return ops.max_pool2d(x, *window, return_indices=1 in call.used)


@lowers("max_pool3d_with_indices", final=True)
def max_pool3d(call: Call, x: Any, *window: Any) -> Any:
    return pooling.max_pool3d(x, *window)


@lowers("adaptive_max_pool2d", "adaptive_max_pool3d", final=True)
def adaptive_max_pool(call: Call, x: Any, size: Any) -> Any:
    return pooling.adaptive_max_pool(x, size)


@lowers("avg_pool3d")
def avg_pool3d(call: Call, x: Any, *window: Any) -> Any:
    return pooling.avg_pool3d(x, *window)


@lowers("_adaptive_avg_pool3d")
def adaptive_avg_pool3d(call: Call, x: Any, size: Any) -> Any:
    return pooling.adaptive_avg_pool3d(x, size)
