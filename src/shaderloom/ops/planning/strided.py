"""The arguments with which a shader indexes strided views (elementwise/strided.glsl)."""

import math
from collections.abc import Mapping
from typing import Any

from shaderloom.core.specs import Shape
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.shapes import coalesce


def strided_rank(shape: Shape, views: Mapping[str, Value]) -> int:
    return len(coalesce(shape, [view.spec.strides for view in views.values()])[0])


def strided_arguments(shape: Shape, views: Mapping[str, Value], max_rank: int) -> dict[str, Any]:
    """Describe views that all have `shape`, each with the cheapest access that is right."""
    sizes, strides = coalesce(shape, [view.spec.strides for view in views.values()])
    padding = [0] * (max_rank - len(sizes))
    arguments: dict[str, Any] = {"count": math.prod(shape), "sizes": sizes + padding}
    for (name, view), own in zip(views.items(), strides, strict=True):
        access = "BY_ELEMENT"
        if view.spec.offset % 4 == 0:
            if view.spec.is_contiguous:
                access = "DENSE"
            elif own[0] == 1 and all(step % 4 == 0 for step in (sizes[0], *own[1:])):
                access = "BY_VEC4"
        arguments |= {name: view, f"{name}_access": access, f"{name}_strides": own + padding}
    # Dense operands ignore `whole_rows`. Leaving it false saves a pipeline.
    all_dense = all(arguments[f"{name}_access"] == "DENSE" for name in views)
    return arguments | {"rank": len(sizes), "whole_rows": not all_dense and sizes[0] % 4 == 0}
