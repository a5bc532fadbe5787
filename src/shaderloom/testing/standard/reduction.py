"""Cases of the families that reduce, scan and normalize, judged against float64."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from shaderloom.core.dtypes import int64
from shaderloom.ops.families import normalization, reduce_kernels
from shaderloom.ops.families.histograms import histc
from shaderloom.testing.compare import Array, as_array, is_float
from shaderloom.testing.standard.contract import FLOAT32_STEP, sum_bound, to_torch, wide
from shaderloom.testing.standard.harness import Harness
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import round_once

# Each layout of thread groups: along rows and down columns, whole and ragged, and in chunks.
_LAYOUTS = ((130, 1, 1), (5, 31, 1), (3, 1028, 1), (1, 40001, 1), (2, 70, 68), (3, 300, 7))


def _terms(trial: Trial, shape: tuple[int, ...], axis: int) -> Array:
    """Ordinary values, with NaN and infinities in a few places, so that most results are finite."""
    values = trial.values(shape, special=False)
    if trial.dtype.is_floating_point and values.size > shape[axis] * 2:
        spots = trial.rng.integers(0, values.size // 2, 3)
        values.reshape(-1)[spots] = [np.nan, np.inf, -np.inf]
    return values


def reduce(trial: Trial) -> Iterator[Case]:
    op, harness = str(trial.kernel.axes["op"]), Harness(trial)
    dtype = int64 if op == "position" else trial.dtype
    for number, shape in enumerate(_LAYOUTS):
        x, options = _terms(trial, shape, 1), dict[str, Any]()
        if op == "prod":
            x = (1 + wide(x) / 512).astype(x.dtype) if is_float(x.dtype) else x | 1
        if op in ("extreme", "position"):
            options["least"] = number % 2 == 1
        exact, bound = _reduced(op, x, **options)
        launch = partial(reduce_kernels.reduce_middle, op, dtype=dtype, **options)
        expected = (
            round_once(exact, dtype) if dtype.is_floating_point else exact.astype(dtype.numpy)
        )
        yield Case({"x": x}, expected, run=harness.runner(launch, x), **bound)


def _reduced(op: str, x: Array, least: bool = False) -> tuple[Array, dict[str, Any]]:
    """The exact result along the middle, and how far a kernel's may be from it."""
    floats = is_float(x.dtype)
    terms = wide(x) if floats else x
    bound: dict[str, Any] = {"ulp": 0}
    with np.errstate(all="ignore"):
        if op == "variance":
            terms = (terms - terms.mean(1, keepdims=True)) ** 2
        end = "min" if least else "max"
        name = {"extreme": end, "position": f"arg{end}", "variance": "sum"}.get(op, op)
        exact = getattr(np, name)(terms, axis=1, keepdims=True)
    if floats and name == "sum":
        bound = {"atol": sum_bound(terms, 1, keepdims=True)}
    elif floats and name == "prod":
        bound = {"rtol": FLOAT32_STEP / 2 * x.shape[1]}  # One rounding for each factor.
    return exact, bound


def scan(trial: Trial) -> Iterator[Case]:
    held = reduce_kernels.accumulator(trial.dtype).numpy
    for shape in ((130, 1, 1), (3, 31, 5), (2, 32, 4), (2, 64, 3), (1, 2048, 1)):
        x = _terms(trial, shape, 1)
        with np.errstate(invalid="ignore"):
            expected = np.cumsum(wide(x), 1).astype(held)
        atol = 8 * FLOAT32_STEP * np.cumsum(np.nan_to_num(abs(wide(x)), posinf=0), 1)
        yield Case(
            {"x": x}, expected, run=Harness(trial).runner(reduce_kernels.scan_middle, x), atol=atol
        )
    x = trial.values((2, 70, 3), special=False)
    x = (1 + wide(x) / 64).astype(x.dtype) if is_float(x.dtype) else x | 1
    expected = np.cumprod(wide(x) if is_float(x.dtype) else x.astype(np.int64), 1).astype(held)
    run = Harness(trial).runner(partial(reduce_kernels.scan_middle, op="prod"), x)
    yield Case({"x": x}, expected, run=run, rtol=FLOAT32_STEP / 2 * 70, label="products")


