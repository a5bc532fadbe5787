"""Small inputs on which Vulkan libraries are known to go wrong, with and without narrow types."""

import math
from math import inf, nan

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.testing.compare import assert_matches

ops = sl.ops


@pytest.fixture
def make(any_device, storage):
    return lambda values, dtype="float32": any_device.tensor(values, storage, dtype)


@pytest.fixture
def place(any_device, storage):
    return {"device": any_device, "storage": storage}


def assert_is(tensor, values, dtype="float32", **allowed):
    __tracebackhide__ = True
    assert tensor.dtype == dtype
    assert_matches(tensor, np.array(values).astype(tensor.dtype.numpy), **allowed)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_pow_of_a_half_is_sqrt_or_rsqrt(make, dtype):
    x = make([-inf, -2, -0.0], dtype)
    assert_is(ops.pow(x, 0.5), [nan, nan, -0.0], dtype)
    assert_is(ops.pow(x, -0.5), [nan, nan, -inf], dtype)


def test_float16_pow_of_a_half_follows_the_general_rule(make):
    x = make([-inf, -2, -0.0], "float16")
    assert_is(ops.pow(x, 0.5), [inf, nan, 0.0], "float16")
    assert_is(ops.pow(x, -0.5), [0.0, nan, inf], "float16")


def test_an_exponent_is_rounded_to_the_dtype_before_it_counts_as_whole(make):
    assert_is(ops.pow(make([-2]), 2.0001), [nan])
    assert_is(ops.pow(make([-2], "float16"), 2.0001), [4], "float16")


def test_an_exponent_is_rounded_to_the_dtype_before_it_counts_as_odd(make):
    assert_is(ops.pow(make([-1, -0.0]), 2049), [-1, -0.0])
    assert_is(ops.pow(make([-1, -0.0], "float16"), 2049), [1, 0.0], "float16")


def test_mul_keeps_a_scalar_in_float32_and_add_does_not(make):
    assert_is(make([1e-4], "float16") * 100000.0, [10], "float16")
    assert_is(make([-60000], "float16") + 100000.0, [inf], "float16")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_each_step_of_a_chain_is_rounded(make, dtype):
    x = make(np.random.default_rng(0).uniform(-4, 4, 257), dtype)
    a, b, narrow = np.float32(1.1), np.float32(0.7), x.dtype.numpy
    first = x.numpy().astype(np.float32) * a
    twice = (first.astype(narrow).astype(np.float32) * b).astype(narrow)
    assert (twice != (first * b).astype(narrow)).any()
    assert_is(x * 1.1 * 0.7, twice, dtype)


def test_narrowing_rounds_to_nearest_even(make):
    x = make([65519, 65520, 2049, 2051, -1e-8])
    assert_is(x.to("float16"), [65504, inf, 2048, 2052, -0.0], "float16")
    assert_is(x.to("float16").to("float32"), [65504, inf, 2048, 2052, -0.0])


def test_equal_scalars_of_another_sign_or_type_do_not_share_a_plan(make):
    x, whole, truths = make([1.0]), make([1], "int32"), make([True], "bool")
    for _ in range(2):
        assert_is(x * 0.0, [0.0])
        assert_is(x * -0.0, [-0.0])
        assert_is(x * np.float32(-0.0), [-0.0])
        assert_is(x * 0, [0.0])
        assert_is(whole * 0.0, [0.0])
        assert_is(whole * 0, [0], "int32")
        assert_is(truths * False, [False], "bool")
        assert_is(truths * 0, [0], "int64")


def test_an_integer_fill_does_not_pass_through_float32(place):
    assert_is(ops.full((), 16777217, dtype="int32", **place), 16777217, "int32")
    assert_is(ops.scalar_tensor(16777217, dtype="int32", **place), 16777217, "int32")


def test_amax_keeps_large_integers_and_nan(make):
    assert_is(ops.amax(make([70000, -70000], "int32")), 70000, "int32")
    assert_is(ops.amax(make([1, nan])), nan)
    assert_is(ops.amin(make([nan, 1])), nan)


def test_tanh_gelu_does_not_overflow(make):
    result = ops.gelu(make([-13.24, 20.625, -1e4, 1e4]), approximate="tanh")
    assert_is(result, [-0.0, 20.625, -0.0, 1e4])


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_softmax_of_very_negative_rows(make, dtype):
    assert_is(ops.softmax(make([-200] * 12, dtype), 0), [1 / 12] * 12, dtype, ulp=1)
    assert_is(ops.softmax(make([-inf, -inf, 0, 0], dtype), 0), [0, 0, 0.5, 0.5], dtype)
    assert_is(ops.softmax(make([-inf, -inf], dtype), 0), [nan, nan], dtype)


def test_0_dim_and_empty_tensors(make):
    assert_is(make(3.0) - make(2.0), 1)
    assert_is(make(np.empty((0, 3))).sum(0), [0, 0, 0])
    assert_is(make(np.empty(0)).mean(), nan)


@pytest.mark.parametrize("keepdim", [False, True])
def test_any_and_all_over_an_empty_axis(make, keepdim):
    x, shape = make(np.empty((2, 0)), "bool"), (2, 1) if keepdim else (2,)
    assert_is(ops.any(x, 1, keepdim), np.zeros(shape), "bool")
    assert_is(ops.all(x, 1, keepdim), np.ones(shape), "bool")


def test_narrowing_an_integer_wraps(make):
    assert_is(make([0, 1, 256, -1], "int32").to("uint8"), [0, 1, 0, 255], "uint8")
    assert_is(make([32768, -32769], "int32").to("int16") // 2, [-16384, 16383], "int16")


def test_int64_is_exact_or_refused_by_value(any_device, make, place):
    if "shaderInt64" in any_device.capabilities.features:
        assert_is(make([2**31, 2**40 + 1], "int64") + 1, [2**31 + 1, 2**40 + 2], "int64")
        return
    with pytest.raises(sl.UnsupportedError, match=str(2**31)):
        make([2**31, 2**40 + 1], "int64")
    small = make([1, 2], "int64")
    assert_is(small + (2**31 - 3), [2**31 - 2, 2**31 - 1], "int64")
    for call in (
        lambda: make([1, 2**40 + 1], "int64"),
        lambda: small + (2**40 + 1),
        lambda: small < 2**40 + 1,
        lambda: small.clamp(max=2**40 + 1),
        lambda: ops.full((2,), 2**40 + 1, **place),
        lambda: ops.arange(1, 2**40 + 2, 2**39, **place),
    ):
        with pytest.raises(sl.UnsupportedError, match=str(2**40 + 1)):
            call()


def test_a_sum_loses_no_term(place):
    assert_is(ops.arange(1000.0, **place).sum(), 499500)


def test_sums_do_not_depend_on_the_subgroup_size():
    kernels = sl.Registry.standard().kernels("reduce")
    assert kernels
    assert not [f for each in kernels for f in each.needs.features if "SUBGROUP" in f]


def test_a_large_mean_costs_a_variance_no_accuracy(make):
    x = make(np.array([1, 2, 3, 4]) + 1e6)
    assert_is(x.var(), 5 / 3, ulp=1)
    assert_is(x.layer_norm(4, eps=0), np.array([-3, -1, 1, 3]) / math.sqrt(5), ulp=4)
