"""Look a kernel up and dispatch it. Run `shaderloom build .` first."""

import math
from pathlib import Path

import numpy as np

import shaderloom as sl

ELEMENTS_PER_GROUP = 64 * 4

registry = sl.Registry.load(Path(__file__).parent / "build")

with sl.Device() as device:
    x = device.tensor(np.arange(6, dtype=np.float16), storage="texture")
    y = device.tensor(np.ones(6, dtype=np.float16), storage="texture")
    out = device.empty(x.shape, x.dtype, storage="texture")

    kernel = registry.lookup(
        "axpy", dtype=x.physical_dtype, logical_dtype=x.dtype, storage=x.storage
    )
    groups = math.ceil(x.size / ELEMENTS_PER_GROUP)
    device.dispatch(kernel, groups=(groups, 1, 1), x=x, y=y, out=out, alpha=2.0, n=x.size)

    print(f"{kernel.name} on {device.name}")
    print(f"2 * {x.numpy()} + {y.numpy()} = {out.numpy()}")
