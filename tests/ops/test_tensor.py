"""Tensors as Python objects: what they are made from, their operators, and bad calls."""

import numpy as np
import pytest
import torch

import shaderloom as sl
from shaderloom.testing.compare import assert_matches
from shaderloom.testing.validation import open_device

ops = sl.ops

BASE = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
HOST_VIEWS = {
    "transposed": BASE.T,
    "stepped": BASE[::2, 1:, ::3],
    "reversed": BASE[::-1, :, ::-1],
    "broadcast": np.broadcast_to(BASE[0, 0], (2, 5)),
    "big-endian": BASE.astype(">f4"),
    "torch": torch.from_numpy(BASE).permute(1, 2, 0)[1:, ::2],
    "empty": BASE[:, :0].T,
}


@pytest.mark.parametrize("name", HOST_VIEWS)
def test_host_arrays_need_not_be_contiguous(device, storage, name):
    view = HOST_VIEWS[name]
    assert_matches(device.tensor(view, storage) + 1, np.asarray(view + 1, np.float32))


FLOAT64_CALLS = {
    "array": lambda dev: dev.tensor(np.array([1.0, 1.0])),
    "torch": lambda dev: dev.tensor(torch.ones(2, dtype=torch.float64)),
    "ones": lambda dev: ops.ones(2, dtype="float64", device=dev),
    "full": lambda dev: ops.full((2,), 1, dtype="double", device=dev),
    "to": lambda dev: dev.tensor([1, 1]).to(torch.double),
    "sum": lambda dev: dev.tensor([[1.0, 1.0]]).sum(0, dtype=np.float64),
}


@pytest.mark.parametrize("name", FLOAT64_CALLS)
def test_float64_is_refused_unless_it_may_be_float32(device, opted_in, name):
    with pytest.raises(sl.UnsupportedError, match=r"float64.*float32"):
        FLOAT64_CALLS[name](device)
    assert_matches(FLOAT64_CALLS[name](opted_in), np.ones(2, np.float32))


def test_int64_held_as_int32_takes_all_of_that_range_and_no_more(narrow_device, storage):
    edges = np.array([-(2**31), 2**31 - 1])
    x = narrow_device.tensor(edges, storage)
    assert (x.dtype, x.physical_dtype) == ("int64", "int32")
    assert_matches(x.flip(0), edges[::-1])
    for beyond in (2**31, -(2**31) - 1):
        with pytest.raises(sl.UnsupportedError, match=str(beyond)):
            x.write(np.array([0, beyond]))
    assert_matches(x, edges)


def test_unary_operators(device):
    array = np.array([-2, 0, 3], np.int32)
    x = device.tensor(array)
    for ours, theirs in [(-x, -array), (+x, array), (abs(x), abs(array)), (~x, ~array)]:
        assert_matches(ours, theirs)
    assert_matches(~(x > 0), array <= 0)


def test_an_augmented_assignment_leaves_the_old_tensor(device):
    x = old = device.tensor([1.0, 2.0])
    x += 1
    assert (x.tolist(), old.tolist()) == ([2, 3], [1, 2])


def test_numpy_scalars_count_as_python_s(device):
    x = device.tensor([1.0, 2.0], dtype="float16")
    for result in (np.float64(2) * x, x * np.int8(2)):
        assert isinstance(result, sl.Tensor)
        assert_matches(result, np.array([2, 4], np.float16))


def test_a_tensor_is_a_sequence_and_one_element_is_a_number(device):
    x = device.tensor([[0.0, 2.5], [3.0, 4.0], [5.0, 6.0]])
    assert len(x) == 3
    assert [row.tolist() for row in x] == x.tolist()
    assert (float(x[0, 1]), int(x[0, 1]), bool(x[0, 1]), bool(x[0, 0])) == (2.5, 2, True, False)
    assert (4.0 in x, 4.5 in x, x[1, 0] in x) == (True, False, True)
    assert [10, 11, 12][device.tensor(1)] == 11
    assert f"{x[0, 1]:.2f}" == "2.50"
    assert x in {x}
    assert (x == None) is False  # noqa: E711
    with pytest.raises(sl.ArgumentError):
        bool(x)
    for call in (lambda: len(x[0, 0]), lambda: range(x[0, 0])):
        with pytest.raises(TypeError):
            call()


def test_repr_shows_values_shape_dtype_and_storage(device, narrow_device):
    x = device.tensor([[1, 2], [3, 4]], "texture", "int32")
    assert repr(x.T) == "Tensor([[1, 3],\n        [2, 4]], shape=(2, 2), dtype=int32, texture)"
    held = narrow_device.tensor(1.5, dtype="bfloat16")
    assert repr(held) == "Tensor(1.5, shape=(), dtype=bfloat16 held as float32, buffer)"
    assert len(repr(device.tensor(np.zeros((300, 300), np.float32)))) < 500


def test_repr_outlives_the_device():
    with open_device() as device:
        x = device.tensor([1.0, 2.0])
    assert "(2,)" in repr(x)


BAD_CALLS = [
    (lambda x: x + x.T, r"add: The shapes \(2, 3\) and \(3, 2\) do not broadcast"),
    (lambda x: x.sum(2), "sum: Dimension 2 is out of range"),
    (lambda x: x.sum("rows"), "'dim' of sum takes int or a list of"),
    (lambda x: x.softmax(), "missing a required argument: 'dim'"),
    (lambda x: x + np.ones(3, np.float32), "must go to the device first"),
    (lambda x: ops.exp([1.0]), "exp takes a tensor on a device"),
    (lambda x: ops.exp(x, out=x), "no in-place or out= forms"),
    (lambda x: x.relu(inplace=True), "no in-place or out= forms"),
    (lambda x: x.__setitem__(0, 1), "no in-place or out= forms"),
    (lambda x: x & x, "bitwise_and: It takes .* but not float32"),
    (lambda x: x.to(storage="image"), "image"),
    (lambda x: x.reshape([1] * 8 + [6]), "more than 8 dimensions"),
]


@pytest.mark.parametrize(("call", "message"), BAD_CALLS, ids=[words for _, words in BAD_CALLS])
def test_a_bad_call_names_its_cause_and_runs_nothing(device, call, message):
    x = device.tensor(np.ones((2, 3), np.float32))
    with device.watch_kernels() as kernels, pytest.raises(sl.Error, match=message):
        call(x)
    assert not kernels


def test_an_unknown_name_gets_the_nearest(device):
    with pytest.raises(AttributeError, match="softmax"):
        ops.sofmax  # noqa: B018
    with pytest.raises(AttributeError, match="no in-place"):
        device.tensor([1.0]).add_(1)


def test_tensors_of_two_devices_do_not_mix(device, narrow_device):
    with pytest.raises(sl.ArgumentError, match="one device"):
        device.tensor([1.0]) + narrow_device.tensor([1.0])


def test_a_new_tensor_goes_to_the_innermost_device():
    with open_device() as outer:
        with open_device() as inner:
            assert ops.zeros(0).device is inner
            assert ops.zeros(0, device=outer).device is outer
        assert ops.zeros(0).device is outer
