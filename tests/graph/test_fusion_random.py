"""Seeded random graphs give the same results fused and unfused."""

import pytest

from fusion_checks import Recording, first_by_default, launches
from shaderloom import ops
from shaderloom.core.dtypes import as_dtype
from shaderloom.testing.values import random_values

FLOATS = ["float32", "float16", "bfloat16"]
SCALARS = [0, -0.0, 1, 2, 3, -2, 0.5, 0.1, -1.5, 1e4]
UNARY = "abs neg sqrt rsqrt exp log1p sin tanh erf sigmoid floor relu silu gelu elu hardswish"
BINARY = "add sub mul div add sub mul minimum maximum pow remainder floor_divide"


def one_of(rng, choices):
    return choices[rng.integers(len(choices))]


def elementwise_step(rng, x, other):
    name, scalar = one_of(rng, BINARY.split()), one_of(rng, SCALARS)
    steps = [
        lambda: getattr(ops, one_of(rng, UNARY.split()))(x),
        lambda: getattr(ops, name)(x, other),
        lambda: getattr(ops, name)(other, x),
        lambda: getattr(ops, name)(x, scalar),
        lambda: ops.add(x, other, alpha=scalar),
        lambda: scalar - x,
        lambda: x.clamp(-1, abs(scalar)),
        lambda: x.to(one_of(rng, FLOATS)),
        lambda: ops.where((x > scalar) | other.isnan(), x, other),
    ]
    return one_of(rng, steps)()


def layer_step(rec, x, other):
    weight, bias = rec.weight((8, 8), x.dtype) / 3, rec.weight(8, x.dtype)
    rows = x.shape[0] * 2
    steps = [
        lambda: ops.linear(x, weight, bias),
        lambda: x @ weight,
        lambda: ops.addmm(bias, x.reshape(rows, 8), weight.T).reshape(x.shape),
        lambda: x.clone().transpose(0, 1).contiguous().transpose(0, 1),
        lambda: x * (x.pow(2).mean(-1, True) + 0.1).rsqrt() * bias,
        lambda: x.relu(),
        lambda: x.tanh(),
        lambda: x + bias,
        lambda: x * 0.75,
        lambda: x * other.sigmoid(),
        lambda: other + x,
    ]
    return one_of(rec.rng, steps)()


@pytest.mark.parametrize("seed", first_by_default(range(24), 3))
def test_elementwise_graphs_keep_every_bit(device, narrow_device, seed):
    rec = Recording(narrow_device if seed % 4 == 2 else device, seed)
    rng, dtype = rec.rng, as_dtype(FLOATS[seed % 3])
    values = [
        rec.input(shape, dtype, random_values(rng, shape, dtype, special=len(shape) > 1))
        for shape in [(), (12,), (9, 1), (12, 9), (3, 9, 12)]
    ]
    values[3] = values[3].T
    for _ in range(14):
        values.append(elementwise_step(rng, one_of(rng, values[-2:]), one_of(rng, values)))
    outputs = [*values[-2:], one_of(rng, values[5:])]
    options = {
        "storage": "texture" if seed % 2 else "buffer",
        "rounding": "boundary" if seed % 5 == 4 else "eager",
        "force_fp16": seed % 9 == 6,
    }
    fused = rec.compare(outputs, **options)
    assert launches(fused) < launches(rec.graph.compile(outputs, fuse=False, **options))


@pytest.mark.parametrize("seed", first_by_default(range(8)))
def test_layered_graphs_agree_at_every_size(device, seed):
    rec = Recording(device, seed)
    dtype = "bfloat16" if seed % 4 == 3 else "float32"
    values = [rec.input((rec.graph.symbol("n", 0, 4), 2, 8), dtype)]
    for _ in range(12):
        values.append(layer_step(rec, one_of(rec.rng, values[-3:]), one_of(rec.rng, values)))
    storage = "texture" if seed % 3 == 2 else "buffer"
    tolerance = 1e-5 if dtype == "float32" else 2**-7
    rec.compare(values[-3:], tolerance, sizes=(4, 0, 3), storage=storage)
