"""Cases of the unary, binary and where families. A row that torch has needs none of its own."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch

from shaderloom.core.dtypes import bool_
from shaderloom.ops.families import elementwise, rows
from shaderloom.testing.compare import Array, as_array
from shaderloom.testing.runner import Failure
from shaderloom.testing.standard.contract import elementwise_answers, elementwise_bound, to_torch
from shaderloom.testing.standard.harness import Harness
from shaderloom.testing.trial import Case, Trial
from shaderloom.testing.values import special_values

TILE = 512

_OTHER_NAMES: dict[str, Callable[..., Any]] = {
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
    "cube": lambda x: torch.pow(x, 3),
    "inverse_square": lambda x: torch.pow(x, -2),
    "div_trunc": partial(torch.div, rounding_mode="trunc"),
    "fold_index": lambda a, b, size: a * size + b % size,
}


def _reference(op: str) -> Callable[..., Any]:
    homes = (torch.nn.functional, torch, torch.special)
    found = (getattr(home, op, None) for home in homes)
    if function := _OTHER_NAMES.get(op) or next(filter(callable, found), None):
        return function
    raise Failure(
        f"torch has no function '{op}' to compare the row with. Give the row a NumPy function of "
        f'its operands and scalars, as in `test: {{reference: "reference.py:{op}"}}`.'
    )


def sweep(trial: Trial) -> Array:
    """Every value of a narrow dtype; of a wide one, bit patterns and values of many sizes."""
    dtype, rng = trial.dtype, trial.rng
    if dtype is bool_ or dtype == "int64":
        return trial.values(4 * TILE)
    if dtype.itemsize <= 2:
        return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype.numpy)
    patterns = rng.integers(0, 2**32, 1 << 14, np.uint32).view(dtype.numpy)
    scaled = rng.uniform(-1, 1, 1 << 15) * 2.0 ** rng.integers(-4, 9, 1 << 15)
    return np.concatenate([patterns, scaled.astype(dtype.numpy), trial.values(TILE)])


def _case(
    trial: Trial, op: str, ours: Any, theirs: Any, label: str, bound: Any = None, **arrays: Array
) -> Case:
    expected, *accept = elementwise_answers(theirs, *arrays.values())
    if op == "erf":
        # ATen's 16-bit erf is a rougher function than its float32 one, with no digits near 0.
        x = to_torch(arrays["x"])
        accept.append(as_array(torch.erf(x.float()).to(x.dtype)))
    if expected.dtype == np.int64 and trial.physical == "int32":
        # Such arithmetic wraps at 32 bits.
        expected = expected.astype(np.int32).astype(np.int64)
    run = Harness(trial).runner(ours, *arrays.values())
    bound = elementwise_bound(op, *arrays.values()) if bound is None else bound
    return Case(arrays, expected, run=run, accept=accept, label=label, **bound)


def unary(trial: Trial) -> Iterator[Case]:
    op = str(trial.kernel.axes["op"])
    defaults = trial.kernel.parameters["scalars"]
    others = {name: abs(value) * 3 for name, value in defaults.items()}
    plain = {} if trial.dtype != "uint8" else others
    inputs = [(trial.values(size), plain) for size in (*trial.sizes(TILE), TILE + 4)]
    for x, scalars in (*inputs, (sweep(trial), plain), *([(sweep(trial), others)] * bool(others))):
        ours, theirs = partial(rows.unary, op, **scalars), partial(_reference(op), **scalars)
        yield _case(trial, op, ours, theirs, f"{x.size} elements {scalars or ''}", x=x)


def _second_operand(trial: Trial, values: Array) -> Array:
    """Keep within what an integer row takes without a fault."""
    needs = trial.kernel.parameters["integer_functions"]
    if trial.dtype.is_floating_point or needs in (None, "power"):
        return values
    if needs == "indexing":
        return np.asarray(values % 14 - 7)
    # ATen traps on the least integer over -1.
    return np.where((values == 0) | (values.astype(np.int64) == -1), 3, values).astype(values.dtype)


def binary(trial: Trial) -> Iterator[Case]:
    op = str(trial.kernel.axes["op"])
    scalars = {"size": 7} if op == "fold_index" else {}
    ours, theirs = partial(rows.binary, op, **scalars), partial(_reference(op), **scalars)
    second = partial(_second_operand, trial)

    pairs = [(trial.values(size), trial.values(size)) for size in (*trial.sizes(TILE), TILE + 4)]
    many = sweep(trial)
    pairs.append((many, trial.rng.permutation(many)))
    pairs.append((trial.values(1 << 14), trial.values(1 << 14)))
    if trial.dtype.is_floating_point:
        a, b = np.meshgrid(special_values(trial.dtype), special_values(trial.dtype))
        pairs.append((a.reshape(-1), b.reshape(-1)))
    for a, b in pairs:
        yield _case(trial, op, ours, theirs, f"{a.size} elements", a=a, b=second(b))
    a, b = trial.values((3, 1, 7)), second(trial.values((5, 1)))
    yield _case(trial, op, ours, theirs, "broadcast", a=a, b=b)

    x = trial.values(TILE + 1)
    for scalar in (
        (2.5, -0.0, 0.1) if trial.dtype.is_floating_point else (trial.dtype is bool_ or 3,)
    ):
        if op in ("pow", "atan2", "hypot", "minimum", "maximum"):
            # These take tensors alone in torch, or have short cuts of their own for scalars.
            other = to_torch(np.array(scalar, trial.dtype.numpy))
            with_scalar = partial(lambda x, b: theirs(x, b.expand(x.shape).clone()), b=other)
        else:
            with_scalar = partial(lambda x, b: theirs(x, b), b=scalar)
        yield _case(trial, op, partial(ours, b=scalar), with_scalar, f"b = {scalar}", a=x)
    if op == "add" and trial.dtype is not bool_:
        a, b = trial.values(TILE, special=False), trial.values(TILE, special=False)
        bound = elementwise_bound(op, a, b, alpha=3)
        ours, theirs = partial(ours, alpha=3), partial(theirs, alpha=3)
        yield _case(trial, op, ours, theirs, "alpha = 3", bound, a=a, b=b)


def where(trial: Trial) -> Iterator[Case]:
    harness = Harness(trial)
    shapes = [((size,),) * 3 for size in trial.sizes(TILE)] + [((3, 1, 8), (5, 8), (3, 5, 1))]
    for first, second, third in shapes:
        arrays = trial.values(first, bool_), trial.values(second), trial.values(third)
        inputs = dict(zip(("condition", "a", "b"), arrays, strict=True))
        yield Case(inputs, np.where(*arrays), run=harness.runner(elementwise.where, *arrays), ulp=0)
    mask, x = trial.values(TILE + 3, bool_), trial.values(TILE + 3)
    expected = as_array(to_torch(x).masked_fill(to_torch(mask), 1))
    run = harness.runner(partial(elementwise.masked_fill, value=1), x, mask)
    yield Case({"x": x, "mask": mask}, expected, run=run, ulp=0)
