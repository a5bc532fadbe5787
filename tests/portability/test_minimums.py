"""The calls that bind the most, on devices that bind the least. Ordinary ones give the answers."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shaderloom as sl
from shaderloom.core.dtypes import float16
from shaderloom.testing.validation import open_device

ops = sl.ops


@pytest.fixture(scope="module")
def few_buffers():
    """It keeps its 16-bit types, unlike `narrow_device`."""
    with open_device(limits={"maxPerStageDescriptorStorageBuffers": 4}) as device:
        yield device


def normal(*shape, dtype="float32"):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def codes(*shape, dtype="int8"):
    return np.random.default_rng(shape).integers(0, 100, shape).astype(dtype)


def agree(devices, function, *arrays, tolerance=1e-5):
    results = [function(*map(device.tensor, arrays)) for device in devices]
    assert {each.storage for each in results} == {"buffer"}
    expected, result = (each.numpy().astype(np.float32) for each in results)
    assert_allclose(result, expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize(("rows", "depth"), [(1, 8200), (33, 20)])
def test_a_linear_with_every_epilogue_operand(device, narrow_device, rows, depth):
    def linear(x, weight, bias, mul, add):
        return ops.linear(x, weight, bias, activation="relu", mul=mul, add=add.T)

    arrays = normal(rows, depth), normal(7, depth), normal(7), normal(rows, 1), normal(7, rows)
    agree((device, narrow_device), linear, *arrays)


def test_int4_weights_with_16_bit_scales_and_zero_points(device, few_buffers):
    scales, zeros = normal(6, 2, dtype="float16"), codes(6, 2) % 4
    weights = codes(6, 32, dtype="uint8"), scales, zeros
    x, bias = normal(3, 64, dtype="float16"), normal(6, dtype="float16")
    agree((device, few_buffers), ops.quantized_linear, x, *weights, bias, tolerance=1e-3)
    agree((device, few_buffers), ops.quantized_embedding, np.array([5, 0]), *weights, tolerance=0)


def test_int8_activations_with_zero_points(device, narrow_device):
    def linear(x, weight, scales, x_scales, x_zeros):
        return ops.quantized_linear(
            x, weight, scales, input_scales=x_scales, input_zero_points=x_zeros
        )

    arrays = codes(3, 32), codes(5, 32), normal(5), normal(3), codes(3)
    agree((device, narrow_device), linear, *arrays, tolerance=0)


def test_attention_with_ragged_heads_and_split_keys(device, narrow_device):
    arrays = normal(2, 1, 5), normal(2, 600, 5), normal(2, 600, 7), normal(1, 600) > 0
    agree((device, narrow_device), ops.scaled_dot_product_attention, *arrays)


def test_fusion_binds_no_more_than_the_device_does(device, narrow_device):
    arrays, results = [normal(5, 7 + n)[:, :7] for n in range(4)], []
    for each, launches in ((device, 1), (narrow_device, 2)):
        with sl.Graph(each) as graph:
            a, b, c, d = (graph.input(name, (5, 7)) for name in "abcd")
            program = graph.compile((a * b + c) * d)
        assert f"{launches} launches" in program.explain()
        results.append(program(*arrays))
    assert_array_equal(*results)


@pytest.mark.exhaustive
def test_a_program_saved_on_either_device_runs_on_the_other(device, narrow_device, tmp_path):
    x, weight, bias = normal(2, 8), normal(3, 8), normal(3)
    for saver, loader in ((device, narrow_device), (narrow_device, device)):
        with sl.Graph(saver) as graph:
            y = ops.linear(graph.input("x", x.shape), *map(graph.constant, (weight, bias)))
            graph.compile(y).save(tmp_path / "linear")
        result = sl.Program.load(tmp_path / "linear", loader)(x)
        assert_allclose(result, x @ weight.T + bias, atol=1e-5)


@pytest.mark.exhaustive
@pytest.mark.parametrize("checked", [True, False])
def test_attention_with_its_queries_in_shared_memory(device, checked):
    """RADV takes this branch at wide heads, and no software driver would."""
    if not device.capabilities.matrix_shape(float16)[0]:
        pytest.skip("the device has no float16 matrices")
    radeon = replace(device.capabilities, driver="radv Mesa", name="RADV NAVI31")
    arrays = [normal(2, rows, 80, dtype="float16") for rows in (70, 45)]
    with open_device(like=radeon, checked=checked) as other, other.watch_launches() as seen:
        attend = ops.scaled_dot_product_attention
        agree((device, other), attend, *arrays, arrays[1][:, ::-1], tolerance=1e-3)
        ((launch, _),) = seen
        (flag,) = (x.id for x in launch.kernel.interface.constants if x.name == "shares_queries")
        assert any(launch.pipeline.constants[flag])
