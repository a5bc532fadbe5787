"""Cases of the grouped GEMM, judged against float64."""

from collections.abc import Iterator

import numpy as np

from shaderloom.testing.standard.contract import product_bound, wide
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import round_once


def grouped_gemm(trial: Trial) -> Iterator[Case]:
    # Groups that are empty, within a tile and across tiles; and rows that are in none.
    ragged = (12, 136) if trial.kernel.axes["path"] == "cooperative" else (5, 131)
    for ends, rows, columns, size_k in (([0, 67, 67, 69], 71, 132, 24), ([1, 12], 12, *ragged)):
        x = trial.values((rows, size_k), special=False)
        weight = trial.values((len(ends), columns, size_k), special=False)
        exact, atol = np.zeros((2, rows, columns))
        for start, end, own in zip([0, *ends], ends, weight, strict=False):
            exact[start:end] = wide(x[start:end]) @ wide(own.T)
            atol[start:end] = product_bound(x[start:end], own.T)
        inputs = {"x": x, "weight": weight, "offsets": np.array(ends, np.int32)}
        yield Case(inputs, round_once(exact, trial.dtype), atol=atol)
