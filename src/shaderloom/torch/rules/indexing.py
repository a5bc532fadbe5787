"""Rules for the operators that sort, scatter, or go by masks and counts."""

from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from shaderloom import ops
from shaderloom.core.errors import UnsupportedError
from shaderloom.ops.families.bags import MODES
from shaderloom.torch.rules.table import Call, lowers


@lowers("index_put", "_unsafe_index_put")
def index_put(call: Call, x: Any, indices: Any, values: Any, accumulate: bool) -> Any:
    """One vector makes it an `index_copy`, which can update a state in place."""
    (dim, index), *others = ((n, each) for n, each in enumerate(indices) if each is not None)
    values = values.to(x.dtype) if values.dtype is not x.dtype else values
    if accumulate or others or index.ndim != 1 or index.dtype in ("bool", "uint8"):
        return ops.index_put(x, indices, values, accumulate)
    shape = (*x.shape[:dim], *index.shape, *x.shape[dim + 1 :])
    spare, index = max(values.ndim - x.ndim, 0), index.to("int64")
    source = ops.expand(ops.reshape(values, values.shape[spare:]) if spare else values, shape)
    return ops.index_copy(x, dim, ops.where(index < 0, index + x.shape[dim], index), source)


@lowers("take")
def take(call: Call, x: Any, index: Any) -> Any:
    return ops.index(ops.reshape(x, (x.size,)), [index])


@lowers("put")
def put(call: Call, x: Any, index: Any, source: Any, accumulate: bool) -> Any:
    flat, places, values = (ops.reshape(each, (each.size,)) for each in (x, index, source))
    return ops.reshape(ops.index_put(flat, [places], values, accumulate), x.shape)


@lowers("item", "_local_scalar_dense", final=True)
def item(call: Call, x: Any) -> Any:
    if x.dtype.is_floating_point and any(map(_rounds_visibly, call.node.users)):
        raise UnsupportedError(
            "Arithmetic on its float decides an integer or a truth, and the device has no float64. "
            "Compute on the tensor first, as in (x * 10).long().item()."
        )
    return call.lowering.symbols.read(call.node.meta["val"], ops.reshape(x, ()))


def _rounds_visibly(node: Any) -> bool:
    """Whether it computes a float that leads to an integer or a truth."""
    if not isinstance(node.meta.get("val"), torch.SymFloat):
        return False
    is_exact = (isinstance(x.meta.get("val"), torch.SymInt | torch.SymBool) for x in node.users)
    return any(is_exact) or any(map(_rounds_visibly, node.users))


@lowers("nonzero_numpy", "where.default")
def nonzero_vectors(call: Call, x: Any) -> Any:
    return ops.nonzero(x, as_tuple=True)


@lowers("_unique", "_unique2")
def unique(call: Call, x: Any, *_: Any) -> Any:
    values, order = ops.reshape(x, (x.size,)).sort()
    distinct, runs, counts = _runs(values)
    inverse = ops.reshape(ops.index_copy(runs, 0, order, runs), x.shape)
    return _as_asked(call, distinct, inverse, counts)


@lowers("unique_consecutive")
def unique_consecutive(call: Call, x: Any, _inverse: bool, _counts: bool, dim: Any) -> Any:
    if dim is not None:
        raise UnsupportedError("It takes no dim. Make one number of each slice first.")
    distinct, runs, counts = _runs(ops.reshape(x, (x.size,)))
    return _as_asked(call, distinct, ops.reshape(runs, x.shape), counts)


def _runs(x: Any) -> tuple[Any, Any, Any]:
    """The value of each run of equal elements, each element's run, and each run's length."""
    is_first = (x != x[ops.arange(x.size) - 1]) | (ops.arange(x.size) == 0)
    (starts,) = ops.nonzero(is_first, as_tuple=True)
    ends = ops.reshape(ops.pad(starts, (0, 1), value=x.size)[1:], starts.shape)
    return x[starts], is_first.cumsum(0) - 1, ends - starts