def segments(trial: Trial) -> Iterator[Case]:
    op = str(trial.kernel.axes["op"])
    # One level, two and three; with segments that are empty, within a chunk, and across many.
    layouts = ((2, 40, 3, True), (2, 700, 5, False), (1, 33000, 1, True))
    for outer, size, inner, includes_initial in layouts:
        bounds = np.array([1, 1, 2, 9, 9, size // 3, size - 6, size - 1, size - 1], np.int32)
        x, initial = (_terms(trial, (outer, n, inner), 1) for n in (size, len(bounds) - 1))
        if op == "prod":
            x = (1 + x / 4096) if is_float(x.dtype) else x | 1
        expected, atol = initial.copy(), np.zeros(initial.shape)
        for n in np.flatnonzero(np.diff(bounds)):
            parts = [initial[:, [n]]] * includes_initial + [x[:, bounds[n] : bounds[n + 1]]]
            terms = np.concatenate(parts, 1)
            exact, bound = _reduced("extreme" if op[0] == "a" else op, terms, least=op == "amin")
            expected[:, [n]] = exact.astype(x.dtype)
            atol[:, [n]] = bound.get("atol", bound.get("rtol", 0) * np.nan_to_num(abs(exact)))
        launch = partial(reduce_kernels.reduce_segments, op, includes_initial=includes_initial)
        run = Harness(trial).runner(launch, x, bounds, initial)
        yield Case({"x": x, "bounds": bounds}, expected, run=run, atol=atol, ulp=0)


def histogram(trial: Trial) -> Iterator[Case]:
    for size, bins, ends in ((1, 3, (0, 0)), (129, 7, (-1.3, 2.1)), (250, 100, (0, 0))):
        x = trial.values(size, special=ends != (0, 0))
        expected = torch.histc(to_torch(x), bins, *ends)
        run = Harness(trial).runner(partial(histc, bins=bins, min=ends[0], max=ends[1]), x)
        yield Case({"x": x, "bins": bins, "range": ends}, as_array(expected), run=run, ulp=0)


def normalize(trial: Trial) -> Iterator[Case]:
    op, harness = str(trial.kernel.axes["op"]), Harness(trial)
    sizes = (4, 60, 260, 8196) if trial.storage == "texture" else (1, 63, 256, 1025, 8193)
    for size in sizes:
        x = _terms(trial, (130 if size < 8 else 7, size), 1)
        x[-1], x[-2] = -200, -np.inf
        arrays: tuple[Array, ...] = (x,)
        if "norm" in op:
            arrays += tuple(trial.values(size, special=False) for _ in range(1 + ("layer" in op)))
            arguments, options = ((size,),), {"eps": 1e-5}
        else:
            arguments, options = (-1,), {}  # type: ignore[assignment]

        def call(function: Any, x: Any, *rest: Any, given: Any = (arguments, options)) -> Any:
            return function(x, *given[0], *rest, **given[1])

        exact = call(getattr(torch.nn.functional, op), *(to_torch(wide(a)) for a in arrays))
        run = harness.runner(partial(call, getattr(normalization, op)), *arrays)
        yield Case({"x": x}, round_once(exact.numpy(), trial.dtype), run=run, **_bound(op, arrays))

    if op == "layer_norm":
        arrays = tuple(trial.values(shape, special=False) for shape in ((2, 6, 2, 3), 6, 6))
        x64, weight, bias = (to_torch(wide(each)) for each in arrays)
        expected = round_once(torch.group_norm(x64, 3, weight, bias).numpy(), trial.dtype)
        run = harness.runner(lambda x, w, b: normalization.group_norm(x, 3, w, b), *arrays)
        yield Case({"x": arrays[0]}, expected, run=run, atol=64 * FLOAT32_STEP, label="group_norm")


def _bound(op: str, arrays: tuple[Array, ...]) -> dict[str, Any]:
    if op == "softmax":
        # x - max is rounded to float32, and exp turns that absolute error into a relative one.
        return {"rtol": 16 * FLOAT32_STEP}
    if op == "rms_norm":
        return {"rtol": 4 * FLOAT32_STEP}
    scale = sum(abs(wide(each)) for each in arrays[1:]) if op == "layer_norm" else 1
    return {"rtol": 4 * FLOAT32_STEP, "atol": 8 * FLOAT32_STEP * scale}
