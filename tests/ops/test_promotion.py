"""ATen's rules for dtypes and Python scalars, asked of torch itself."""

import itertools
import math
import operator
from functools import partial

import pytest
import torch
import torch.nn.functional as F

import shaderloom as sl
from shaderloom.ops.planning.arguments import leaves
from shaderloom.ops.planning.draws import SeededPlan
from torch_peer import (
    DTYPES,
    assert_none,
    describe,
    disagreement,
    elementwise,
    exact,
    in_plan,
    name_of,
    torch_answer,
)

BINARY = [
    "add", "sub", "mul", "div", "floor_divide", "remainder", "fmod", "pow", "atan2", "minimum",
    "maximum", "eq", "ne", "lt", "le", "gt", "ge", "logical_and", "logical_or", "logical_xor",
    "bitwise_and", "bitwise_or", "bitwise_xor",
]  # fmt: skip
PYTHON = [
    "add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "and_", "or_", "xor", "eq", "ne",
    "lt", "le", "gt", "ge",
]  # fmt: skip
HALVES = [torch.float16, torch.bfloat16]
WHOLE = [0, 1, 2, 3, -1, -3, 127, 128, 255, 256, -129, -256, 2049, 40000, 70000, 16777217]
HUGE = [2**31, -(2**31) - 1, 2**40 + 1, 2**63 - 1, -(2**63), 2**63, 2**64, 10**400]
FLOATS = [0.0, -0.0, 1.0, 0.1, 0.5, -0.5, -1.0, -2.0, 2.0001, 2.5, -7.75, 300.0, 1e-8, 1e5, 1e39]
SCALARS = [True, False, *WHOLE, *HUGE, *FLOATS, math.inf, -math.inf, math.nan]


def pair(name, **named):
    theirs = getattr(torch, name, None) or getattr(F, name)
    return partial(getattr(sl.ops, name), **named), partial(theirs, **named)


def two_operand_calls():
    calls = {name: pair(name) for name in BINARY}
    calls |= {f"div_{mode}": pair("div", rounding_mode=mode) for mode in ("trunc", "floor")}
    calls |= {f"python_{name}": (getattr(operator, name),) * 2 for name in PYTHON}
    calls["clamp_min"] = pair("clamp")
    calls["clamp_max"] = [lambda x, limit, f=f: f(x, None, limit) for f in pair("clamp")]
    return calls


CALLS = two_operand_calls()
# torch has no such overload. Where it has, ours must agree.
MISSING_OVERLOAD = ("received an invalid combination", "must be Tensor, not")


def values(dtype, *, zero=True):
    """Twelve that find faults. Those of int64 stay small enough for any device to hold."""
    if dtype.is_floating_point:
        chosen = [0.0, -0.0, math.inf, -math.inf, math.nan, 1, -1, 0.1, -2.5, 1e-4, 2049, -60000]
    elif dtype is torch.bool:
        chosen = [1, 0, 0, 1, 1, 1, 0, 1, 0, 0, 1, 0]
    else:
        info = torch.iinfo(torch.int8 if dtype is torch.int64 else dtype)
        chosen = [0, 1, -1, 2, -3, 3, 7, -7, 100, 127, info.min + 1, info.max]
    tensor = torch.tensor(chosen, dtype=torch.float64 if dtype.is_floating_point else None)
    tensor = tensor.to(dtype)
    # torch raises on dividing by 0, and its process dies on dividing the least integer by -1.
    return tensor if zero else tensor.masked_fill(tensor == 0, 1).masked_fill(tensor == -1, 5)


