"""Cases of the bitcast family, with each dtype held as the device on trial holds it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from shaderloom.core.dtypes import DType, bfloat16, bool_, float16, float32, int16, uint8
from shaderloom.ops.families.bitcast import view
from shaderloom.ops.planning.plan import Value
from shaderloom.testing.standard.harness import Harness
from shaderloom.testing.trial import Case, Trial


def _there_and_back(dtype: DType, x: Value) -> Value:
    result: Value = view(view(x, dtype), x.dtype)
    return result


def bitcast(trial: Trial) -> Iterator[Case]:
    harness = Harness(trial)
    for x in (np.arange(1 << 16).astype(np.int16), trial.values(129, int16)):
        for dtype in (float16, bfloat16, uint8, *[float32] * (x.size % 2 == 0)):
            run = harness.runner(partial(view, dtype=dtype), x)
            yield Case({"x": x}, x.view(dtype.numpy), run=run, ulp=0, label=f"as {dtype}")
            # Only integers show whether a NaN has kept its payload.
            run = harness.runner(partial(_there_and_back, dtype), x)
            yield Case({"x": x}, x, run=run, label=f"by way of {dtype}")
    x = np.arange(255, dtype=np.uint8)
    yield Case({"x": x}, x != 0, run=harness.runner(partial(view, dtype=bool_), x), label="as bool")
