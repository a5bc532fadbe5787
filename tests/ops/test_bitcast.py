"""`view(dtype)` keeps every bit, however the device holds either dtype."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.core.dtypes import DTYPES, bfloat16

NUMBERS = [each for each in DTYPES.values() if each != "bool"]


def assert_same_bits(tensor, expected):
    assert (tensor.dtype, tensor.shape) == (expected.dtype, expected.shape)
    assert tensor.numpy().tobytes() == expected.tobytes()


def holds_int64(device):
    return device.capabilities.physical_dtype(DTYPES["int64"]) == "int64"


@pytest.mark.exhaustive
@pytest.mark.parametrize("source", NUMBERS)
def test_every_pair_of_dtypes(any_device, storage, source):
    array = np.random.default_rng(0).integers(0, 100, (3, 16 * source.itemsize), np.uint8)
    array = array.view(source.numpy)
    if source == "int64" and not holds_int64(any_device):
        array = (array << 7).astype(np.int32).astype(np.int64)
    x = any_device.tensor(array, storage)
    for target in NUMBERS:
        if target != "int64" or holds_int64(any_device):
            assert_same_bits(x[1:, 8:].view(target), array[1:, 8:].view(target.numpy))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_a_nan_keeps_its_payload_through_views(any_device, dtype):
    bits = np.arange(1 << 16).astype(np.int16).reshape(256, 256)
    floats = any_device.tensor(bits).view(dtype)
    expected = bits.view(DTYPES[dtype].numpy)
    assert_same_bits(floats, expected)
    assert_same_bits(floats.T.view("int16"), expected.T.copy().view(np.int16))
    assert_same_bits(any_device.tensor(expected).view("int16"), bits)


def test_a_texture_of_bfloat16_keeps_its_payloads(any_device):
    bits = np.arange(1 << 16).astype(np.int16)
    assert_same_bits(any_device.tensor(bits.view(bfloat16.numpy), "texture").view("int16"), bits)


def test_odd_sizes_scalars_and_shapes(any_device):
    x = any_device.tensor([1.0, -2.0, 0.5], dtype="float16")
    assert x.view("int16").tolist() == [0x3C00, -0x4000, 0x3800]
    assert x[1].view("bfloat16").item() == -2.0
    assert x[:0].view("int32").shape == (0,)
    assert x.view(3, 1).shape == x.view((-1, 1)).shape == (3, 1)
    for odd in (x, x[0]):
        with pytest.raises(sl.ArgumentError, match="multiple of 4 bytes"):
            odd.view("int32")


def test_int64_is_not_made_where_it_has_32_bits(narrow_device):
    with pytest.raises(sl.UnsupportedError, match="shaderInt64"):
        narrow_device.tensor([1.0, 2.0]).view("int64")


def test_float64_is_not_taken_for_float32(opted_in):
    x = opted_in.tensor([1, 2])
    with pytest.raises(sl.UnsupportedError, match="float64"):
        x.view("float64")
    with sl.Graph(opted_in) as graph, pytest.raises(sl.UnsupportedError, match="float64"):
        graph.input("x", (2,), "int64").view("float64")


def test_force_fp16_refuses_to_round_a_state_that_is_viewed(device):
    with sl.Graph(device) as graph:
        state = graph.state("state", (4,), "float32")
        with pytest.raises(sl.UnsupportedError, match=r"view\(dtype\)"):
            graph.compile(state.view("int32"), force_fp16=True)
