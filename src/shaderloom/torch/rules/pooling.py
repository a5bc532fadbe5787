"""Rules for the pooling operators whose ATen forms differ from ours."""

from typing import Any

from shaderloom import ops
from shaderloom.torch.rules.table import Call, lowers


@lowers("max_pool2d_with_indices", final=True)
def max_pool2d(call: Call, x: Any, *window: Any) -> Any:
    return ops.max_pool2d(x, *window, return_indices=1 in call.used)


@lowers("max_pool3d_with_indices", final=True)
def max_pool3d(call: Call, x: Any, *window: Any) -> Any:
    return ops.max_pool3d(x, *window, return_indices=1 in call.used)


@lowers("adaptive_max_pool2d", "adaptive_max_pool3d", final=True)
def adaptive_max_pool(call: Call, x: Any, size: Any) -> Any:
    pool = ops.adaptive_max_pool2d if len(size) == 2 else ops.adaptive_max_pool3d
    return pool(x, size, return_indices=1 in call.used)


@lowers("_adaptive_avg_pool3d")
def adaptive_avg_pool3d(call: Call, x: Any, size: Any) -> Any:
    return ops.adaptive_avg_pool3d(x, size)
