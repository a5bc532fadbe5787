"""Preparing never changes a result: only scalars of float32 arithmetic become tensors."""

import itertools
import operator

import pytest
import torch
from torch.fx import Node
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

import shaderloom.torch
from shaderloom.torch.quantization import Config, Quantizer
from torch_models import export_function

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]
DTYPES = [*FLOATS, *INTEGERS, torch.bool, torch.complex64, torch.complex128]
# Each is spoilt by some dtype: it overflows, rounds, loses its sign or changes the result's dtype.
SCALARS = [100000.0, 0.1, -0.0, 2**24 + 1, True, 1 + 2j]
OPERATORS = [operator.add, operator.mul, torch.Tensor.add_, torch.Tensor.mul_]
CONFIGS = {"none": None, "observing": Config(activations="static", arithmetic=True)}


def sample(dtype):
    if dtype.is_floating_point or dtype.is_complex:
        return torch.tensor([1e-4, -3.3, 60000], dtype=torch.float64).to(dtype)
    return torch.tensor([2**53 + 1, 0, 7]).to(dtype)


def prepared(function, config, *args):
    return prepare_pt2e(export_function(function, *args).module(), Quantizer(config))


def arithmetic(module):
    names = ("aten.add.", "aten.add_.", "aten.mul.", "aten.mul_.")
    return [node for node in module.graph.nodes if str(node.target).startswith(names)]


def assert_identical(got, expected):
    for a, b in zip(got, expected, strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert torch.equal(a.reshape(-1).view(torch.uint8), b.reshape(-1).view(torch.uint8))


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("config", CONFIGS)
@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_only_float32_results_lift_their_scalar(dtype, config):
    vector = sample(dtype)
    calls = [
        (op, scalar, place)
        for op, scalar, place in itertools.product(OPERATORS, SCALARS, (0, 1))
        if op in OPERATORS[:2] or torch.can_cast(torch.result_type(vector, scalar), dtype)
    ]

    def function(*tensors):
        return [op(tensors[place].clone(), scalar) for op, scalar, place in calls]

    args = (vector, vector[0].clone())
    module, expected = prepared(function, CONFIGS[config], *args), function(*args)
    assert_identical(module(*args), expected)
    for node, (_, scalar, _), result in zip(arithmetic(module), calls, expected, strict=True):
        operand = node.args[1]
        if result.dtype is torch.float32:
            assert operand.op == ("call_module" if CONFIGS[config] else "get_attr")
        else:
            assert (type(operand), operand) == (type(scalar), scalar)


@pytest.mark.parametrize("config", CONFIGS)
def test_an_input_is_still_written_in_place(config):
    module = prepared(lambda x: x.mul_(2.5).add_(1), CONFIGS[config], torch.ones(2))
    module(x := torch.ones(2))
    assert x.tolist() == [3.5, 3.5]


def test_other_spellings():
    aten, x = torch.ops.aten, sample(torch.float32)

    def function(x):
        spelt = (torch.add(x, 0.1, alpha=3), aten.add.Scalar(x, 0.1, 3), aten.mul.Scalar(x, 0.3))
        return *spelt, torch.mul(0.1, x), x * 1e300, x + (2**60 + 2**36 + 1), x * float("nan")

    module = prepared(function, None, x)
    assert_identical(module(x), function(x))
    assert all(isinstance(each, Node) for node in arithmetic(module) for each in node.args)


def test_they_keep_their_meaning_on_the_device(device):
    def function(half, index, x):
        return half * 100000.0, index + (2**24 + 1), x * 100000.0

    args = (torch.tensor([1e-4]).half(), torch.tensor([2]), torch.tensor([1e-4]))
    exported = torch.export.export(convert_pt2e(prepared(function, Config(), *args)), args)
    results = shaderloom.torch.compile(exported, device)(*args)
    assert [each.item() for each in results] == [10, 2**24 + 3, 10]
    assert shaderloom.torch.compile(exported, device, force_fp16=True)(*args)[2].item() == 10
