"""Rules for the operators that name places in torch's memory, or whose decompositions do."""

from typing import Any

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.core.sizes import maximum
from shaderloom.torch.rules.movement import places_of, put
from shaderloom.torch.rules.table import Call, lowers


@lowers("diagonal")
def diagonal(call: Call, x: Any, offset: Any, dim1: int, dim2: int) -> Any:
    return _diagonal(x, call.shape[-1], offset, dim1, dim2)


@lowers("diagonal_scatter")
def diagonal_scatter(call: Call, x: Any, source: Any, *where: Any) -> Any:
    return put(x, _diagonal(places_of(x), source.shape[-1], *where), source.to(x.dtype))


def _diagonal(x: Any, length: Any, offset: Any, dim1: int, dim2: int) -> Any:
    pair = [dim1 % x.ndim, dim2 % x.ndim]
    others = [dim for dim in range(x.ndim) if dim not in pair]
    indices = [ops.arange(length) + maximum(each, 0) for each in (-offset, offset)]
    return ops.index(ops.permute(x, others + pair), [*[None] * len(others), *indices])


@lowers("as_strided")
def as_strided(call: Call, x: Any, *layout: Any) -> Any:
    return strided(call, x, call.fakes[0], *layout)


@lowers("as_strided_scatter")
def as_strided_scatter(call: Call, x: Any, source: Any, *layout: Any) -> Any:
    return put(x, strided(call, places_of(x), call.fakes[0], *layout), source.to(x.dtype))


def strided(call: Call, x: Any, fake: Any, sizes: Any, strides: Any, offset: Any) -> Any:
    """Strides count in torch's memory, which is x's own if its `fake` fills that in some order."""
    order, value = fake.dim_order(), call.lowering.symbols.value
    is_shifted = offset is not None and value(fake.storage_offset()) != 0
    if is_shifted or not fake.permute(order).is_contiguous():
        raise UnsupportedError("It cannot see through a view with gaps or an offset.")
    first = last = 0 if offset is None else offset
    places = ops.full((), first, dtype="int64")
    for size, stride in zip(sizes, strides, strict=True):
        places = ops.unsqueeze(places, -1) + ops.arange(size) * stride
        last = last + (size - 1) * stride
    # At dynamic sizes, the kernel checks this.
    if type(last) is type(x.size) is type(places.size) is int and places.size and last >= x.size:
        raise UnsupportedError("It cannot see the memory beyond a view.")
    return ops.index(ops.reshape(ops.permute(x, order), (x.size,)), [places])
