"""Cases of the chain family, whose answers are those of its rows run one at a time."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from shaderloom.core.dtypes import DType, bfloat16, bool_, float16, float32
from shaderloom.graph.fusion.chain_kernel import max_tensors, run_term
from shaderloom.graph.fusion.terms import ADD, CAST, MUL, Term
from shaderloom.ops.families import elementwise, rows
from shaderloom.ops.families.maps import convert
from shaderloom.ops.planning.plan import Plan, Value
from shaderloom.registry import Registry
from shaderloom.testing.compare import Array
from shaderloom.testing.standard.elementwise import TILE, sweep
from shaderloom.testing.standard.harness import Harness
from shaderloom.testing.trial import Case, Trial


def _gated(dtype: DType, *tensors: Value) -> Term:
    terms = [Term(CAST, (each,), dtype) for each in tensors]
    a, b, c, d = (*terms, terms[0])[:4]
    product = Term(MUL, (Term("unary_hardtanh", (a, -2.0, 0.5), dtype), b), dtype)
    total = Term(ADD, (product, c, 1.0), dtype)
    return Term("where", (Term("binary_lt", (d, product), bool_), total, -0.0), dtype)


def _cubed(dtype: DType, x: Value) -> Term:
    cube = Term("unary_cube", (x,), dtype)
    return Term(ADD, (cube, cube, -1.0), dtype)


def _separately(each: Any) -> Any:
    if not isinstance(each, Term):
        return each
    operands = [_separately(operand) for operand in each.operands]
    if each.row == CAST:
        return convert(operands[0], each.dtype)
    if each.row == "where":
        return elementwise.where(*operands)
    family, _, op = each.row.partition("_")
    count = 1 if family == "unary" else 2
    names = rows.rows_of(operands[0].device.registry, family)[op].parameters["scalars"]
    scalars = dict(zip(names, operands[count:], strict=True))
    return getattr(rows, family)(op, *operands[:count], **scalars)


def _case(trial: Trial, label: str, build: Any, *arrays: Array) -> Case:
    plan = Plan(trial.device.capabilities, Registry.standard())
    harness = Harness(trial)
    arrays = arrays[: min(int(trial.kernel.axes["bound_inputs"]), max_tensors(plan))]
    expected = harness.runner(lambda *values: _separately(build(*values)), *arrays)().numpy()
    run = harness.runner(lambda *values: run_term(values[0].device, build(*values)), *arrays)
    inputs = {f"x{number}": each for number, each in enumerate(arrays)}
    return Case(inputs, expected, run=run, label=label, ulp=0)


def chain(trial: Trial) -> Iterator[Case]:
    dtype = trial.dtype
    gated = partial(_gated, dtype)
    for size in trial.sizes(TILE):
        yield _case(trial, f"{size} elements", gated, *[trial.values(size) for _ in range(4)])
    for shapes in ([(3, 1, 7), (5, 1), (), (3, 5, 7)], [(2, 3, 8), (8,), (3, 1), (2, 1, 8)]):
        yield _case(trial, f"broadcast {shapes}", gated, *map(trial.values, shapes))
    yield _case(trial, "x - x", partial(_cubed, dtype), sweep(trial))
    if trial.storage == "buffer":
        dtypes = (float16, bfloat16, bool_, float32)
        arrays = [trial.values(TILE + 3, each) for each in dtypes]
        for result in dtypes[:2]:
            yield _case(trial, f"mixed to {result}", partial(_gated, result), *arrays)
        halves = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
        yield _case(trial, "every float16", lambda x: Term("unary_neg", (x,), float16), halves)
