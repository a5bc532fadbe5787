"""Cases of the attention families, judged against float64."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pytest
from torch.nn import functional

from shaderloom.graph.fusion.masks import attention_by_position
from shaderloom.ops.families.attention import needs_textures, scaled_dot_product_attention
from shaderloom.ops.planning.plan import Plan
from shaderloom.registry import Registry
from shaderloom.testing.compare import Array
from shaderloom.testing.standard.contract import ROUNDING, attention_bound, to_torch, wide
from shaderloom.testing.standard.harness import Harness, size_class
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import round_once


def _case(
    trial: Trial,
    queries: int,
    keys: int,
    sizes: tuple[int, int],
    mask: str,
    softcap: float = 0.0,
    **options: Any,
) -> Case:
    """Four heads share two of keys. The first query is fully masked, and the last is NaN."""
    shapes = ((2, 4, queries, sizes[0]), (2, 2, keys, sizes[0]), (2, 2, keys, sizes[1]))
    arrays = [trial.rng.standard_normal(shape).astype(trial.dtype.numpy) for shape in shapes]
    arrays[0][-1, -1, -1, 0] = np.nan
    if mask == "causal":
        options["is_causal"] = True
    elif mask == "position":
        positions = np.sort(trial.rng.integers(-3, keys + 9, (2, 1, queries, 1), np.int32), 2)
        positions[0, 0, 0], positions[1, 0, -1] = -1, keys - 1
        window = max(2 * keys // 3, 1)
        ages = positions - np.arange(keys)
        arrays.append((ages >= 0) & (ages < window))
    elif mask:
        allowed = trial.rng.random((2, 1, queries, keys)) < 0.7
        allowed[0, 0, 0], allowed[1, 0, :, : keys // 2], allowed[1, 0, :, -1] = False, False, True
        added = np.where(allowed, trial.rng.standard_normal(allowed.shape), -np.inf)
        arrays.append(allowed if mask == "bool" else added.astype(trial.dtype.numpy))

    def exactly(value: Array) -> Array:
        given = [each if each.dtype == bool else wide(each) for each in arrays]
        given[2] = value
        if softcap:
            # The cap becomes an added mask: what it changes in each score.
            scores = options["scale"] * given[0] @ given[1].repeat(2, 1).swapaxes(2, 3)
            given[3] = np.where(given[3], softcap * np.tanh(scores / softcap) - scores, -np.inf)
        attend: Any = functional.scaled_dot_product_attention
        return np.asarray(attend(*map(to_torch, given), enable_gqa=True, **options).numpy())

    call: Any = partial(scaled_dot_product_attention, enable_gqa=True, **options)
    expected = exactly(wide(arrays[2]))
    expected[-1, -1, -1] = np.nan
    atol = attention_bound(exactly(abs(wide(arrays[2]))), trial.dtype)
    if mask == "position":
        arrays[3] = positions
        constants = {"window": window, "softcap": softcap}
        call = partial(attention_by_position, constants=constants, **call.keywords)
    return Case(
        {},
        round_once(expected, trial.dtype),
        run=Harness(trial).runner(call, *arrays),
        rtol=2 * ROUNDING.get(trial.dtype, 0.0),
        atol=atol,
        label=f"{queries} queries, {keys} keys, heads of {sizes}, {mask or 'no'} mask"
        + (f", capped at {softcap}" if softcap else ""),
    )


def attention(trial: Trial) -> Iterator[Case]:
    path, decoding = trial.kernel.axes["path"], size_class(trial) == "DECODING"
    whole = {"portable": (8, 12), "cooperative": (32, 48)}.get(str(path), (8, 16))
    if path == "decoding" and trial.physical.itemsize == 2:
        whole = (8, 24)  # Some lanes stay idle.
    if path == "matrix2":
        size = trial.device.capabilities.matrix_shape(trial.physical)[2]
        whole = (2 * size, 3 * size)
    ragged = (5, 7) if path == "portable" and trial.storage == "buffer" else whole
    for mask, sizes in (("causal", whole), ("bool", ragged), ("added", whole)):
        for queries, keys in ((5, 1), (63, 127), (65, 129)):
            keys += -keys % 4 if mask == "added" else 0
            yield _case(trial, queries % 4 if decoding else queries, keys, sizes, mask, scale=0.4)
    if path == "matrix2":
        # Row maxes that jump from one tile to the next, and then ones that are very large.
        yield from (_case(trial, 65, 200, whole, "causal", scale=scale) for scale in (3.0, 100.0))
    if path != "portable" or trial.dtype == "float32":
        queries, keys = (3, 700) if decoding else (150, 200)
        yield _case(trial, queries, keys, whole, "position", scale=0.4)
        if trial.storage == "buffer" and trial.dtype != "bfloat16":
            yield _case(trial, queries, keys, whole, "position", softcap=0.75, scale=0.4)


def merge(trial: Trial) -> Iterator[Case]:
    plan = Plan(trial.device.capabilities, Registry.standard())
    if trial.storage == "buffer" and needs_textures(plan):
        pytest.skip("attention takes textures on a device with so few storage buffers")
    for keys in (257, 1000):
        yield _case(trial, 2, keys, (8, 12), "bool")