def plan_problem(device, ours, theirs, args, kwargs=None):
    """Compare the refusal, or the dtype and shape, with no kernel run."""
    kwargs = kwargs or {}
    expected = torch_answer(theirs, args, kwargs)
    if isinstance(expected, TypeError) and any(each in str(expected) for each in MISSING_OVERLOAD):
        return None
    if "ZeroDivisionError" in str(expected):
        return None  # Found in the values, by the kernel.
    plan = SeededPlan(device.capabilities, device.registry)
    planned_args, planned_kwargs = in_plan(plan, "buffer", (args, kwargs))
    plan.seed()
    plan.true_counts = {0: int(args[0].count_nonzero())} if torch.is_tensor(args[0]) else {}
    try:
        actual = [(x.dtype.name, x.shape) for x in leaves(ours(*planned_args, **planned_kwargs))]
    except sl.Error as refusal:
        if isinstance(expected, Exception) or beyond_device(refusal):
            return None
        actual = refusal
    if not isinstance(expected, Exception):
        expected = [(name_of(x.dtype), tuple(x.shape)) for x in leaves(expected)]
    if actual == expected:
        return None
    return f"({describe(args, kwargs):.80}): {actual}, but torch: {expected!s:.90}"


def beyond_device(refusal):
    return "lacks shaderInt64" in str(refusal)


def ones(dtype, shape=(2,)):
    return torch.ones(shape, dtype=dtype)


def name_cases(names, usual):
    return [pytest.param(n, marks=() if n in usual else pytest.mark.exhaustive) for n in names]


# One operator for each rule.
USUAL = ["add", "div", "pow", "lt", "bitwise_or", "python_sub", "where", "cat"]


@pytest.mark.parametrize("name", name_cases([*CALLS, "where", "cat"], USUAL))
def test_every_pair_of_dtypes_promotes_as_in_torch(device, name):
    if name == "where":
        functions = [lambda a, b, f=f: f(a == a, a, b) for f in pair("where")]
    elif name == "cat":
        functions = [lambda a, b, f=f: f([a, b]) for f in pair("cat")]
    else:
        functions = CALLS[name]
    shapes = [((2,), (2,)), ((2,), ()), ((), (2,)), ((), ())]
    problems = [
        plan_problem(device, *functions, (ones(a, first), ones(b, second)))
        for a, b, (first, second) in itertools.product(DTYPES, DTYPES, shapes)
    ]
    assert_none(list(filter(None, problems)))


@pytest.mark.parametrize("name", name_cases(CALLS, USUAL))
def test_scalars_promote_and_are_refused_as_in_torch(device, name):
    problems = []
    for dtype, scalar in itertools.product(DTYPES, SCALARS):
        problems.append(plan_problem(device, *CALLS[name], (ones(dtype), scalar)))
        if not name.startswith("clamp"):
            problems.append(plan_problem(device, *CALLS[name], (scalar, ones(dtype))))
    assert_none(list(filter(None, problems)))


def with_mask(function):
    return lambda x, value: function(x, x != 1, value)


SCALAR_ARGUMENTS = {
    "add": [lambda x, s, f=f: f(x, x, alpha=s) for f in pair("add")],
    "sub": [lambda x, s, f=f: f(x, x, alpha=s) for f in pair("sub")],
    "clamp": [lambda x, s, f=f: f(x, s, 100) for f in pair("clamp")],
    "hardtanh": [lambda x, s, f=f: f(x, 0, s) for f in pair("hardtanh")],
    "where": [lambda x, s, f=f: f(x != 1, x, s) for f in pair("where")],
    "where_scalars": [lambda x, s, f=f: f(x != 1, s, 2) for f in pair("where")],
    "where_0_dim": [lambda x, s, f=f: f(x != 1, x[1], s) for f in pair("where")],
    "masked_fill": [with_mask(f) for f in pair("masked_fill")],
    "full_like": pair("full_like"),
    "full_like_one": [lambda x, s, f=f: f(x[:1], s) for f in pair("full_like")],
    "pad": [lambda x, s, f=f: f(x, (1, 1), value=s) for f in (sl.ops.pad, torch.constant_pad_nd)],
    **{name: pair(name) for name in ("leaky_relu", "elu", "softplus", "hardshrink")},
}


