"""What `shaderloom test` holds the kernel to."""

import numpy as np


def add_rms_norm(x, residual, weight, eps=1e-6):
    total = x + residual
    wide = total.astype(np.float64)
    mean_square = np.square(wide).sum(-1, keepdims=True) / max(wide.shape[-1], 1)
    return wide / np.sqrt(mean_square + eps) * weight.astype(np.float64), total
