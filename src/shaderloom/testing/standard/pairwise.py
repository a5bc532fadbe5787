"""Cases of the pairwise family, through integer matmul and the distances."""

import math
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from shaderloom.core.dtypes import int8, int16, uint8
from shaderloom.ops.families.distances import COMPUTE_MODES, cdist, pdist
from shaderloom.ops.families.matmul import matmul
from shaderloom.testing.standard.contract import FLOAT32_STEP, to_torch, wide
from shaderloom.testing.standard.harness import Harness
from shaderloom.testing.trial import Case, Trial

_NORMS = {"unequal": 0, "absolute": 1, "square": 2, "greatest": math.inf, "power": 1.5}
# Rows, columns and K: around a tile, and then with K in slices.
_SIZES = ((1, 1, 1), (31, 33, 17), (65, 32, 16), (3, 2, 4100))


def pairwise(trial: Trial) -> Iterator[Case]:
    op = str(trial.kernel.axes["op"])
    return _products(trial) if op == "product" else _distances(trial, _NORMS[op])


def _products(trial: Trial) -> Iterator[Case]:
    calls = [(trial.dtype, sizes) for sizes in _SIZES]
    calls += [(dtype, _SIZES[1]) for dtype in (int16, int8, uint8) if trial.dtype == "int32"]
    for dtype, (rows, columns, size_k) in calls:
        a, b = trial.values((2, rows, size_k), dtype), trial.values((size_k, columns), dtype)
        run = Harness(trial).runner(matmul, a, b)
        yield Case({"a": a, "b": b}, a @ b, run=run, label=f"{a.shape} by {b.shape} of {dtype}")


def _distances(trial: Trial, p: float) -> Iterator[Case]:
    harness, rtol = Harness(trial), 8 * FLOAT32_STEP
    for rows, columns, size_k in _SIZES:
        a, b = (trial.values((2, n, size_k), special=False) for n in (rows, columns))
        a[..., ::3], b[..., ::3] = a[..., ::3].round(), b[..., ::3].round()
        a[0, 0, 0], a[0, -1, -1], b[0, -1, -1] = np.nan, np.inf, np.inf
        exact = torch.cdist(to_torch(wide(a)), to_torch(wide(b)), p, COMPUTE_MODES[2])
        run = harness.runner(partial(cdist, p=p, compute_mode=COMPUTE_MODES[2]), a, b)
        yield Case({"a": a, "b": b}, exact.float().numpy(), run=run, rtol=rtol, label="cdist")
        if rows > 1:
            exact = torch.pdist(to_torch(wide(a[0])), p)
            run = harness.runner(partial(pdist, p=p), a[0])
            yield Case({"a": a[0]}, exact.float().numpy(), run=run, rtol=rtol, label="pdist")
