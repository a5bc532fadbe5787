"""Cases of the families that make, convert and move elements. Moved elements are exact."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from shaderloom.core.dtypes import as_dtype, int32, int64
from shaderloom.core.specs import Shape
from shaderloom.ops.families import creation, indexing, maps, views
from shaderloom.ops.families.slices import index_copy
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.testing.compare import as_array
from shaderloom.testing.standard.contract import to_torch, torch_dtype
from shaderloom.testing.standard.elementwise import TILE
from shaderloom.testing.standard.harness import Harness
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import round_once, special_values


def generate(trial: Trial) -> Iterator[Case]:
    harness, dtype = Harness(trial), trial.dtype
    if trial.kernel.axes["op"] == "full":
        values = trial.values(64)
        for size, value in zip(trial.sizes(TILE), values, strict=False):
            scalar = float(value) if dtype.is_floating_point else int(value)
            fill = partial(
                creation.filled, shape=(size,), value=scalar, dtype=dtype, storage=trial.storage
            )
            yield Case({"value": scalar}, np.full(size, value), run=harness.runner(fill), ulp=0)
        return

    start, step = (-25.3, 0.1) if dtype.is_floating_point else (100, -3)
    for size in trial.sizes(TILE):

        def count(plan: Plan, size: int = size) -> Value:
            end = start + (size - 0.5) * step if dtype.is_floating_point else start + size * step
            return creation.arange(
                start, end, step, dtype=dtype, device=plan, storage=trial.storage
            )

        expected = round_once(start + step * np.arange(size), dtype)
        yield Case({"size": size}, expected, run=harness.runner(count), ulp=1, atol=1e-12)


def cast(trial: Trial) -> Iterator[Case]:
    source, harness = as_dtype(trial.kernel.axes["input_dtype"]), Harness(trial)

    def convert(x: Value) -> Value:
        out = x.device.empty(x.shape, trial.dtype, x.storage)
        maps.launch_map("cast", {}, {"x": x}, out)
        return out

    inputs = [trial.rng.choice(special_values(source), size) for size in trial.sizes(TILE)]
    with np.errstate(over="ignore"):
        whole = (trial.rng.uniform(-300, 300, 4096) ** 2 - 9e3).astype(np.int32)
        inputs.append(whole.astype(source.numpy))
    if source.is_floating_point:
        inputs.append(
            (trial.rng.standard_normal(4096) * 1e-4 ** trial.rng.uniform(-1, 2, 4096)).astype(
                source.numpy
            )
        )
    for x in inputs:
        if trial.physical.itemsize < trial.dtype.itemsize:
            x = np.where(abs(x.astype(np.float64)) < 2**31, x, np.zeros_like(x))
        expected = as_array(to_torch(x).to(torch_dtype(trial.dtype)))
        yield Case({"x": x}, expected, run=harness.runner(convert, x, physical=source), ulp=0)


def copy(trial: Trial) -> Iterator[Case]:
    harness, storage = Harness(trial), trial.kernel.axes["input_storage"]
    permutations: list[tuple[Shape, Shape]] = [((size,), (0,)) for size in trial.sizes(TILE)]
    permutations += [
        ((3, 5, 8), (1, 0, 2)),
        ((3, 5, 7), (2, 0, 1)),
        ((2,) * 8, (7, 5, 3, 1, 6, 4, 2, 0)),
    ]
    for shape, order in permutations:
        x = trial.values(shape)

        def permute(x: Value, order: tuple[int, ...] = order) -> Value:
            return maps.copy(views.permute(x, order), trial.storage)

        run = harness.runner(permute, x, storage=storage)
        yield Case({"x": x, "order": order}, x.transpose(order), run=run, ulp=0)

    for width in (8, 7) if trial.storage == "buffer" else (8,):

        def twice(x: Value, width: int = width) -> Value:
            out = x.device.empty((3, 2 * width), x.dtype, trial.storage)
            for half in views.split(out, width, 1)[::-1]:
                maps.copy_into(half, x)
            return out

        x = trial.values((3, width))
        yield Case({"x": x}, np.tile(x, 2), run=harness.runner(twice, x, storage=storage), ulp=0)


def transpose(trial: Trial) -> Iterator[Case]:
    for shape in ((4, 4), (60, 28), (64, 32), (68, 36), (3, 132, 68)):
        x = trial.values(shape)
        run = Harness(trial).runner(lambda x: maps.copy(views.transpose(x, -1, -2)), x)
        yield Case({"x": x}, x.swapaxes(-1, -2), run=run, ulp=0)


def gather(trial: Trial) -> Iterator[Case]:
    harness = Harness(trial)
    for width, kind in ((8, int64), (7, int32), (TILE + 4, int32), (1, int64)):
        x, index = trial.values((11, width)), trial.rng.integers(-11, 11, (3, 5)).astype(kind.numpy)
        run = harness.runner(lambda x, index: indexing.index(x, [index]), x, index)
        yield Case({"x": x, "index": index}, x[index], run=run, ulp=0)
    x, index = trial.values((4, 9, 6)), trial.rng.integers(0, 9, (3, 13, 5))
    expected = as_array(torch.gather(to_torch(x), 1, to_torch(index)))
    run = harness.runner(lambda x, index: indexing.gather(x, 1, index), x, index)
    yield Case({"x": x, "index": index}, expected, run=run, ulp=0)


def scatter(trial: Trial) -> Iterator[Case]:
    ragged = [((5, 9), 1), ((9, 7), 0)] if trial.storage == "buffer" else []
    for shape, dim in (((3, 9, 8), 1), ((9, TILE + 4), 0), *ragged):
        x, index = trial.values(shape), trial.rng.permutation(9)[:4]
        source = trial.values((*shape[:dim], 4, *shape[dim + 1 :]))
        expected = as_array(to_torch(x).index_copy(dim, to_torch(index), to_torch(source)))

        def write(x: Value, index: Value, source: Value, dim: int = dim) -> Value:
            return index_copy(x, dim, index, source)

        run = Harness(trial).runner(write, x, index, source)
        yield Case({"x": x, "index": index}, expected, run=run, ulp=0)
