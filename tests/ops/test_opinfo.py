"""PyTorch's own samples and error cases, for every operator that has them.

An operator is found by its name. It needs a line here only if its results are not exact and it is
not elementwise (`JUDGES`), or if the samples call it in another way (`CALLS`).
"""

import operator
from collections import Counter

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch.testing._internal.opinfo.core import BinaryUfuncInfo
from torch.utils._pytree import tree_leaves, tree_map

import shaderloom as sl
from opinfo_samples import dtypes_of, is_elementwise, parts, samples, short_name
from refusals import OPERATORS, listed_as
from shaderloom.ops.planning.plan import UncountedMaskError
from torch_peer import (
    DTYPES,
    assert_none,
    attended,
    describe,
    disagreement,
    elementwise,
    exact,
    in_plan,
    name_of,
    our_answer,
    scaled,
    selected,
    stably,
    summed,
)

STORAGES = ("buffer", "texture")
JUDGES = {
    **{name: elementwise(name) for name in ("clamp", "gelu", "hardswish", "leaky_relu")},
    **dict.fromkeys(("cumsum", "mean", "prod", "sum"), summed),
    **dict.fromkeys(("addmm", "baddbmm", "bmm", "linear", "matmul", "mm", "__rmatmul__"), summed),
    **dict.fromkeys(("cumprod", "index_add", "index_put", "index_reduce", "scatter"), summed),
    **dict.fromkeys(("embedding_bag", "scatter_add", "scatter_reduce"), summed),
    **dict.fromkeys(("adaptive_avg_pool2d", "avg_pool2d", "conv1d", "conv2d"), summed),
    **dict.fromkeys(("adaptive_avg_pool3d", "avg_pool3d"), summed),
    **dict.fromkeys(("conv_transpose1d", "conv_transpose2d", "conv_transpose3d"), summed),
    **dict.fromkeys(("cdist", "interpolate", "pdist"), scaled),
    **dict.fromkeys(("batch_norm", "group_norm", "layer_norm", "rms_norm"), scaled),
    **dict.fromkeys(("arange", "log_softmax", "softmax", "var"), scaled),
    **dict.fromkeys(("kthvalue", "topk"), selected),
    **dict.fromkeys(("argsort", "sort"), stably),
    "scaled_dot_product_attention": attended,
}
CALLS = {
    "T": lambda x: x.T,
    "__getitem__": operator.getitem,
    "__rdiv__": lambda x, other: x.__rtruediv__(other),
    "constant_pad_nd": lambda x, pad, value=0: sl.ops.pad(x, pad, value=value),
    "embedding": lambda weight, index, **named: sl.ops.embedding(index, weight, **named),
    "embedding_bag": lambda weight, index, **named: sl.ops.embedding_bag(index, weight, **named),
    "split_with_sizes": lambda *args, **named: sl.ops.split(*args, **named),
    "to": lambda x, *args, **named: x.to(*args[isinstance(args[0], torch.device | str) :], **named),
    "where": lambda x, condition, other: sl.ops.where(condition, x, other),
}
NAMES = {*dir(sl.ops), *CALLS, *(name for name in dir(sl.Tensor) if name.startswith("__r"))}
# These have OpInfo tests of their own: test_spectral.py and test_random.py.
ELSEWHERE = {"fft", "irfft", "rfft", "rfft2", "rfftn", "stft"}
ELSEWHERE |= {"bernoulli", "multinomial", "randint", "randn"}
NAMES -= ELSEWHERE

INFOS = [info for info in op_db if short_name(info) in NAMES and dtypes_of(info)]
INFOS_WITH_ERRORS = [info for info in INFOS if info.error_inputs_func]


def judge_of(info):
    name = short_name(info)
    return JUDGES.get(name, elementwise(name) if is_elementwise(info) else exact)


def our_function(name, device, storage):
    if name in CALLS:
        return CALLS[name]
    if name.startswith("__"):
        return lambda x, other: getattr(x, name)(other)
    op = getattr(sl.ops, name)
    if "device" not in op.signature.parameters:
        return op
    return lambda *args, **named: op(*args, **named | {"device": device, "storage": storage})


def taken_samples(info, dtype):
    # Their samples are grids of hundreds of calls. A prime step cuts across the axes.
    is_grid = short_name(info) in ("max_pool2d", "max_pool3d", "cdist")
    return samples(info, dtype)[:: 23 if is_grid else 1]


