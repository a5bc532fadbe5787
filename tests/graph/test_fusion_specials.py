"""Fused programs have their NaNs and infinities where unfused ones do."""

import math

import numpy as np
import pytest

from fusion_checks import Recording, first_by_default, launches, operators
from shaderloom import ops

# Heads and counts that the cooperative path takes, on a GPU that has it.
QUERIES, KEYS, SIZE = 8, 12, 32
TOLERANCES = {"float32": 1e-5, "float16": 4e-3, "bfloat16": 3e-2}


@pytest.fixture
def rec(device):
    return Recording(device)


def attention(rec, dtype, masking, q=None, k=None, v=None, softmax=lambda s: s.softmax(-1)):
    """The last two keys are padding."""
    q = rec.input((2, QUERIES, SIZE), dtype, q)
    k, v = (rec.input((2, KEYS, SIZE), dtype, values) for values in (k, v))
    pad = rec.input(KEYS, "bool", np.arange(KEYS) >= KEYS - 2)
    bias = rec.input((QUERIES, KEYS), dtype)
    return softmax(masking(q @ k.transpose(1, 2), pad, bias)).to(dtype) @ v


def with_padding(rec, *values):
    x = rec.rng.standard_normal((2, KEYS, SIZE)) / 4
    x[:, -2:, 0] = values
    return x


FILLS = {
    "fill, add": lambda s, pad, bias: s.masked_fill(pad, -math.inf) + bias,
    "add, fill": lambda s, pad, bias: (s / 2 + bias).masked_fill(pad, -math.inf),
    "finite fill, add": lambda s, pad, bias: bias + ops.where(pad, -1e4, s),
    "fill": lambda s, pad, bias: s.masked_fill(pad, -math.inf),
}


@pytest.mark.parametrize(
    ("masking", "dtype"),
    first_by_default([(masking, dtype) for dtype in TOLERANCES for masking in FILLS], 2),
)
def test_a_fill_hides_whatever_a_padded_key_holds(rec, masking, dtype):
    y = attention(rec, dtype, FILLS[masking], k=with_padding(rec, math.nan, math.inf))
    program = rec.compare(y, TOLERANCES[dtype])
    assert launches(program) == 1
    assert np.isfinite(rec.call(program)).all()


def test_an_added_mask_does_not(rec):
    def masking(s, pad, bias):
        return s + ops.where(pad, -math.inf, bias)

    y = attention(rec, "float32", masking, k=with_padding(rec, math.nan, 0))
    program = rec.compare(y, 1e-5)
    assert operators(program)[-1] == "decomposed_attention"
    assert np.isnan(rec.call(program)).all()


def test_added_booleans_are_numbers(rec):
    rec.compare(attention(rec, "float32", lambda s, pad, bias: s + pad), 1e-5)


OVERFLOWS = {
    "in the matmul": (50, lambda s, pad, bias: s / 1024),
    "before a cast": (50, lambda s, pad, bias: s.to("float32") / 1024 + bias),
    "in the scale": (10, lambda s, pad, bias: s * 100),
    "between two scales": (10, lambda s, pad, bias: s * 100 / 100),
    "in a cast": (1, lambda s, pad, bias: (s.to("float32") + bias.abs() + 1e6).to("float16")),
    "in a fill": (1, lambda s, pad, bias: s.to("float32").masked_fill(pad, 1e6).to("float16")),
}


@pytest.mark.parametrize("where", first_by_default(OVERFLOWS))
def test_float16_scores_overflow(rec, where):
    value, masking = OVERFLOWS[where]
    q, k = np.full((2, QUERIES, SIZE), value), np.full((2, KEYS, SIZE), value)
    program = rec.compare(attention(rec, "float16", masking, q, k), 4e-3)
    assert np.isnan(rec.call(program)).all()


def test_a_fully_masked_row_still_multiplies_its_values(rec):
    def safe(scores):
        return ops.where((scores == -math.inf).all(-1, True), 0.0, scores.softmax(-1))

    def masking(s, pad, bias):
        return s.masked_fill(bias[:, :1] > 0, -math.inf)

    y = attention(rec, "float32", masking, v=with_padding(rec, math.nan, 0), softmax=safe)
    program = rec.compare(y, 1e-5)
    assert operators(program)[-1] == "decomposed_attention"
    assert np.isnan(rec.call(program)).all(1)[:, 0].all()