@pytest.mark.parametrize("name", name_cases(SCALAR_ARGUMENTS, ["add", "clamp", "full_like"]))
def test_scalar_arguments_promote_and_are_refused_as_in_torch(device, name):
    problems = [
        plan_problem(device, *SCALAR_ARGUMENTS[name], (ones(dtype), scalar))
        for dtype, scalar in itertools.product(DTYPES, SCALARS)
    ]
    assert_none(list(filter(None, problems)))


def one_operand_names():
    for name in dir(sl.ops):
        parameters = getattr(sl.ops, name).signature.parameters.values()
        required = [each.name for each in parameters if each.default is each.empty]
        in_torch = callable(getattr(torch, name, None)) or hasattr(F, name)
        if required in (["input"], ["input", "dim"]) and in_torch:
            yield name, required[1:]


@pytest.mark.parametrize(("name", "needs"), list(one_operand_names()), ids=lambda each: str(each))
def test_one_operand_takes_the_dtypes_that_torch_does(device, name, needs):
    asked = [{}]
    if "dtype" in getattr(sl.ops, name).signature.parameters:
        asked += [{"dtype": dtype} for dtype in DTYPES]
    # Ours takes 16 bits too, which force_fp16 needs.
    dtypes = [each for each in DTYPES if name != "pdist" or each not in HALVES]
    problems = [
        plan_problem(device, *pair(name), (ones(dtype, shape), *[0] * len(needs)), named)
        for dtype, shape, named in itertools.product(dtypes, [(2, 3), (), (0, 2), (2, 0)], asked)
    ]
    assert_none(list(filter(None, problems)))


def value_problem(name, functions, args, device, storage):
    judge = elementwise(name.removeprefix("python_"))
    if name in ("where", "masked_fill", "full_like", "pad"):
        judge = exact
    problem = disagreement(*functions, args, {}, device, storage, judge)
    if not problem or beyond_device(problem) or any(each in problem for each in MISSING_OVERLOAD):
        return None
    return f"{name}({describe(args, {}):.80}): {problem}"


def operand_pairs(name, dtype):
    """Each scalar on either side, and each dtype as a vector and as a 0-dim tensor."""
    x = values(dtype)
    divisor = values(dtype, zero=dtype.is_floating_point)
    for scalar in SCALARS:
        # Before 2.13, the reference, torch's clamp ignores a lone limit of NaN.
        if not (name.startswith("clamp") and scalar != scalar and torch.__version__ < "2.13"):
            yield x, scalar
        if not name.startswith("clamp"):
            yield scalar, divisor
    for other in DTYPES:
        y = values(other, zero=other.is_floating_point)
        yield x, y.roll(5)
        yield x, y[10]
        yield x, y[7]
        yield y[10], divisor


def dtype_cases(names, usual):
    """Both 16-bit floats and a third dtype for each name, in turn. Few are in every run."""
    others = itertools.cycle([each for each in DTYPES if each not in HALVES])
    for name in names:
        halves = HALVES[:1] if name.startswith("python_") else HALVES
        for dtype in (*halves, next(others)):
            marks = () if name in usual and dtype is torch.float16 else pytest.mark.exhaustive
            yield pytest.param(name, dtype, id=f"{name}-{name_of(dtype)}", marks=marks)


@pytest.mark.parametrize(
    ("name", "dtype"), list(dtype_cases(CALLS, ["add", "div_trunc", "python_mul"]))
)
def test_mixed_operands_give_torch_s_values(device, name, dtype):
    problems = [
        value_problem(name, CALLS[name], args, device, "buffer")
        for args in operand_pairs(name, dtype)
    ]
    assert_none(list(filter(None, problems)))


@pytest.mark.parametrize(("name", "dtype"), list(dtype_cases(SCALAR_ARGUMENTS, ["elu", "where"])))
def test_scalar_arguments_give_torch_s_values(device, name, dtype):
    problems = [
        value_problem(name, SCALAR_ARGUMENTS[name], (values(dtype), scalar), device, "buffer")
        for scalar in SCALARS
    ]
    assert_none(list(filter(None, problems)))
