"""Call the kernel as an operator. `sl.load` builds the project if it has changed."""

from pathlib import Path

import numpy as np

import shaderloom as sl

kernels = sl.load(Path(__file__).parent)

with sl.Device() as device:
    x = device.tensor(np.arange(6, dtype=np.float16), storage="texture")
    y = device.tensor(np.ones(6, dtype=np.float16), storage="texture")
    with device.watch_kernels() as ran:
        out = kernels.axpy(x, y, alpha=2.0)

    print(f"{ran[0].name} on {device.name}")
    print(f"2 * {x.numpy()} + {y.numpy()} = {out.numpy()}")
