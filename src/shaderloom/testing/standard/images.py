"""Cases of the depthwise and pool families, judged against float64."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from torch.nn import functional

from shaderloom.ops.families import convolution, pooling
from shaderloom.testing.standard.contract import FLOAT32_STEP, to_torch, wide
from shaderloom.testing.standard.harness import Harness
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import round_once


def depthwise(trial: Trial) -> Iterator[Case]:
    options: dict[str, Any] = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 2), "groups": 3}
    images = ((1, 4), (8, 7), (37, 12)) if trial.storage == "texture" else ((1, 1), (5, 7), (37, 9))
    for image in images:
        shapes = ((2, 3, *image), (6, 1, 3, 3), 6)
        arrays = [trial.values(shape, special=False) for shape in shapes]
        arrays[0][1, 1, -1, -1] = np.nan
        x, weight, bias = (to_torch(wide(each)) for each in arrays)
        exact = functional.conv2d(x, weight, bias, **options)
        sizes = functional.conv2d(x.abs(), weight.abs(), bias.abs(), **options)
        yield Case(
            {"x": arrays[0]},
            round_once(exact.relu().numpy(), trial.dtype),
            run=Harness(trial).runner(
                partial(convolution.conv2d, activation="relu", **options), *arrays
            ),
            atol=8 * FLOAT32_STEP * sizes.nan_to_num().numpy(),
        )


def pool(trial: Trial) -> Iterator[Case]:
    window = {"kernel_size": (3, 2), "stride": 2, "padding": 1, "ceil_mode": True}
    calls: list[tuple[str, dict[str, Any]]] = [("max_pool2d", {**window, "dilation": (1, 2)})]
    if trial.kernel.axes["op"] == "mean":
        calls = [("avg_pool2d", window), ("adaptive_avg_pool2d", {"output_size": (3, 5)})]
    for name, options in calls:
        for image in ((2, 3), (7, 8), (33, 30)):
            x = trial.values((2, 3, *image), special=name == "max_pool2d")
            exact, sizes = (
                getattr(functional, name)(to_torch(each), **options).numpy()
                for each in (wide(x), abs(wide(x)))
            )
            yield Case(
                {"x": x},
                round_once(exact, trial.dtype),
                run=Harness(trial).runner(partial(getattr(pooling, name), **options), x),
                label=name,
                **({"ulp": 0} if name == "max_pool2d" else {"atol": 8 * FLOAT32_STEP * sizes}),
            )