def placed(calls, turn):
    """Most samples need a pipeline of their own, so they take turns at the two storages."""
    calls = calls * 2 if len(calls) == 1 else calls
    return [(call, STORAGES[number % 2]) for number, call in enumerate(calls, turn)]


def is_float64(argument):
    return (argument.dtype if torch.is_tensor(argument) else argument) is torch.float64


def as_float32(argument):
    if not is_float64(argument):
        return argument
    return argument.float() if torch.is_tensor(argument) else torch.float32


def problems_of(info, dtype, device, opted_in):
    """A sample that names float64 runs on `opted_in`, and must give torch's answer for float32."""
    name = short_name(info)

    def theirs(*args, **kwargs):
        args, kwargs = tree_map(as_float32, (args, kwargs))
        return info.op(*args, **kwargs)

    for (args, kwargs), storage in placed(taken_samples(info, dtype), DTYPES.index(dtype)):
        wide = any(map(is_float64, tree_leaves((args, kwargs))))
        chosen, reference = (opted_in, theirs) if wide else (device, info.op)
        ours = our_function(name, chosen, storage)
        problem = disagreement(ours, reference, args, kwargs, chosen, storage, judge_of(info))
        if problem and not (
            problem.startswith("refused") and listed_as(OPERATORS, name, dtype, problem)
        ):
            yield f"{name}({describe(args, kwargs)}) in a {storage}: {problem}"


def cases():
    """Each run takes an operator's first dtype. The rest are for the asking."""
    for info in INFOS:
        for number, dtype in enumerate(dtypes_of(info)):
            marks = pytest.mark.exhaustive if number else ()
            yield pytest.param(info, dtype, id=f"{info.full_name}-{name_of(dtype)}", marks=marks)


@pytest.mark.parametrize(("info", "dtype"), list(cases()))
def test_samples_agree(device, opted_in, info, dtype):
    assert_none(list(problems_of(info, dtype, device, opted_in)))


def lacks_overload(info, case, args):
    """Whether the error is that torch takes no Python scalar here. We take one on either side."""
    has_scalar = not all(map(torch.is_tensor, args))
    return isinstance(info, BinaryUfuncInfo) and has_scalar and not case.error_regex


@pytest.mark.parametrize("info", INFOS_WITH_ERRORS, ids=lambda info: info.full_name)
def test_error_cases_are_refused(device, info):
    ours, problems = our_function(short_name(info), device, "buffer"), []
    for case in info.error_inputs("cpu"):
        args, kwargs = parts(case.sample_input)
        if lacks_overload(info, case, args):
            continue
        if not isinstance(our_answer(ours, args, kwargs, device, "buffer"), sl.Error):
            problems.append(f"({describe(args, kwargs)}) was accepted: {case.error_regex}")
    assert_none(problems)


def refusal_of(name, args, kwargs, device):
    """Plan the call, and return the words of its refusal, if any."""
    plan = device.new_plan()
    ours = our_function(name, plan, "buffer")

    def outermost_call(op, args, kwargs):
        del plan.run_operator
        return op.plan(plan, args, kwargs)

    plan.run_operator = outermost_call
    try:
        args, kwargs = in_plan(plan, "buffer", tree_map(as_float32, (args, kwargs)))
        ours(*args, **kwargs)
    except sl.Error as refusal:
        return None if isinstance(refusal, UncountedMaskError) else str(refusal)
    return None


@pytest.mark.exhaustive
def test_under_one_sample_in_a_hundred_is_refused_and_the_list_has_no_more(device):
    outcomes = Counter()
    for info in INFOS:
        name = short_name(info)
        for dtype in dtypes_of(info):
            for args, kwargs in taken_samples(info, dtype):
                refusal = refusal_of(name, args, kwargs, device)
                outcomes[
                    refusal and (name, listed_as(OPERATORS, name, dtype, refusal) or refusal)
                ] += 1
    assert outcomes[None] >= 0.99 * outcomes.total()
    assert outcomes.keys() - {None} == {(name, row) for row in OPERATORS for name in row.entries}


def test_no_operator_s_samples_are_missed():
    lacking = set(dir(sl.ops)) - ELSEWHERE - {short_name(info) for info in INFOS}
    assert lacking & {info.name.split(".")[-1] for info in op_db} == set()
    expected = {"add", "gelu", "softmax", "__rsub__", "matmul", "scaled_dot_product_attention"}
    expected |= {"conv2d", "avg_pool2d", "max_pool2d", "batch_norm"}
    assert expected <= {short_name(info) for info in INFOS}
