"""Statistical tests. A true sample fails each with a probability of about one in a million."""

import math

import numpy as np
import torch

_LEVEL = 1e-6


def assert_follows(samples, cdf):
    """Kolmogorov and Smirnov's test, for a continuous distribution."""
    ordered = torch.as_tensor(samples).double().flatten().sort().values
    count = len(ordered)
    distance = (cdf(ordered) - (torch.arange(count) + 0.5) / count).abs().max()
    assert distance < math.sqrt(math.log(2 / _LEVEL) / (2 * count))


def assert_counts(samples, weights):
    """Pearson's test, for indices into `weights`. One of weight 0 must never come."""
    samples, weights = np.ravel(samples), np.asarray(weights, np.float64)
    assert np.isin(samples, np.flatnonzero(weights)).all()
    counts = np.bincount(samples.astype(np.int64), minlength=len(weights))[weights > 0]
    expected = weights[weights > 0] * len(samples) / weights.sum()
    halves = torch.tensor([len(counts) - 1, ((counts - expected) ** 2 / expected).sum()]) / 2
    assert len(counts) == 1 or torch.special.gammaincc(*halves) > _LEVEL


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(np.ravel(a), np.ravel(b))[0, 1]) < 5 / math.sqrt(np.size(a))
