"""Graphs of torch's `quantized_decomposed` operators, as other quantizers make them."""

import pytest
import torch
import torch.ao.quantization.fx._decomposed
from torch.export import Dim
from torch.nn.functional import embedding, linear

from torch_models import compile_function

Q = torch.ops.quantized_decomposed
INT8, UINT8, INT4 = (-128, 127, torch.int8), (0, 255, torch.uint8), (-8, 7, torch.int8)
ROWS, DEPTH = 136, 128


def per_tensor(x, choose, codes):
    mapping = (*choose(x, *codes[:2], 1e-7, codes[2]), *codes)
    return Q.dequantize_per_tensor.tensor(Q.quantize_per_tensor.tensor(x, *mapping), *mapping)


def per_token(x, choose):
    mapping = (*choose(x, torch.int8), *INT8)
    return Q.dequantize_per_token(Q.quantize_per_token(x, *mapping), *mapping, torch.float32)


def static(x, codes, scale=0.02):
    return Q.dequantize_per_tensor(Q.quantize_per_tensor(x, scale, 5, *codes), scale, 5, *codes)


ACTIVATIONS = {
    "static": lambda x: static(x, INT8),
    "static_uint8": lambda x: static(x, UINT8),
    "static_int16": lambda x: static(x, (-32768, 32767, torch.int16), 1e-4),
    "per_tensor": lambda x: per_tensor(x, Q.choose_qparams.tensor, INT8),
    "per_tensor_uint8": lambda x: per_tensor(x, Q.choose_qparams_symmetric.tensor, UINT8),
    "per_token": lambda x: per_token(x, Q.choose_qparams_per_token),
    "per_token_asymmetric": lambda x: per_token(x, Q.choose_qparams_per_token_asymmetric),
}


def dequantizer(name):
    """A function that gives a weight. It starts from floats, as when nothing has been folded."""
    weight = torch.randn(ROWS, DEPTH)
    scales, zeros = torch.rand(ROWS, 4) / 50 + 0.02, torch.randint(-2, 3, (ROWS, 4))
    scheme, mapping, rest = {
        "per_tensor": ("tensor", (0.03, 0, *INT8), ()),
        "per_channel": ("channel", (scales[:, 0].double(), zeros[:, 0] * 0, 0, *INT8), ()),
        "uint8": ("channel", (scales[:, 0].clone(), zeros[:, 0] + 120, 0, *UINT8), ()),
        "int4": ("channel_group", (scales * 10, zeros, *INT4, 32), (torch.float32,)),
        "uint4": ("channel", (scales[:, 0] * 10, zeros[:, 0] + 8, 0, 0, 15, torch.uint8), ()),
        "by_column": ("channel", (scales[:DEPTH, 0].clone(), zeros[:DEPTH, 0] + 0, 1, *INT8), ()),
    }[name]
    there, back = (getattr(Q, f"{verb}_per_{scheme}") for verb in ("quantize", "dequantize"))
    return lambda: back(there(weight, *mapping), *mapping, *rest)


def assert_agree(function, device, *args, **options):
    program = compile_function(function, device, *args, **options)
    torch.testing.assert_close(program(*args), function(*args), rtol=1e-5, atol=3e-5)
    return program


def cases(names, usual):
    return [pytest.param(n, marks=() if n in usual else pytest.mark.exhaustive) for n in names]


@pytest.mark.parametrize("name", cases(ACTIVATIONS, ["static_uint8"]))
def test_activations(device, name):
    weight, sizes = dequantizer("per_channel"), [{1: Dim("count", max=8)}]

    def function(x):
        return linear(ACTIVATIONS[name](x), weight())

    program = assert_agree(function, device, torch.randn(1, 3, DEPTH), sizes=sizes)
    assert program.memory().constant_bytes < 1.2 * ROWS * DEPTH
    nodes = str(program.explain())
    assert ("int8_weights" in nodes) == ("int" in name)


@pytest.mark.parametrize(
    "name", cases(["per_tensor", "uint8", "int4", "uint4", "by_column"], ["int4"])
)
def test_weights(device, name):
    weight = dequantizer(name)

    def function(index):
        table = weight()
        return embedding(index, table) / 8 @ table.t()

    program = assert_agree(function, device, torch.tensor([ROWS - 1]))
    bytes_each = {"int4": 0.7, "uint4": 0.6}.get(name, 1.1)
    assert program.memory().constant_bytes < bytes_each * ROWS * DEPTH


def test_a_weight_that_no_kernel_decodes_is_not_folded_into_floats(device):
    weight = dequantizer("per_channel")
    program = assert_agree(lambda x: x + weight(), device, torch.randn(DEPTH))
    assert program.memory().constant_bytes < 1.2 * ROWS * DEPTH


@pytest.mark.exhaustive
def test_bfloat16_tokens_round_as_in_torch(device):
    assert_agree(ACTIVATIONS["per_token"], device, torch.randn(5, 33).bfloat16())
