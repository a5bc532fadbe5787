"""The operators that models spend their time in, in both storages."""

import math
from collections.abc import Iterator
from typing import Any

from shaderloom.bench.case import Case, Input
from shaderloom.bench.suites._matrices import FLOATS, Matrices, op

_EPSILON = 1e-5


def cases(small: bool) -> Iterator[Case]:
    for dtype in FLOATS:
        matrices = Matrices(dtype, small)
        yield from _elementwise(matrices)
        yield from _normalizations(matrices)
        yield from _sums(matrices)
        yield from matrices.cases("transpose", _transposed, matrices.x)


def _elementwise(m: Matrices) -> Iterator[Case]:
    yield from m.cases("add", op("add"), m.x, m.y)
    yield from m.cases("mul_scalar", op("mul", 1.5), m.x)
    yield from m.cases("div", op("div"), m.x, m.positive)
    for name in ("relu", "exp", "sin", "tanh", "erf", "sigmoid", "silu", "gelu"):
        yield from m.cases(name, op(name), m.x)
    yield from m.cases("gelu_tanh", op("gelu", approximate="tanh"), m.x)
    for name in ("log", "sqrt"):
        yield from m.cases(name, op(name), m.positive)
    yield from m.cases("pow", op("pow", 2.5), m.positive)
    yield from m.cases("lt", op("lt"), m.x, m.y, output=m.mask)
    yield from m.cases("where", op("where"), m.mask, m.x, m.y)


def _normalizations(m: Matrices) -> Iterator[Case]:
    row = m.shape[1:]
    weight, bias = Input(row, m.dtype, seed=4), Input(row, m.dtype, seed=5)

    def layer_norm(ops: Any, x: Any, weight: Any, bias: Any) -> Any:
        return ops.layer_norm(x, row, weight, bias, _EPSILON)

    def rms_norm(ops: Any, x: Any, weight: Any) -> Any:
        return ops.rms_norm(x, row, weight, _EPSILON)

    # Softmax's results are tiny: the allowance is two of float16's subnormal steps, or nothing.
    target, absolute = (2.0, 2**-23) if m.dtype == "float16" else (None, 0.0)
    yield from m.cases("softmax", op("softmax", -1), m.x, target=target, absolute=absolute)
    yield from m.cases("layer_norm", layer_norm, m.x, weight, bias, target=1.2, absolute=1e-5)
    yield from m.cases("rms_norm", rms_norm, m.x, weight, target=1.0)


def _sums(m: Matrices) -> Iterator[Case]:
    rows, columns = m.shape
    for name, call, shape, terms in (
        ("sum_rows", op("sum", 1), (rows,), columns),
        ("sum_columns", op("sum", 0), (columns,), rows),
        ("sum_all", op("sum"), (), rows * columns),
    ):
        # The order of additions differs, and a sum may be near zero.
        absolute = 2e-5 * math.sqrt(terms)
        yield from m.cases(name, call, m.x, output=Input(shape, m.dtype), absolute=absolute)


def _transposed(ops: Any, x: Any) -> Any:
    return ops.transpose(x, 0, 1).contiguous()
