"""The operators' edges. Their rounding is tested with each variant."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.testing.validation import open_device


def test_views_and_textures(device, storage):
    x = np.arange(24, dtype=np.float32).reshape(4, 6) - 9
    scales = device.tensor(np.float32([1, 0.5, 0.25, 0.125]), storage)
    codes = sl.ops.quantize(device.tensor(x, storage).T, scales, 100, dtype="uint8", axis=1)
    np.testing.assert_array_equal(codes.numpy(), x.T * [1, 2, 4, 8] + 100)
    back = sl.ops.dequantize(codes.T, scales, 100, axis=0)
    assert back.storage == storage
    np.testing.assert_array_equal(back.numpy(), x)


def test_ties_limits_and_nan(device):
    x = device.tensor(np.float32([0.5, 1.5, -2.5, 1e30, -np.inf, np.nan]))
    assert sl.ops.quantize(x, 1.0, 1, -8, 7).tolist() == [1, 3, -1, 7, -8, 0]
    assert sl.ops.quantize(x, 1.0, dtype="int32").tolist()[3:5] == [2**31 - 128, -(2**31)]
    assert np.isnan(sl.ops.quantize_rows(x)[1].numpy()).all()


def test_empty_tensors(device):
    x, table = device.empty((0, 4), "float32"), device.tensor(np.ones((3, 4), np.int8))
    codes, scales = sl.ops.quantize_rows(x)
    assert sl.ops.quantize(x, scales).shape == sl.ops.dequantize(codes, scales).shape == (0, 4)
    nothing, ones = device.empty(0, "int64"), device.tensor(np.ones(3, np.float32))
    assert sl.ops.quantized_embedding(nothing, table, ones).shape == (0, 4)


@pytest.mark.parametrize("width", [32, 33])
def test_a_table_too_large_to_bind(width):
    rng = np.random.default_rng(0)
    packed = rng.integers(0, 256, (300, width), np.uint8)
    scales, index = rng.random((300, 2), np.float32), np.int32([299, 0, 150, 61, 62, 63, 64])
    codes = np.stack([packed & 15, packed >> 4], -1).reshape(300, 2, -1).astype(np.float32) - 8
    with open_device(limits={"maxStorageBufferRange": 4096}) as device:
        rows = sl.ops.quantized_embedding(*map(device.tensor, (index, packed, scales))).numpy()
    np.testing.assert_array_equal(rows, (codes * scales[..., None]).reshape(300, -1)[index])


@pytest.mark.parametrize(("bits", "depth"), [(8, 64), (4, 66)])
def test_a_linears_weight_too_large_to_bind(bits, depth):
    rng = np.random.default_rng(0)
    codes, x = (rng.integers(-8, 8, (rows, depth), np.int8) for rows in (150, 1))
    nibbles = (codes + 8).view(np.uint8)
    weight = codes if bits == 8 else nibbles[:, ::2] | nibbles[:, 1::2] << 4
    scales, bias = rng.random((2, 150), np.float32)
    with open_device(limits={"maxStorageBufferRange": 4096}) as device:
        x_scale, x_zero = device.tensor(np.float32([0.5])), device.tensor(np.int32([3]))
        out = sl.ops.quantized_linear(
            *map(device.tensor, (x, weight, scales)),
            bias=device.tensor(bias),
            input_scales=x_scale,
            input_zero_points=x_zero,
        ).numpy()
    np.testing.assert_allclose(out, (x - 3) * 0.5 @ codes.T * scales + bias, atol=1e-4)


def test_mistakes_are_named(device):
    x, three = device.empty((2, 4), "float32"), device.empty(3, "float32")
    table = device.tensor(np.ones((3, 4), np.int8))
    for mistake, message in [
        (lambda: sl.ops.quantize(x, 0.0), "scale is 0"),
        (lambda: sl.ops.quantize(x, 1.0, quant_max=200), "not a range of int8"),
        (lambda: sl.ops.quantize(x, 1.0, dtype="float16"), "Codes are"),
        (lambda: sl.ops.quantize(x, three, axis=1), "do not suit axis 1"),
        (lambda: sl.ops.quantize(x, three), "Without an axis"),
        (lambda: sl.ops.dequantize(table, three, table, axis=0), "shape of scales"),
        (lambda: sl.ops.dequantize(x, 1.0), "Codes are"),
        (lambda: sl.ops.quantize_rows(x[:, :0]), "not empty"),
        (lambda: sl.ops.quantized_embedding(x, table, three), "index must be"),
        (lambda: sl.ops.quantized_embedding(device.tensor([3]), table, three).numpy(), "range"),
    ]:
        with pytest.raises(sl.Error, match=message):
            mistake()
