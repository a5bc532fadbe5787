"""An index out of range is reported, and reaches no memory outside its tensor."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.testing.compare import assert_matches

ops = sl.ops

ROWS = 3
OUTSIDE = -7.0
# Each picks rows of a matrix by a vector. Then the least index that it takes.
PICKERS = {
    "embedding": (lambda x, i: ops.embedding(i, x), 0),
    "index_select": (lambda x, i: ops.index_select(x, 0, i), 0),
    "gather": (lambda x, i: ops.gather(x, 0, i[:, None].expand(-1, x.shape[1])), 0),
    "index": (lambda x, i: ops.index(x, [i]), -ROWS),
    "two_indices": (lambda x, i: x[i[:, None], ops.arange(x.shape[1], device=x.device)], -ROWS),
}


def fenced(device, storage, columns):
    """A matrix of positive numbers, in the middle of a memory that is otherwise `OUTSIDE`."""
    whole = np.full((ROWS + 16, columns), OUTSIDE, np.float32)
    inside = whole[8:-8]
    inside[:] = np.arange(1, inside.size + 1).reshape(inside.shape)
    return device.tensor(whole, storage)[8:-8], inside


@pytest.mark.parametrize("columns", [3, 4])
@pytest.mark.parametrize("name", PICKERS)
def test_a_bad_index_is_named_and_reads_nothing_outside(device, storage, name, columns):
    pick, least = PICKERS[name]
    x, inside = fenced(device, storage, columns)
    for bad in (ROWS, least - 1, ROWS + 5, least - 5, 2**30, 2**31 - 1, -(2**31)):
        result = pick(x, device.tensor([2, bad, 1], storage, "int32"))
        with pytest.raises(sl.IndexOutOfRangeError, match=f"index {bad} .* size {ROWS}$"):
            device.wait()
        assert np.isin(result.numpy(), inside).all()
    good = [least, ROWS - 1, 1]
    assert_matches(pick(x, device.tensor(good, storage, "int32")), inside[good])


@pytest.mark.parametrize("name", PICKERS)
def test_an_int64_index_is_not_cut_to_32_bits(any_device, name):
    x, _ = fenced(any_device, "buffer", 4)
    native = "shaderInt64" in any_device.capabilities.features
    for bad in (2**32 + 1, -(2**32) + 1, 2**63 - 1, -(2**63)):
        with pytest.raises(sl.IndexOutOfRangeError if native else sl.UnsupportedError):
            PICKERS[name][0](x, any_device.tensor([0, bad, 1])).numpy()


@pytest.mark.parametrize("name", PICKERS)
def test_every_index_is_out_of_range_for_an_empty_dimension(device, name):
    x, index = device.empty((0, 4)), device.tensor([0], dtype="int32")
    with pytest.raises(IndexError, match="size 0"):
        PICKERS[name][0](x, index).numpy()


def test_what_lies_beside_an_index_is_not_checked(device, storage):
    x, inside = fenced(device, storage, 3)
    index = device.tensor([99, 2, 99, 99, 99], storage, "int32")[1:2]
    for pick, _ in PICKERS.values():
        assert_matches(pick(x, index), inside[2:])


def test_integer_division_by_zero_is_reported_once(device, storage):
    x = device.tensor([6, 0, -3], storage, "int32")
    for call in (lambda: 6 // x, lambda: 6 % x, lambda: x.fmod(0)):
        with pytest.raises(ZeroDivisionError):
            call().numpy()
        device.wait()
    assert (6 // x[::2]).tolist() == [1, -2]
