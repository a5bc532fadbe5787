"""index_copy, with which a program updates a key-value cache."""

import math

from shaderloom.core.dtypes import int64
from shaderloom.core.errors import ArgumentError, IndexOutOfRangeError
from shaderloom.ops.families import views
from shaderloom.ops.families.maps import convert, copy, copy_into, dense, parameters_of
from shaderloom.ops.planning.operator import Trait, operator
from shaderloom.ops.planning.plan import Value
from shaderloom.ops.planning.promotion import result_type
from shaderloom.ops.planning.shapes import wrap_dim
from shaderloom.ops.planning.strided import strided_arguments, strided_rank


@operator(_traits=Trait.MOVES, _reuses=["input"])
def index_copy(input: Value, dim: int, index: Value, source: Value) -> Value:
    """A copy of input whose slices at `index` are those of source. Indices should not repeat."""
    out = input if input.slot in input.device.disposable and input.spec.is_dense else copy(input)
    write_slices(out, dim, index, source)
    return out


def write_slices(target: Value, dim: int, index: Value, source: Value) -> None:
    """Write source's slices into target, which is dense."""
    plan, dim = target.device, wrap_dim(dim, target.ndim)
    shape, given = target.shape or (1,), source.shape or (1,)
    if index.dtype is not int64 or index.ndim > 1:
        raise ArgumentError(f"index must be a vector of int64, not {index.shape} of {index.dtype}.")
    if result_type(source) is not target.dtype:
        raise ArgumentError(f"source must be {target.dtype}, as input is, not {source.dtype}.")
    if given != (*shape[:dim], index.size, *shape[dim + 1 :]):
        raise ArgumentError(
            f"A source of {source.shape} is not {index.size} slices of {target.shape} "
            f"along dimension {dim}."
        )
    if not source.size:
        return
    if not shape[dim]:
        raise IndexOutOfRangeError("Every index is out of range for a dimension of size 0.")
    inner = math.prod(shape[dim + 1 :])
    if target.storage == "texture2d" or (target.storage == "texture" and inner % 4):
        # Slices that share a texel are written to a buffer first.
        staged = copy(target, "buffer")
        write_slices(staged, dim, index, source)
        copy_into(target, staged, owns_padding=True)
        return

    max_rank = parameters_of(plan, "scatter")["max_rank"]
    x = views.reshape(convert(source, source.dtype, target.storage), given)
    x = dense(x) if strided_rank(given, {"x": x}) > max_rank else x.bindable()
    if index.storage != "buffer" or not index.spec.is_contiguous:
        index = copy(index, "buffer")
    arguments = strided_arguments(given, {"x": x}, max_rank)
    arguments |= {"slices": index.size, "inner": inner, "size": shape[dim]}
    plan.launch("scatter", {}, out=target.bindable(), index=index.bindable(), **arguments)
