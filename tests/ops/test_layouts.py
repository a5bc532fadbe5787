"""Seeded calls on views of every rank, in every storage, against torch."""

import random

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import shaderloom as sl
from shaderloom.core.specs import STORAGES
from shaderloom.testing.compare import assert_matches
from torch_peer import DTYPES, describe, disagreement, exact, scaled, summed, upload


def view(choose, shape, dtype):
    """A tensor of this shape: dense, or permuted, stepped, offset and expanded at random."""
    if choose.random() < 0.25:
        return (4 * torch.randn(shape)).to(dtype)
    order = choose.sample(range(len(shape)), len(shape))
    cuts = [(choose.choice([0, 0, 1]), choose.choice([1, 1, 1, 2])) for _ in shape]
    own = [1 if n and choose.random() < 0.15 else n for n in shape]
    sizes = [start + n * step for n, (start, step) in zip(own, cuts, strict=True)]
    base = (4 * torch.randn([sizes[d] for d in order])).to(dtype)
    base = base.permute([order.index(d) for d in range(len(shape))])
    return base[tuple(slice(start, None, step) for start, step in cuts)].expand(shape)


def random_shape(choose, rank):
    sizes = [1, 2, 2, 3] if rank > 4 else [1, 2, 3, 4, 4, 5, 8]
    shape = [choose.choice(sizes) for _ in range(rank)]
    if rank and choose.random() < 0.1:
        shape[choose.randrange(rank)] = 0
    return shape


