"""What counts as the right answer."""

import numpy as np
import pytest
from ml_dtypes import bfloat16, finfo

from shaderloom.core.dtypes import DTYPES, as_dtype
from shaderloom.core.errors import ArgumentError
from shaderloom.testing import assert_matches, ulp_distance
from shaderloom.testing.values import edge_sizes, random_values, round_once

floats = pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])


def matches(actual, expected, dtype=np.float32, **tolerance):
    try:
        assert_matches(np.array(actual, dtype), np.array(expected, dtype), **tolerance)
    except AssertionError:
        return False
    return True


@floats
def test_ulp_counts_steps_of_the_dtype(dtype):
    step = float(finfo(dtype).eps)
    assert matches([1 + 2 * step], [1], dtype, ulp=2)
    assert not matches([1 + 2 * step], [1], dtype, ulp=1)
    assert not matches(1 + step, 1, dtype)


@floats
def test_no_tolerance_excuses_a_special_value(dtype):
    largest = float(finfo(dtype).max)
    pairs = [(np.nan, 1), (np.nan, np.inf), (np.inf, -np.inf), (largest, np.inf)]
    for first, second in pairs:
        assert not matches([first], [second], dtype, ulp=1e9, rtol=1e9, atol=1e9)
        assert not matches([second], [first], dtype, ulp=1e9, rtol=1e9, atol=1e9)
    assert matches([np.nan, np.inf], [-np.nan, np.inf], dtype)


@floats
def test_only_atol_frees_the_sign_of_zero(dtype):
    assert not matches([0.0], [-0.0], dtype, ulp=4, rtol=1)
    assert matches([0.0], [-0.0], dtype, atol=1e-30)
    assert not matches([0.0, 0.0], [-0.0, -0.0], dtype, atol=np.array([1, 0]))


@floats
def test_subnormals_may_be_flushed_except_in_float16(dtype):
    subnormal = float(finfo(dtype).tiny) / 2
    assert matches([0.0, -0.0], [subnormal, -subnormal], dtype) == (dtype is not np.float16)
    assert not matches([-0.0], [subnormal], dtype)
    assert not matches([subnormal], [0.0], dtype)
    assert not matches([0.0], [2 * subnormal], dtype)


def test_rtol_and_atol_add_up():
    assert matches([103], [100], rtol=0.02, atol=1)
    assert not matches([103.5], [100], rtol=0.02, atol=1)


def test_accept_works_element_by_element():
    assert matches([1, 20], [1, 2], accept=[np.float32([10, 20])])
    assert not matches([20, 20], [1, 2], accept=[np.float32([10, 20])])


def test_integers_and_booleans_are_exact():
    assert not matches([2**62], [2**62 + 1], np.int64, ulp=4, rtol=1, atol=9)
    assert not matches([True], [False], bool, atol=9)
    assert matches([], [], np.int8)


def test_shape_and_dtype_must_be_equal():
    with pytest.raises(AssertionError, match=r"shape \(\), but got float32 of shape \(1,\)"):
        assert_matches(np.float32([1]), np.float32(1))
    with pytest.raises(AssertionError, match=r"Expected float16 .* got float32"):
        assert_matches(np.float32([1]), np.float16([1]))


def test_a_failure_shows_the_inputs_at_the_wrong_positions():
    inputs = {"row": np.float32([5, 6]), "weights": np.int32([7, 8, 9]), "alpha": -0.0}
    with pytest.raises(AssertionError) as failure:
        assert_matches(np.float32([[1, 2], [3, 0]]), np.float32([[1, 2], [3, -0.0]]), inputs=inputs)
    assert str(failure.value).splitlines() == [
        "1 of 4 float32 elements are wrong (allowed: 0 ULP):",
        "  index   row (input)  expected  actual",
        "  [1, 1]  6.0          -0.0      0.0     sign of zero",
        "with weights = int32 of shape (3,)",
        "[7 8 9]",
        "with alpha = -0.0",
    ]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16])
def test_neighbours_are_one_ulp_apart(dtype):
    every = np.arange(65536, dtype=np.uint16).view(dtype)
    with np.errstate(invalid="ignore"):
        ordered = np.unique(every[~np.isnan(every)].astype(np.float32)).astype(dtype)
    assert (ulp_distance(ordered[1:], ordered[:-1]) == 1).all()
    assert ulp_distance(ordered[0], ordered[-1]) == ordered.size - 1
    assert not ulp_distance(every, every).any()
    assert ulp_distance(dtype(np.nan), dtype(np.inf)) > 2**32


def test_ulp_distance_refuses_mixed_dtypes():
    with pytest.raises(ArgumentError, match="float32 and float16"):
        ulp_distance(np.float32(1), np.float16(1))


def test_bfloat16_is_rounded_once():
    tie = 1 + 2.0**-8
    values = np.array([tie + 2.0**-40, tie, -tie - 2.0**-40, tie - 2.0**-40, 1e300, -0.0])
    expected = np.array([1 + 2.0**-7, 1, -1 - 2.0**-7, 1, np.inf, -0.0], bfloat16)
    assert_matches(round_once(values, as_dtype("bfloat16")), expected)


@pytest.mark.parametrize("dtype", DTYPES.values())
def test_values_include_the_edges_of_their_dtype(dtype):
    values = random_values(np.random.default_rng(0), (8, 16), dtype, special=True)
    assert (values.shape, values.dtype) == ((8, 16), dtype.numpy)
    if dtype.is_floating_point:
        seen = {repr(float(value)) for value in values.flat}
        assert {"nan", "inf", "-inf", "0.0", "-0.0", repr(float(finfo(values.dtype).max))} <= seen
    else:
        assert (values.min(), values.max()) == dtype.bounds
    plain = random_values(np.random.default_rng(0), 128, dtype, special=False)
    assert np.abs(plain.astype(np.float32)).max() <= 100


def test_sizes_surround_the_tile():
    assert edge_sizes(64) == [1, 63, 64, 65, 129]
    assert edge_sizes(1) == [1, 2, 3]
