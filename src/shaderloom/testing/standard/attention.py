"""Cases of the attention families, judged against float64."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import pytest
from torch.nn import functional

from shaderloom.ops.families.attention import needs_textures, scaled_dot_product_attention
from shaderloom.ops.planning.plan import Plan
from shaderloom.registry import Registry
from shaderloom.testing.compare import Array
from shaderloom.testing.standard.contract import ROUNDING, attention_bound, to_torch, wide
from shaderloom.testing.standard.harness import Harness, size_class
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import round_once


def _case(
    trial: Trial, queries: int, keys: int, sizes: tuple[int, int], mask: str, **options: Any
) -> Case:
    """Four heads share two of keys. The first query is fully masked, and the last is NaN."""
    shapes = ((2, 4, queries, sizes[0]), (2, 2, keys, sizes[0]), (2, 2, keys, sizes[1]))
    arrays = [trial.rng.standard_normal(shape).astype(trial.dtype.numpy) for shape in shapes]
    arrays[0][-1, -1, -1, 0] = np.nan
    if mask == "causal":
        options["is_causal"] = True
    elif mask:
        allowed = trial.rng.random((2, 1, queries, keys)) < 0.7
        allowed[0, 0, 0], allowed[1, 0, :, : keys // 2], allowed[1, 0, :, -1] = False, False, True
        added = np.where(allowed, trial.rng.standard_normal(allowed.shape), -np.inf)
        arrays.append(allowed if mask == "bool" else added.astype(trial.dtype.numpy))

    def exactly(value: Array) -> Array:
        given = [each if each.dtype == bool else wide(each) for each in arrays]
        given[2] = value
        attend: Any = functional.scaled_dot_product_attention
        return np.asarray(attend(*map(to_torch, given), enable_gqa=True, **options).numpy())

    call = partial(scaled_dot_product_attention, enable_gqa=True, **options)
    expected = exactly(wide(arrays[2]))
    expected[-1, -1, -1] = np.nan
    return Case(
        {},
        round_once(expected, trial.dtype),
        run=Harness(trial).runner(call, *arrays),
        rtol=2 * ROUNDING.get(trial.dtype, 0.0),
        atol=attention_bound(exactly(abs(wide(arrays[2]))), trial.dtype),
        label=f"{queries} queries, {keys} keys, heads of {sizes}, {mask or 'no'} mask",
    )


def attention(trial: Trial) -> Iterator[Case]:
    cooperative = trial.kernel.axes["path"] == "cooperative"
    decoding = size_class(trial) == "DECODING"
    whole = (32, 48) if cooperative else (8, 12)
    ragged = whole if cooperative or trial.storage == "texture" else (5, 7)
    for mask, sizes in (("causal", whole), ("bool", ragged), ("added", whole)):
        for queries, keys in ((5, 1), (63, 127), (65, 129)):
            keys += -keys % 4 if mask == "added" else 0
            yield _case(trial, queries % 4 if decoding else queries, keys, sizes, mask, scale=0.4)


def merge(trial: Trial) -> Iterator[Case]:
    plan = Plan(trial.device.capabilities, Registry.standard())
    if trial.storage == "buffer" and needs_textures(plan):
        pytest.skip("attention takes textures on a device with so few storage buffers")
    for keys in (257, 1000):
        yield _case(trial, 2, keys, (8, 12), "bool")