def random_call(choose, name, rank, dtype):
    """Return a function of (library, *tensors), its tensors, and the judge of its values."""
    shape = random_shape(choose, rank)
    x, dim = view(choose, shape, dtype), choose.randrange(-max(rank, 1), max(rank, 1))
    dims = choose.sample(range(rank), choose.randint(0, rank))
    keep = choose.random() < 0.5
    partner = [choose.choice([n, n, 1]) for n in shape[choose.randint(0, rank) :]]
    y, mask = view(choose, partner, dtype), view(choose, shape, torch.int8) > 0
    length = shape[dim] if rank else 1
    index = torch.randint(max(length, 1), [n and choose.randint(1, n) for n in shape])
    vector = torch.randint(max(length, 1), (choose.choice([1, 4, 5]) if rank else 1,))
    amounts = [choose.randint(-1, 2) for _ in range(2 * choose.randint(0, rank))]
    counts = [choose.randint(1, 2) for _ in shape]
    calls = {
        "mul": (lambda m, x, y: x * y, x, y),
        "where": (lambda m, *args: m.where(*args), mask, x, y),
        "to": (lambda m, x: x.to(torch.bfloat16), x),
        "reshape": (lambda m, x: x.reshape(shape[::-1]), x),
        "flip": (lambda m, x: x.flip(dims), x),
        "cat": (lambda m, x, y: m.cat([x, y, x], dim), x, view(choose, shape, dtype)),
        "repeat": (lambda m, x: x.repeat(counts), x),
        "pad": (lambda m, x: (F if m is torch else m).pad(x, amounts, value=1), x),
        "tril": (lambda m, x: x.tril(dim), x),
        "gather": (lambda m, x, i: x.gather(dim, i), x, index),
        "index_select": (lambda m, x, i: x.index_select(dim, i), x, vector),
        "mask": (lambda m, x, i: x[i], x, mask[(..., *[0] * (0 not in shape and rank // 2))]),
        "amax": (lambda m, x: x.amax(dims, keep), x),
        "argmin": (lambda m, x: x.argmin(dim, keep), x),
        "any": (lambda m, x: x.any(dims, keep), x),
        "sum": (lambda m, x: x.sum(dims, keep), x),
        "cumsum": (lambda m, x: x.cumsum(dim), x),
        "softmax": (lambda m, x: x.softmax(dim), x),
    }
    function, *tensors = calls[name]
    return function, tensors, {"sum": summed, "cumsum": summed, "softmax": scaled}.get(name, exact)


NAMES = [
    "mul", "where", "to", "reshape", "flip", "cat", "repeat", "pad", "tril", "gather",
    "index_select", "mask", "amax", "argmin", "any", "sum", "cumsum", "softmax",
]  # fmt: skip


def layout_problem(device, name, rank, seed=0):
    choose = random.Random(f"{name} {seed} {rank}")
    torch.manual_seed(choose.getrandbits(32))
    dtype = choose.choice(DTYPES[:3] if name == "softmax" else DTYPES)
    function, tensors, judge = random_call(choose, name, rank, dtype)
    storages = [choose.choice(STORAGES) for _ in tensors]

    def ours(*_):
        placed = (upload(device, *each) for each in zip(tensors, storages, strict=True))
        return function(sl.ops, *placed)

    def theirs(*args):
        return function(torch, *args)

    problem = disagreement(ours, theirs, tensors, {}, device, "buffer", judge)
    return problem and f"rank {rank}, {describe(tensors, {})} in {storages}: {problem}"


def rank_cases():
    """Each run takes two ranks for a name, in turn. The rest are for the asking."""
    for number, name in enumerate(NAMES):
        for rank in range(9):
            marks = () if (rank - number) % 9 in (0, 4) else pytest.mark.exhaustive
            yield pytest.param(name, rank, marks=marks)


@pytest.mark.parametrize(("name", "rank"), list(rank_cases()))
def test_views_of_every_rank_in_mixed_storages(device, narrow_device, name, rank):
    assert layout_problem((device, narrow_device)[rank % 2], name, rank) is None


STORAGE_CASES = ["buffer", pytest.param("texture", marks=pytest.mark.exhaustive)]
ROWS = torch.tensor([True, False, True])
PLANE = torch.arange(12).reshape(3, 4) % 3 == 1
PICKS = torch.tensor([2, -1])
KEYS = [
    (ROWS,),
    (PLANE,),
    (PLANE, slice(1, None)),
    (PLANE, 2),
    (..., torch.arange(20).reshape(4, 5) > 12),
    (ROWS, slice(None), PICKS),
    (ROWS & False,),
    (PLANE & False,),
    (ROWS.to(torch.uint8),),
    (None, ROWS),
    ([True, False, True],),
    (True,),
    (False,),
    (0, torch.tensor(True)),
    (slice(None), True, PICKS),
    (slice(None), torch.tensor(1), slice(None), None),
    (torch.tensor(1), slice(None), PICKS),
    (1, slice(None), PICKS),
    (PICKS, None, PICKS),
    ([[0], [2]], [1, -1]),
    (slice(None), range(2)),
    ([],),
    (ROWS[:2],),
    (PLANE.T,),
    (3,),
    ([3],),
    ([2**32],),
    (PICKS, PICKS + 2),
    (0, 0, 0, 0),
    (1.0,),
    (PICKS.float(),),
    (slice(None, None, -1),),
]


@pytest.mark.parametrize("key", KEYS, ids=lambda key: describe(key, {}))
@pytest.mark.parametrize("storage", STORAGE_CASES)
def test_indexing(device, key, storage):
    x = torch.arange(60.0).reshape(3, 4, 5)
    assert disagreement(*[lambda x, *key: x[key]] * 2, (x, *key), {}, device, storage) is None


def test_masks_of_one_shape_are_counted_each_time(device):
    x = sl.ops.arange(100, dtype="int32", device=device)
    for limit in (3, 70, 0, 100):
        assert x[x < limit].tolist() == list(range(limit))


def test_a_plan_alone_refuses_a_mask(device):
    x = sl.ops.arange(4, device=device.new_plan())
    with pytest.raises(sl.UnsupportedError, match="must be an argument"):
        x[x > 1]


@pytest.mark.parametrize("dtype", ["uint16", "uint32"])
def test_dtypes_of_users_kernels_can_be_moved_but_not_computed(any_device, dtype, storage):
    array = (np.iinfo(dtype).max - np.arange(32)).astype(dtype).reshape(4, 8)
    x = any_device.tensor(array, storage)
    assert_matches(x.T.contiguous(), array.T)
    assert_matches(x[1:, ::3].to("texture2d"), array[1:, ::3])
    for call in (lambda: x + 1, x.sum, x.any, lambda: x.to("int32"), lambda: x.softmax(0)):
        with pytest.raises(sl.UnsupportedError, match=dtype):
            call()


def test_views_copy_nothing(device, storage):
    x = device.tensor(np.zeros((2, 1, 6), np.float32), storage)
    with device.watch_kernels() as kernels:
        views = [x.reshape(3, 4), x.permute(2, 0, 1), x.transpose(0, 2), x.expand(2, 5, 6), x.T]
        views += [x.squeeze(), x.unsqueeze(0), x[1, :, 1::2], *x.split(4, 2), x.to("float32")]
    assert not kernels
    assert all(each.memory is x.memory for each in views)


def test_a_result_has_the_storage_of_the_largest_operand(device):
    large, small = np.ones((3, 5), np.float32), np.ones(5, np.float32)
    for storage, other, result in [
        ("buffer", "texture", "buffer"),
        ("texture", "buffer", "texture"),
        ("texture2d", "buffer", "texture"),
    ]:
        x, y = device.tensor(large, storage), device.tensor(small, other)
        assert (x + y).storage == (y + x).storage == result
        assert x.sum(0).storage == x.softmax(1).storage == x.clone().storage == storage
