"""The strided views that a test gives to operands that take them."""

import math

import numpy as np

from shaderloom.core.specs import TensorSpec, contiguous_strides
from shaderloom.testing.compare import Array

VIEWS = ("offset", "sliced", "stepped", "transposed", "expanded", "flipped")


def as_view(spec: TensorSpec, kind: str) -> TensorSpec:
    """The same shape in another layout."""
    if not spec.ndim or not spec.size or kind == "offset":
        return spec._replace(offset=3)
    shape, strides = spec.shape, spec.strides
    if kind == "sliced":
        # By whole vec4s, so that a variant which needs aligned rows meets a view too.
        return spec._replace(strides=contiguous_strides((*shape[:-1], shape[-1] + 8)), offset=8)
    if kind == "stepped":
        return spec._replace(strides=tuple(2 * each for each in strides), offset=1)
    if kind == "transposed":
        return spec._replace(strides=contiguous_strides(shape[::-1])[::-1])
    if kind == "expanded":
        return spec._replace(strides=(0, *strides[1:]))
    return spec._replace(strides=tuple(-each for each in strides), offset=math.prod(shape) - 1)


def positions(spec: TensorSpec) -> Array:
    """The element of memory that holds each element of a view."""
    steps = zip(np.indices(spec.shape, sparse=True), spec.strides, strict=True)
    return np.asarray(sum((index * stride for index, stride in steps), spec.offset))
