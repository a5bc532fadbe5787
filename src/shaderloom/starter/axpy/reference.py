"""The right answers. Parameters have the names that the shader gives them."""

import numpy as np


def axpy(alpha: float, x: np.ndarray, y: np.ndarray) -> np.ndarray:
    out: np.ndarray = alpha * x + y
    return out
