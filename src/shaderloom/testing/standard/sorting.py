"""Cases of the families that sort and search. Their results are exact."""

from collections.abc import Iterator

import numpy as np
import torch

from shaderloom.testing.compare import Array
from shaderloom.testing.standard.contract import to_torch
from shaderloom.testing.trial import Case, Trial


def _keys(x: Array) -> list[Array]:
    """Signed words that order as the elements do, the most significant first."""
    if x.dtype == np.int64:
        return [x >> 32, (x & 0xFFFFFFFF) - 2**31]
    if x.dtype == np.int32:
        return [x]
    size = x.view(np.int32) & 0x7FFFFFFF
    return [np.where(np.isnan(x), 2**31 - 1, np.where(np.signbit(x), -size, size))]


def _runs(records: Array, length: int, k: int) -> Array:
    """Sort each `length` records of each row as unsigned words, and keep the first k."""
    runs = np.split(records.astype(np.uint32), range(length, records.shape[1], length), 1)
    orders = [np.lexsort(np.moveaxis(run, -1, 0)[::-1])[:, :k, None] for run in runs]
    kept = [np.take_along_axis(run, order, 1) for run, order in zip(runs, orders, strict=True)]
    return np.concatenate(kept, 1).view(np.int32)


def sort_tiles(trial: Trial) -> Iterator[Case]:
    shapes = ((70, 1, 1), (37, 9, 9), (3, 255, 4), (2, 1024, 1024), (2, 2100, 2100), (2, 2049, 60))
    for number, (rows, size, k) in enumerate(shapes):
        x, descending = trial.values((rows, size)), number % 2 == 1
        words = [(-1 - key if descending else key).astype(np.int64) + 2**31 for key in _keys(x)]
        records = np.stack([*words, np.broadcast_to(np.arange(size), x.shape)], -1)
        expected = _runs(records, 1024, k)
        if size <= 1024:
            order = to_torch(x).argsort(dim=1, descending=descending, stable=True)
            assert (expected[..., -1] == order[:, :k].numpy()).all()
        yield Case({"x": x, "k": k, "descending": descending}, expected)


def sort_merge(trial: Trial) -> Iterator[Case]:
    words, ways = int(trial.kernel.axes["words"]), trial.kernel.parameters["ways"]
    for size, run, k in ((2, 1, 2), (64, 16, 64), (150, 16, 150), (131, 7, 7), (300, 32, 50)):
        # Few distinct keys, on either side of the sign bit.
        records = trial.rng.integers(-2, 2, (3, size, words))
        records[..., -1] = np.arange(size)
        x = _runs(records, run, run)
        yield Case({"x": x, "run": run, "k": k}, _runs(x, ways * run, k))


def search(trial: Trial) -> Iterator[Case]:
    for number, count in enumerate(trial.sizes(128)):
        sequence, right = np.sort(trial.values((3, 1 + 20 * number))), number % 2 == 1
        values = trial.values((3, count))
        values[:, 0] = sequence[:, number]
        found = torch.searchsorted(*map(to_torch, (sequence, values)), right=right, out_int32=True)
        yield Case({"sequence": sequence, "values": values, "right": right}, found.numpy())
