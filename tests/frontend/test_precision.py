"""Scalars, roundings and the precision options, through exported programs."""

import math

import numpy as np
import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import shaderloom as sl
import shaderloom.torch
from torch_models import compile_function


def test_scalars_keep_their_sign_and_type(any_device, storage, tmp_path):
    def function(x):
        return x * 0.0, x * -0.0, x * 0, x * math.nan, x * -math.inf

    x = torch.tensor([1, -2], dtype=torch.int32)
    program = compile_function(function, any_device, x, storage=storage)
    program.save(tmp_path / "zeros", kernels=False)
    loaded = sl.Program.load(tmp_path / "zeros", device=any_device)
    for results in (program(x), loaded(x.numpy())):
        for got, expected in zip(results, function(x), strict=True):
            assert repr(np.asarray(got)) == repr(expected.numpy())


@pytest.mark.parametrize("additive", [False, True])
def test_a_fully_masked_row_of_attention_is_zero(any_device, storage, additive):
    q, k, v = torch.randn(3, 1, 2, 3, 8).unbind()
    mask = torch.tensor([[True, False, True], [False] * 3, [True] * 3])
    mask = torch.where(mask, 0, -math.inf) if additive else mask
    attend = functional.scaled_dot_product_attention
    got = compile_function(attend, any_device, q, k, v, mask, storage=storage)(q, k, v, mask)
    assert not got[:, :, 1].any()
    torch.testing.assert_close(got, attend(q, k, v, mask))


@pytest.mark.parametrize(("rounding", "expected"), [("eager", 0), ("boundary", 2**-8)])
def test_rounding_between_bfloat16_operators(any_device, storage, rounding, expected):
    x = torch.ones(4, dtype=torch.bfloat16)
    options = {"storage": storage, "rounding": rounding}
    program = compile_function(lambda x: (x + 2**-8) - 1, any_device, x, **options)
    # The float32 input is rounded to 1.
    for given in (x, x.float() + 2**-9):
        got = program(given)
        assert (got.dtype, got.tolist()) == (torch.bfloat16, [expected] * 4)
    with pytest.raises(sl.ArgumentError, match="takes bfloat16 or float32, not float16"):
        program(x.half())


def test_force_fp16_and_bf16_products(device):
    model = torch.nn.Linear(8, 4, bias=False).requires_grad_(False)
    x = torch.randn(3, 8)
    exported = torch.export.export(model, (x,))
    got = shaderloom.torch.compile(exported, device, force_fp16=True)(x)
    torch.testing.assert_close(got, x.half() @ model.weight.half().T)
    got = shaderloom.torch.compile(exported, device, fp32_precision="bf16")(x)
    torch.testing.assert_close(got, x.bfloat16().float() @ model.weight.bfloat16().float().T)


def test_force_fp16_leaves_coordinates_and_sizes_exact(device):
    def function(x):
        resized = [functional.interpolate(x, 3001, mode=mode) for mode in ("nearest", "linear")]
        return *resized, x * (x.shape[2] * 40) ** -0.5

    x = torch.randn(1, 1, 2500).half().float()
    program = compile_function(function, device, x, sizes=[{2: Dim.AUTO}], force_fp16=True)
    for got, expected in zip(program(x), function(x), strict=True):
        torch.testing.assert_close(got, expected.half(), rtol=2e-3, atol=4e-3)


def test_float64_scalars_are_held_as_float32(device):
    def function(x, scale):
        return x * scale * torch.tensor(0.1, dtype=torch.float64), scale + 1

    args = torch.randn(4), torch.tensor(2.5, dtype=torch.float64)
    torch.testing.assert_close(compile_function(function, device, *args)(*args), function(*args))
    with pytest.raises(sl.UnsupportedError, match="float64_as_float32"):
        compile_function(lambda x: x.double().cumsum(0).float(), device, args[0])


def test_int64_stays_exact(device):
    x = torch.tensor([2**31, 2**40 + 1])
    program = compile_function(lambda x: (x + 1) * 3, device, x, force_fp16=True)
    if "shaderInt64" in device.capabilities.features:
        assert program(x).tolist() == ((x + 1) * 3).tolist()
    else:
        with pytest.raises(sl.UnsupportedError, match=str(2**31)):
            program(x)
