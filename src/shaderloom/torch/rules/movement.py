"""Rules for the operators that make, view, copy or overwrite tensors."""

from typing import Any

from shaderloom import ops
from shaderloom.core.sizes import maximum
from shaderloom.graph.recorder import GraphTensor
from shaderloom.torch.rules.table import Call, lowers


@lowers("alias", "clone", "contiguous", "detach", "lift_fresh", "lift_fresh_copy", "positive")
@lowers("to", "_to_copy", "type_as", "prims::convert_element_type", "resolve_conj", "resolve_neg")
def same_values(call: Call, x: Any, *_: Any, **__: Any) -> Any:
    """No tensor is written twice, so none needs a copy. Every result is cast to torch's dtype."""
    return x


@lowers("flatten", "unflatten", "view_as", "reshape_as", "ravel", "_reshape_alias", "squeeze")
def reshaped(call: Call, x: Any, *_: Any) -> Any:
    """A dynamic size stays, even in a call where it is 1."""
    return ops.reshape(x, call.shape)


@lowers("view.default", "_unsafe_view", "reshape")
def view(call: Call, x: Any, shape: Any) -> Any:
    """torch has worked out the size -1, which would be ambiguous beside a size of 0."""
    return ops.reshape(x, call.shape)


@lowers("expand_as", "broadcast_to")
def expanded(call: Call, x: Any, _: Any) -> Any:
    return ops.expand(x, call.shape)


@lowers("t")
def transposed(call: Call, x: Any) -> Any:
    return ops.transpose(x, 0, -1)


@lowers("unbind")
def unbind(call: Call, x: Any, dim: int) -> Any:
    return [ops.select(x, dim, index) for index in range(len(call.node.meta["val"]))]


@lowers("stack")
def stack(call: Call, tensors: Any, dim: int) -> Any:
    return ops.cat([ops.unsqueeze(each, dim) for each in tensors], dim)


def _filled(call: Call, value: Any) -> Any:
    if isinstance(value, GraphTensor):
        return ops.expand(value.to(call.dtype), call.shape)
    return ops.full(call.shape, value, dtype=call.dtype)


@lowers("zeros", "zeros_like", "new_zeros", "zero", "empty", "empty_like", "new_empty")
@lowers("empty_strided", "new_empty_strided", "empty_permuted")
def zeros(call: Call, *_: Any, **__: Any) -> Any:
    return _filled(call, 0)


@lowers("ones", "ones_like", "new_ones")
def ones(call: Call, *_: Any, **__: Any) -> Any:
    return _filled(call, 1)


@lowers("full", "full_like", "new_full", "fill", "scalar_tensor")
def full(call: Call, *args: Any, **_: Any) -> Any:
    return _filled(call, args[-1])


@lowers("copy")
def copy(call: Call, target: Any, source: Any, *_: Any) -> Any:
    return _filled(call, source)


@lowers("slice_scatter")
def slice_scatter(
    call: Call, x: Any, source: Any, dim: int, start: Any, end: Any, step: Any
) -> Any:
    if source.shape == x.shape:
        return source
    places = ops.slice(ops.arange(x.shape[dim]), 0, start, end, step)
    return ops.index_copy(x, dim, places, source.to(x.dtype))


@lowers("select_scatter")
def select_scatter(call: Call, x: Any, source: Any, dim: int, index: Any) -> Any:
    place = ops.select(ops.arange(x.shape[dim]), 0, index)
    return ops.index_copy(x, dim, place, ops.unsqueeze(source.to(x.dtype), dim))


def places_of(x: Any) -> Any:
    return ops.reshape(ops.arange(x.size), x.shape)


def put(x: Any, places: Any, values: Any) -> Any:
    return ops.reshape(ops.index_put(ops.reshape(x, (x.size,)), [places], values), x.shape)


@lowers("unfold")
def unfold(call: Call, x: Any, dim: int, size: Any, step: Any) -> Any:
    dim %= max(x.ndim, 1)
    starts = ops.arange(call.shape[dim]) * step
    windows = ops.index(x, [*[None] * dim, ops.unsqueeze(starts, 1) + ops.arange(size)])
    return ops.permute(windows, [*range(dim + 1), *range(dim + 2, x.ndim + 1), dim + 1])


@lowers("roll")
def roll(call: Call, x: Any, shifts: Any, dims: Any) -> Any:
    """torch's decomposition divides by a size, and so takes it not to be 0."""
    if not dims:
        return ops.reshape(roll(call, ops.reshape(x, (x.size,)), shifts, [0]), x.shape)
    for shift, dim in zip(shifts, dims, strict=True):
        start = -shift % maximum(x.shape[dim], 1)
        rolled = ops.cat([ops.slice(x, dim, start), ops.slice(x, dim, 0, start)], dim)
        x = ops.reshape(rolled, x.shape)
    return x


@lowers("diff")
def diff(call: Call, x: Any, times: int, dim: int, before: Any, after: Any) -> Any:
    parts = [each for each in (before, x, after) if each is not None]
    x = ops.cat(parts, dim) if len(parts) > 1 and times else x
    for _ in range(times):
        later, earlier = ops.slice(x, dim, 1), ops.slice(x, dim, 0, -1)
        x = later != earlier if x.dtype == "bool" else later - earlier
    return x
