import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal

from shaderloom.core.dtypes import DTYPES, float32
from shaderloom.core.errors import ArgumentError, UnsupportedError
from shaderloom.core.specs import STORAGES
from shaderloom.testing.validation import open_device


@pytest.mark.parametrize("where", STORAGES)
@pytest.mark.parametrize("dtype", DTYPES.values())
def test_round_trip(any_device, dtype, where):
    rng = np.random.default_rng(0)
    for shape in [(), (0,), (3, 0, 2), (1,), (5,), (3, 8), (2, 3, 5), (2, 1, 2, 1, 2, 1, 2, 3)]:
        least, most = (-99, 99) if dtype.is_floating_point else dtype.bounds
        array = rng.integers(max(least, -(2**31)), min(most, 2**31 - 1) + 1, shape)
        array = np.asarray(array).astype(dtype.numpy)
        tensor = any_device.tensor(array, where)
        assert (tensor.shape, tensor.dtype, tensor.storage) == (shape, dtype, where)
        assert tensor.physical_dtype is any_device.capabilities.physical_dtype(dtype)
        assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize("where", STORAGES)
def test_transposed_data_larger_than_the_chunks(any_device, where):
    array = np.arange(1501 * 1499, dtype=np.int32).reshape(1501, 1499).T
    assert_array_equal(any_device.tensor(array, where).numpy(), array)


def test_widening_needs_little_host_memory(narrow_device):
    array = np.ones(16 << 20, np.float16)
    staging = narrow_device.stats.host_bytes
    tracemalloc.start()
    try:
        tensor = narrow_device.tensor(array)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert tensor.nbytes == 64 << 20
    assert peak + narrow_device.stats.host_bytes - staging <= 32 << 20


@pytest.mark.parametrize("data", [1, 2.5, True, [], [[1, 2], [3, 4]], [1, 2.5], (True, False)])
def test_python_values_are_typed_as_torch_types_them(device, data):
    tensor, expected = device.tensor(data), torch.tensor(data)
    assert (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)
    assert tensor.tolist() == expected.tolist()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.int64, torch.bool])
def test_torch_tensors(any_device, dtype):
    whole = torch.arange(24).reshape(4, 6).to(dtype).requires_grad_(dtype.is_floating_point)
    for data in (whole, whole.T, whole[1:, ::2], whole[2, 3], whole[:0], whole[1].expand(3, 6)):
        tensor = any_device.tensor(data)
        assert (tensor.dtype, tensor.shape, tensor.tolist()) == (dtype, data.shape, data.tolist())


def test_narrowing_rounds_to_nearest_even(any_device):
    halves = any_device.tensor(np.float32([65519, 65520, 2049, 2051, -1e-8]), dtype="float16")
    assert halves.numpy().tobytes() == np.float16([65504, np.inf, 2048, 2052, -0.0]).tobytes()
    brains = any_device.tensor(np.float32([257, 259]), dtype=ml_dtypes.bfloat16)
    assert brains.tolist() == [256, 260]
    held = brains.with_spec(brains.spec._replace(dtype=brains.physical_dtype))
    assert held.tolist() == [256, 260]


def test_int64_that_would_not_survive_is_named(narrow_device):
    with pytest.raises(UnsupportedError, match=r"1099511627777.*shaderInt64"):
        narrow_device.tensor([1, 2**40 + 1])
    tensor = narrow_device.tensor([1, 2])
    with pytest.raises(UnsupportedError, match="-2147483649"):
        tensor.write([3, -(2**31) - 1])
    assert tensor.tolist() == [1, 2]


def test_float64_is_rounded_only_on_request(device):
    with pytest.raises(UnsupportedError, match="float64_as_float32"):
        device.tensor(np.ones(2))
    assert device.tensor(np.ones(2), dtype="float32").tolist() == [1, 1]
    with open_device(float64_as_float32=True) as lenient:
        assert lenient.tensor(np.ones(2)).dtype is lenient.empty(2, np.float64).dtype is float32


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda d: d.tensor([[1], [2, 3]]), "not an array"),
        (lambda d: d.tensor("text"), "real numbers"),
        (lambda d: d.tensor([1j]), "complex128"),
        (lambda d: d.tensor(None), "NoneType"),
        (lambda d: d.tensor([2**70]), str(2**70)),
        (lambda d: d.tensor([2**63]), str(2**63)),
        (lambda d: d.tensor([300], dtype="uint8"), "300 does not fit in uint8"),
        (lambda d: d.tensor([np.nan], dtype="int32"), "nan does not fit"),
        (lambda d: d.tensor(torch.ones(1, device="meta")), "cannot be read"),
        (lambda d: d.tensor([1], "textrue"), "Did you mean 'texture'"),
        (lambda d: d.empty((2, -1)), "negative"),
        (lambda d: d.empty((2.5,)), "integers"),
        (lambda d: d.empty(2).write([1.0]), "shape"),
        (lambda d: d.empty(2).item(), "one element"),
        (lambda d: d.host_memory(-1), "not negative"),
    ],
)
def test_bad_input(device, make, message):
    with pytest.raises(ArgumentError, match=message):
        make(device)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "int64", "bool"])
@pytest.mark.parametrize("where", STORAGES)
def test_views_honour_strides_and_offset(any_device, where, dtype):
    flat = (np.arange(42) * 5 % 11).astype(DTYPES[dtype].numpy)
    tensor, grid = any_device.tensor(flat, where), flat.reshape(6, 7)
    for shape, strides, offset, expected in [
        ((7, 6), (1, 7), 0, grid.T),
        ((6, 4), (-7, 2), 35, grid[::-1, ::2]),
        ((3, 7), (0, 1), 7, np.broadcast_to(grid[1], (3, 7))),
        ((7,), (1,), 21, grid[3]),
        ((), (), 41, flat[41]),
    ]:
        view = tensor.with_spec(tensor.spec._replace(shape=shape, strides=strides, offset=offset))
        assert view.memory is tensor.memory
        assert_array_equal(np.asarray(view), expected, strict=True)
    with pytest.raises(ArgumentError, match="leaves its memory"):
        tensor.with_spec(tensor.spec._replace(offset=1))


def test_writing_a_view_leaves_the_rest(device):
    tensor = device.tensor(np.zeros(7, np.int8))
    tensor.with_spec(tensor.spec._replace(shape=(2,), offset=3)).write([5, 6])
    assert tensor.tolist() == [0, 0, 0, 5, 6, 0, 0]
    with pytest.raises(ArgumentError, match="contiguous"):
        tensor.with_spec(tensor.spec._replace(shape=(2,), strides=(2,))).write([5, 6])


def test_a_spec_may_be_wider_than_the_device_needs(device):
    tensor = device.allocate(device.empty(2, "float16").spec._replace(physical=float32))
    tensor.write([2049.0, 1.0])
    assert (tensor.nbytes, tensor.tolist()) == (8, [2048, 1])


def test_texture_limits_fold_and_then_fall_back_to_a_buffer():
    with open_device(limits={"maxImageDimension3D": 4}) as device:
        for size, where in [(250, "texture"), (257, "buffer")]:
            tensor = device.tensor(np.arange(size, dtype=np.int32), "texture")
            assert (tensor.storage, tensor.tolist()) == (where, list(range(size)))
            assert tensor.extent == ((4, 4, 4) if where == "texture" else None)
