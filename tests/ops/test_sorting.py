"""Sorts and scatters at the sizes that OpInfo's samples do not reach."""

import math

import numpy as np
import pytest
import torch

import shaderloom as sl
from shaderloom.core.dtypes import int64
from shaderloom.testing import assert_matches
from shaderloom.testing.validation import open_device

SPECIAL = torch.tensor([math.nan, -math.nan, math.inf, -math.inf, 0.0, -0.0, 1e-40, -1e-40])


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def with_ties(*shape):
    x = torch.randn(shape).mul(50).round()
    return torch.where(torch.rand(shape) < 0.01, SPECIAL[torch.randint(len(SPECIAL), shape)], x)


@pytest.mark.parametrize(
    ("shape", "dim"),
    [((5000, 2), 0), pytest.param((1_000_003,), 0, marks=pytest.mark.exhaustive)],
)
@pytest.mark.parametrize("descending", [False, True])
def test_long_rows_sort_stably(any_device, shape, dim, descending):
    x = with_ties(*shape)
    expected = x.sort(dim=dim, descending=descending, stable=True)
    on_device = any_device.tensor(x)
    assert_matches(on_device.argsort(dim, descending), expected.indices)
    for k in (1, 1100):
        values, indices = on_device.topk(k, dim, descending)
        assert_matches(indices, expected.indices.narrow(dim, 0, k))
        assert_matches(values, expected.values.narrow(dim, 0, k))


def test_int64_sorts_by_both_halves(device):
    if device.capabilities.physical_dtype(int64) is not int64:
        pytest.skip("int64 is held in 32 bits")
    x = torch.randint(-3, 3, (1500,)) * 2**32 + torch.randint(-3, 3, (1500,)) * 2**30
    assert_matches(device.tensor(x).argsort(), x.argsort(stable=True))


def test_a_median_is_the_first_nan_if_there_is_one(device):
    x = torch.tensor([[1, math.nan, 0, math.nan], [3, 1, 1, 2], [math.nan] * 4])
    for ours, theirs in zip(device.tensor(x).median(1), x.median(1), strict=True):
        assert_matches(ours, theirs)
    assert_matches(device.tensor(x).nanmedian(1)[0], x.nanmedian(1).values)


def test_a_hot_destination_is_summed_accurately_and_repeatably(device):
    terms, index = torch.rand(70_000), (torch.rand(70_000) < 0.01).long()
    operands = device.tensor(torch.ones(3)), 0, device.tensor(index), device.tensor(terms)
    first = sl.ops.scatter_add(*operands).numpy()
    exact = torch.ones(3).double().scatter_add(0, index, terms.double())
    assert_matches(first, exact.float(), rtol=8 * 2**-23)
    assert_matches(sl.ops.scatter_add(*operands), first)


def test_an_expanded_index_names_whole_rows(device):
    x, source, index = torch.randn(5, 6), torch.randn(40, 6), torch.randint(4, (40, 1))
    expected = x.scatter_reduce(0, index.expand(40, 6), source, "amax", include_self=False)
    x, source, index = map(device.tensor, (x, source, index))
    got = x.scatter_reduce(0, index.expand(40, 6), source, "amax", include_self=False)
    assert_matches(got, expected)


FAULTS = {
    "scatter_add": lambda x, at: x.scatter_add(0, at([0, 3]), x),
    "a negative index": lambda x, at: x.index_add(0, at([0, -1, 1]), x),
    "index_put": lambda x, at: x.index_put([at([-4])], x[0], accumulate=True),
    "a short source": lambda x, at: x.masked_scatter(x > 0, x[:2]),
    "an id": lambda x, at: sl.ops.embedding_bag(at([3]), x[:, None], at([0])),
    "a first offset": lambda x, at: sl.ops.embedding_bag(at([0, 1]), x[:, None], at([1])),
    "offsets that fall": lambda x, at: sl.ops.embedding_bag(at([0, 1]), x[:, None], at([0, 2, 1])),
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_bad_index_is_raised_by_the_result(device, name):
    result = FAULTS[name](device.tensor([1.0, 2.0, 3.0]), device.tensor)
    with pytest.raises(sl.IndexOutOfRangeError):
        result.numpy()


def test_histc_reports_a_range_that_is_not_finite(device):
    with pytest.raises(sl.ArgumentError, match="histc a range that is not finite"):
        device.tensor([1.0, math.nan]).histc(2).numpy()


def test_a_mask_that_an_operator_makes_cannot_size_its_result(device):
    x = device.tensor(np.eye(2, dtype=np.float32))
    for definition in (lambda x: x[x > 0], lambda x: x[0].nonzero()):
        with pytest.raises(sl.UnsupportedError, match="must be an argument"):
            sl.operator(definition)(x)


def test_the_experts_of_a_weight_that_is_too_large_to_bind(device):
    x, weight = torch.randn(9, 8), torch.randn(5, 64, 8)
    expected = torch.zeros(9, 64)
    ends = [2, 2, 5, 6, 8]
    for start, end, own in zip([0, *ends], ends, weight, strict=False):
        expected[start:end] = x[start:end] @ own.T
    with open_device(limits={"maxStorageBufferRange": 8192}) as small:
        x, weight, ends = map(small.tensor, (x, weight, ends))
        assert_matches(sl.ops.grouped_mm(x, weight.transpose(1, 2), offs=ends), expected, atol=1e-5)
