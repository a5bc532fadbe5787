"""PyTorch's own samples and error cases, for every operator that has them."""

import operator
import re
from pathlib import Path

import pytest
import torch
from torch.testing._internal.common_methods_invocations import op_db
from torch_peer import (
    DTYPES,
    assert_none,
    describe,
    disagreement,
    elementwise,
    exact,
    name_of,
    on_device,
    our_answer,
    scaled,
    summed,
)

import shaderloom as sl

ELEMENTWISE = """
    abs add atan atan2 bitwise_and bitwise_not bitwise_or bitwise_xor ceil clamp cos div elu eq erf
    exp exp2 expm1 floor floor_divide fmod ge gelu gt hardshrink hardsigmoid hardswish hardtanh
    isinf isnan le leaky_relu log log10 log1p log2 logical_and logical_not logical_or logical_xor
    lt maximum minimum mul ne neg pow reciprocal relu remainder round rsqrt sigmoid sign silu sin
    softplus sqrt sub tan tanh trunc __radd__ __rand__ __rdiv__ __rmod__ __rmul__ __ror__ __rpow__
    __rsub__ __rxor__
"""
EXACT = """
    T all amax amin any argmax argmin cat clone constant_pad_nd contiguous embedding expand flip
    full full_like gather index_select masked_fill ones pad permute repeat reshape scalar_tensor
    select slice split split_with_sizes squeeze to transpose tril triu unsqueeze where zeros
    __getitem__
"""
# Each OpInfo, by its name without `nn.functional.`, and how its values are judged.
JUDGES = {
    **{name: elementwise(name) for name in ELEMENTWISE.split()},
    **dict.fromkeys(EXACT.split(), exact),
    **dict.fromkeys(("cumsum", "mean", "prod", "sum"), summed),
    **dict.fromkeys(("group_norm", "layer_norm", "rms_norm"), scaled),
    **dict.fromkeys(("arange", "log_softmax", "softmax", "var"), scaled),
}
# How a sample is called, where that is not `sl.ops.NAME(...)`.
CALLS = {
    "T": lambda x: x.T,
    "__getitem__": operator.getitem,
    "__rdiv__": lambda x, other: x.__rtruediv__(other),
    "constant_pad_nd": lambda x, pad, value=0: sl.ops.pad(x, pad, value=value),
    "embedding": lambda weight, index, **named: sl.ops.embedding(index, weight, **named),
    "split_with_sizes": lambda *args, **named: sl.ops.split(*args, **named),
    "where": lambda x, condition, other: sl.ops.where(condition, x, other),
}


def short_name(info):
    return info.name.removeprefix("nn.functional.")


INFOS = [
    info
    for info in op_db
    if short_name(info) in JUDGES and set(info.supported_dtypes("cpu")) & set(DTYPES)
]


def listed_refusals():
    """The table in the manual: for each operator, the words of each refusal that is allowed."""
    manual = (Path(__file__).parents[2] / "docs/operators.md").read_text(encoding="utf-8")
    section = manual.split("## Where PyTorch's samples are refused")[1].split("\n## ")[0]
    return re.findall(r"^\| `(\w+)` \| `([^`]+)` \|", section, re.MULTILINE)


def our_function(name, device, storage):
    if name in CALLS:
        return CALLS[name]
    if name.startswith("__"):
        return lambda x, other: getattr(x, name)(other)
    op = getattr(sl.ops, name)
    if "device" not in op.signature.parameters:
        return op
    return lambda *args, **named: op(*args, **named | {"device": device, "storage": storage})


def parts(sample):
    return (sample.input, *sample.args), sample.kwargs


def samples(info, dtype):
    torch.manual_seed(0)
    return [parts(each) for each in info.sample_inputs("cpu", dtype)]


def check(info, dtype, device, storage):
    name = short_name(info)
    ours = our_function(name, device, storage)
    allowed = [words for op, words in listed_refusals() if op == name]
    problems = []
    for args, kwargs in samples(info, dtype):
        problem = disagreement(ours, info.op, args, kwargs, device, storage, JUDGES[name])
        if problem and not (problem.startswith("refused") and any(w in problem for w in allowed)):
            problems.append(f"{name}({describe(args, kwargs)}): {problem}")
    assert_none(problems)


def cases():
    usual = [(torch.float32, "buffer"), (torch.int32, "buffer"), (torch.float16, "texture")]
    for info in INFOS:
        for dtype in (each for each in DTYPES if each in info.supported_dtypes("cpu")):
            for storage in ("buffer", "texture"):
                yield pytest.param(
                    info,
                    dtype,
                    storage,
                    id=f"{info.full_name}-{name_of(dtype)}-{storage}",
                    marks=() if (dtype, storage) in usual else pytest.mark.exhaustive,
                )


@pytest.mark.parametrize(("info", "dtype", "storage"), list(cases()))
def test_samples_agree(device, info, dtype, storage):
    check(info, dtype, device, storage)


@pytest.mark.parametrize(
    "info", [each for each in INFOS if each.error_inputs_func], ids=lambda info: info.full_name
)
def test_error_cases_are_refused(device, info):
    ours, problems = our_function(short_name(info), device, "buffer"), []
    for case in info.error_inputs("cpu"):
        args, kwargs = parts(case.sample_input)
        try:
            arguments = on_device(device, "buffer", (args, kwargs))
        except sl.Error:
            continue  # It has a complex or float64 tensor, which the device itself refuses.
        if not isinstance(our_answer(ours, *arguments), sl.Error):
            problems.append(f"({describe(args, kwargs)}) was accepted: {case.error_regex}")
    assert_none(problems)


def test_every_operator_with_samples_is_in_the_table():
    have_samples = {short_name(info) for info in op_db} & set(dir(sl.ops))
    assert have_samples - JUDGES.keys() == set()
    assert JUDGES.keys() - {short_name(info) for info in INFOS} == set()
