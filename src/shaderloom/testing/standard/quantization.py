"""Cases of the quantization families. Every answer is exactly torch's."""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

from shaderloom.core.dtypes import as_dtype
from shaderloom.ops.families import quantization
from shaderloom.testing.compare import Array, as_array
from shaderloom.testing.standard.contract import to_torch, torch_dtype, wide
from shaderloom.testing.standard.harness import Harness
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import round_once

import_module("torch.ao.quantization.fx._decomposed")
_THEIRS: Any = torch.ops.quantized_decomposed
_CODES = (-128, 127, torch.int8)
_WIDE_CODES: dict[str, Any] = {"quant_min": -999, "quant_max": 999, "dtype": "int32"}
_SHAPES = ((3, 6), (14, 78))


def _scales(trial: Trial, shape: Any, dtype: object) -> Array:
    """Half are powers of two, at which quotients fall on ties."""
    drawn = trial.rng.uniform(0.05, 1, shape)
    return np.where(drawn < 0.5, drawn, 0.5).astype(as_dtype(dtype).numpy)


def _layouts(trial: Trial, shape: tuple[int, int]) -> Iterator[tuple[Any, ...]]:
    """torch's name and its arguments before and after the range; then our tensors and keywords."""
    rows, columns = shape

    def mapping(shape: Any, dtype: object) -> tuple[Array, Array]:
        return _scales(trial, shape, dtype), trial.rng.integers(-9, 9, shape).astype(np.int32)

    yield "per_tensor", (0.4, 3), (), (), {"scales": 0.4, "zero_points": 3}
    arrays = mapping(columns, "bfloat16")
    yield "per_channel", (*map(to_torch, arrays), 1), (), arrays, {"axis": 1}
    arrays = mapping((rows, 1), "float32")
    yield "per_token", tuple(map(to_torch, arrays)), (), arrays, {}
    arrays = mapping((rows, columns // 3), trial.dtype)
    yield "per_channel_group", tuple(map(to_torch, arrays)), (3,), arrays, {}


def affine(trial: Trial) -> Iterator[Case]:
    op = str(trial.kernel.axes["op"])
    yield from {"quantize": _quantize, "dequantize": _dequantize, "quantize_rows": _rows}[op](trial)


def _quantize(trial: Trial) -> Iterator[Case]:
    for shape in _SHAPES:
        x = round_once(trial.rng.integers(-800, 800, shape) / 20, trial.dtype)
        x[0, :3] = np.inf, -np.inf, 6e4
        for name, before, after, arrays, named in _layouts(trial, shape):
            expected = getattr(_THEIRS, f"quantize_{name}")(to_torch(x), *before, *_CODES, *after)
            run = Harness(trial).runner(partial(quantization.quantize, **named), x, *arrays)
            yield Case({"x": x}, as_array(expected), run=run, ulp=0, label=name)
        expected = _THEIRS.quantize_per_tensor(to_torch(x), 0.4, 3, -999, 999, torch.int32)
        ours = partial(quantization.quantize, scales=0.4, zero_points=3, **_WIDE_CODES)
        run = Harness(trial).runner(ours, x)
        yield Case({"x": x}, as_array(expected), run=run, ulp=0, label="int32 codes")


def _dequantize(trial: Trial) -> Iterator[Case]:
    dtype = torch_dtype(trial.dtype)
    for shape in _SHAPES:
        codes = trial.rng.integers(-128, 128, shape).astype(np.int8)
        for name, before, after, arrays, named in _layouts(trial, shape):
            theirs = getattr(_THEIRS, f"dequantize_{name}")
            keyword = "out_dtype" if name in ("per_tensor", "per_channel") else "output_dtype"
            expected = theirs(to_torch(codes), *before, *_CODES, *after, **{keyword: dtype})
            ours = partial(quantization.dequantize, dtype=trial.dtype, **named)
            run = Harness(trial).runner(ours, codes, *arrays)
            yield Case({"codes": codes}, as_array(expected), run=run, ulp=0, label=name)


def _rows(trial: Trial) -> Iterator[Case]:
    for width in (1, 4, 127, 129, 508, 1028):
        x = trial.values((5, width), special=False)
        x[1] = 0
        floats = to_torch(x).float()
        scales, zeros = _THEIRS.choose_qparams_per_token(floats, torch.int8)
        codes = _THEIRS.quantize_per_token(floats, scales, zeros, *_CODES)
        for place, expected in enumerate((codes, scales)):
            run = Harness(trial).runner(lambda x, n=place: quantization.quantize_rows(x)[n], x)
            yield Case({"x": x}, as_array(expected), run=run, ulp=0)


def packed_int4(codes: Array) -> Array:
    nibbles = (codes + 8).astype(np.uint8)
    return np.asarray(nibbles[:, ::2] | nibbles[:, 1::2] << 4)


def quantized_gather(trial: Trial) -> Iterator[Case]:
    rng, most = trial.rng, 2 ** (int(trial.kernel.constants["bits"]) - 1)
    for width, groups, scale_dtype, index_dtype in (
        (64, 2, "bfloat16", np.int64),
        (6, 3, "float16", np.int32),
        (516, 1, "float32", np.int64),
    ):
        codes = rng.integers(-most, most, (11, width))
        scales = _scales(trial, (11, groups), scale_dtype)
        zeros = rng.integers(-3, 4, (11, groups)).astype(np.int8) * (groups == 3)
        table = (codes.reshape(11, groups, -1) - zeros[..., None]) * wide(scales)[..., None]
        index: Array = rng.integers(0, 11, (3, 5)).astype(index_dtype)
        weight = packed_int4(codes) if most == 8 else codes.astype(np.int8)
        ours = partial(quantization.quantized_embedding, dtype=trial.dtype)
        run = Harness(trial).runner(ours, index, weight, scales, *[zeros] * (groups == 3))
        expected = round_once(wide(table.astype(np.float32)).reshape(11, -1)[index], trial.dtype)
        yield Case({"weight": weight, "index": index}, expected, run=run, ulp=0)
