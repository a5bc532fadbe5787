"""Rounding, 16-bit boundaries and the precision options."""

import numpy as np
import pytest
from ml_dtypes import bfloat16

import shaderloom as sl
from shaderloom.graph.compiling import optimize
from shaderloom.graph.ir import Options


@pytest.mark.parametrize(("rounding", "wanted"), [("eager", 0), ("boundary", 1)])
@pytest.mark.parametrize(("dtype", "tiny"), [("bfloat16", 2**-8), ("float16", 2**-11)])
def test_rounding_after_each_operator_or_at_the_boundary(
    any_device, storage, dtype, tiny, rounding, wanted
):
    graph = sl.Graph(any_device)
    x = graph.input("x", 1, dtype)
    ones = sl.ops.ones(1, dtype=dtype, device=graph)
    outputs = (x + tiny) - 1, (x + graph.constant([tiny], dtype)).to(dtype) - ones
    program = graph.compile(outputs, rounding=rounding, storage=storage)
    for y in program(np.ones(1, program.inputs["x"].dtype.numpy)):
        assert (y.dtype.name, float(y[0])) == (dtype, wanted * tiny)


@pytest.mark.parametrize("rounding", ["eager", "boundary"])
def test_bfloat16_boundaries_round_to_nearest_even(any_device, rounding):
    graph = sl.Graph(any_device)
    x, y = graph.input("x", 4, "bfloat16"), graph.input("y", 4, "bfloat16")
    program = graph.compile((x - 1, x + y), rounding=rounding)
    assert program.inputs["x"].dtype == program.outputs[0].dtype == "bfloat16"

    ties = np.array([1 + 2**-8, 1 + 3 * 2**-8, 1 + 2**-8 + 2**-20, np.nan], np.float32)
    taken, summed = program(ties, np.full(4, 2**-8, bfloat16))
    assert taken.dtype == summed.dtype == bfloat16
    np.testing.assert_array_equal(taken.astype(np.float32), [0, 2**-6, 2**-7, np.nan])
    np.testing.assert_array_equal(summed.astype(np.float32), [1, 1 + 2**-6, 1 + 2**-6, np.nan])
    for dtype in (np.float16, np.float64, np.uint16, np.int32):
        with pytest.raises(sl.ArgumentError, match="takes bfloat16 or float32"):
            program(np.ones(4, dtype), ties)


def test_force_fp16_follows_the_rules_of_float16(any_device):
    graph = sl.Graph(any_device)
    x, count = graph.input("x", 2), graph.input("count", 2, "int64")
    least = float(np.finfo(np.float32).min)
    outputs = {
        "overflow": x * graph.constant([300.0, 300.0]) / 300,
        "rounded": (x + 2**-11) - x,
        "made": count / 3,
        "masked": x.masked_fill(count > 1, least),
        "whole": count + 2049,
    }
    program = graph.compile(outputs, force_fp16=True)
    assert program.inputs["x"].dtype == "float16"
    for dtype in (np.float32, np.float16):
        got = program(np.array([1, 300], dtype), [1, 2])
        assert {name: (each.dtype.name, each.tolist()) for name, each in got.items()} == {
            "overflow": ("float16", [1, np.inf]),
            "rounded": ("float16", [0, 0]),
            "made": ("float16", np.array([1 / 3, 2 / 3], np.float16).tolist()),
            "masked": ("float16", [1, -65504]),
            "whole": ("int64", [2050, 2051]),
        }


def test_kernels_and_callbacks_keep_their_dtypes(graph, accumulate):
    x, total = graph.input("x", 1), sl.ops.ones(1)
    graph.dispatch(accumulate, 1, x=x, total=total, alpha=2.0, n=1)
    (width,) = graph.callback("width", lambda a: [[a.itemsize]], (total,), [(1, "float32")])
    result = graph.compile(total + width, force_fp16=True, rounding="boundary")([3.0])
    assert (result.dtype, result.item()) == (np.float16, 11)


def test_int64_is_exact_or_refused_by_value(any_device):
    graph = sl.Graph(any_device)
    program = graph.compile(graph.input("x", 1, "int64") + 1)
    assert program([-5]).dtype == np.int64
    if "shaderInt64" in any_device.capabilities.features:
        assert program([2**40 + 1]).item() == 2**40 + 2
    else:
        with pytest.raises(sl.UnsupportedError, match=str(2**40 + 1)):
            program([2**40 + 1])


def test_fp32_precision_reaches_the_operators_that_take_it(graph, device):
    y = sl.ops.linear(graph.input("x", (4, 8)), graph.constant(np.ones((8, 8), np.float32))).exp()
    ir = optimize(graph.finish(y), Options(fp32_precision="bf16", fuse=False), device.new_plan())
    assert [node.arguments.get("fp32_precision") for node in ir.nodes] == ["bf16", None]


def test_a_linears_weight_stays_narrow_with_boundary_rounding(any_device):
    graph, weight = sl.Graph(any_device), np.ones((256, 128), bfloat16)
    y = sl.ops.linear(graph.input("x", (1, 128), "bfloat16") + 2**-8, graph.constant(weight)) - 128
    program = graph.compile(y, rounding="boundary")
    assert (program(np.ones((1, 128), np.float32)) == 0.5).all()
    assert program.memory().constant_bytes == any_device.empty(weight.shape, "bfloat16").nbytes