def _as_asked(call: Call, *results: Any) -> Any:
    """torch leaves empty what was not asked for."""
    if any(call.node.meta["val"][n].dtype is not torch.int64 for n in call.used - {0}):
        raise UnsupportedError("This torch traces its indices in the input's dtype. Use 2.13.")
    pairs = zip(call.node.meta["val"], results, strict=False)
    return [
        ops.zeros(0, dtype="int64")
        if statically_known_true(fake.numel() == 0) and fake.ndim == 1
        else ours
        for fake, ours in pairs
    ]


@lowers("repeat_interleave.Tensor")
def repeated_places(call: Call, repeats: Any, output_size: Any = None) -> Any:
    """Each place, as often as `repeats` says."""
    symbols, total = call.lowering.symbols, repeats.sum()
    if output_size is None:
        output_size = symbols.read(call.node.meta["val"].shape[0], total)
    # A negative count, or a total that is not output_size, is an index out of range.
    counts = ops.index_select(ops.arange(output_size + 1), 0, repeats)
    ends = counts.cumsum(0) + ops.index_select(ops.arange(1), 0, total - output_size)
    return ops.searchsorted(ends, ops.arange(output_size), right=True)


@lowers("bincount")
def bincount(call: Call, x: Any, weights: Any, minlength: Any) -> Any:
    least = ops.pad(x.to("int64") + 1, (0, 1), value=minlength).amax()
    zeros = ops.zeros(
        call.lowering.symbols.read(call.node.meta["val"].shape[0], least), dtype=call.dtype
    )
    terms = ops.ones(x.shape, dtype=call.dtype) if weights is None else weights.to(call.dtype)
    return ops.index_add(zeros, 0, x.to("int64"), terms)


@lowers("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only")
def embedding_bag(
    call: Call,
    weight: Any,
    ids: Any,
    offsets: Any,
    _scales_gradient: bool,
    mode: int,
    _sparse: bool,
    scales: Any,
    has_last: bool,
    padding: int | None = None,
) -> Any:
    """The results after the first are those that the backward pass takes."""
    if call.node.target._opname != "embedding_bag" and padding == -1:  # type: ignore[union-attr]
        padding = None
    settings = {"include_last_offset": has_last, "padding_idx": padding}
    bags = ops.embedding_bag(
        ids, weight, offsets, mode=MODES[mode], per_sample_weights=scales, **settings
    )
    if call.used <= {0}:
        return bags
    padded = -1 if padding is None else padding % weight.shape[0]
    kept, count = ids != padded, bags.shape[0]
    owners = ops.searchsorted(offsets[1:count], ops.arange(ids.size), right=True)
    sizes = ops.index_add(ops.zeros(offsets.size, dtype="int64"), 0, owners, kept.to("int64"))
    chosen = sizes = sizes * int(MODES[mode] != "sum")
    if MODES[mode] == "max":
        # The first of a bag's rows that has the greatest value, or 0 in an empty bag.
        is_best = ((ops.embedding(ids, weight) == bags[owners]) | bags[owners].isnan()) & kept[
            :, None
        ]
        places = ops.where(is_best, ops.arange(ids.size)[:, None], ids.size)
        first = ops.index_reduce(ops.full(bags.shape, ids.size), 0, owners, places, "amin")
        chosen = ops.pad(ids, (0, 1))[first]
    # Which of them ATen leaves empty depends on the path that it takes.
    lengths = [call.lowering.symbols.value(each.shape[0]) for each in call.node.meta["val"][1:]]
    return bags, *(x[:n] for x, n in zip((owners, sizes, chosen), lengths, strict=True))


@lowers("_grouped_mm", "transformers::grouped_mm_fallback")
def grouped_mm(call: Call, x: Any, weights: Any, offsets: Any, *rest: Any) -> Any:
    if rest and rest[0] is not None:
        raise UnsupportedError("It takes no bias. Add that to its result.")
    if offsets is None:
        return ops.bmm(x, weights)
    # Where the weights are constants, this copy is made once.
    rows_last = ops.contiguous(ops.transpose(weights, -1, -2))
    return ops.grouped_mm(x, ops.transpose(rows_last, -1, -2), offs=offsets)
