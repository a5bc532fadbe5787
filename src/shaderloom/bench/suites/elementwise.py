"""Every unary and binary operator that `operators` leaves out, in buffers."""

from collections.abc import Iterator
from functools import partial

from shaderloom.bench.case import Case, Input
from shaderloom.bench.suites._matrices import FLOATS, Matrices, op

_UNARY = (
    *("abs", "neg", "sign", "exp2", "expm1", "cos", "tan", "atan"),
    *("floor", "ceil", "round", "trunc"),
    *("leaky_relu", "elu", "softplus", "hardtanh", "hardsigmoid", "hardswish", "hardshrink"),
)
_OF_POSITIVES = ("reciprocal", "rsqrt", "log2", "log10", "log1p")
_UNARY_TESTS = ("isnan", "isinf", "logical_not")
_BINARY = ("sub", "mul", "atan2", "minimum", "maximum")
_DIVISIONS = ("floor_divide", "remainder", "fmod")
_BINARY_TESTS = ("eq", "ne", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor")


def cases(small: bool) -> Iterator[Case]:
    for dtype in FLOATS:
        yield from _floats(Matrices(dtype, small))
    integers = Matrices("int32", small)
    add = partial(integers.cases, storages=("buffer",))
    x, y = (Input(integers.shape, "int32", "whole", seed) for seed in (0, 1))
    yield from add("bitwise_not", op("bitwise_not"), x)
    for name in ("bitwise_and", "bitwise_or", "bitwise_xor"):
        yield from add(name, op(name), x, y)


def _floats(m: Matrices) -> Iterator[Case]:
    add = partial(m.cases, storages=("buffer",))
    for names, inputs, output in (
        (_UNARY, [m.x], m.x),
        (_OF_POSITIVES, [m.positive], m.x),
        (_UNARY_TESTS, [m.x], m.mask),
        (_BINARY, [m.x, m.y], m.x),
        (_DIVISIONS, [m.x, m.positive], m.x),
        (_BINARY_TESTS, [m.x, m.y], m.mask),
    ):
        for name in names:
            yield from add(name, op(name), *inputs, output=output)
    yield from add("clamp", op("clamp", -0.5, 0.5), m.x)
    yield from add("pow_tensor", op("pow"), m.positive, m.x)
    yield from add("masked_fill", op("masked_fill", 0.5), m.x, m.mask)
