"""What the quantizer makes of a model, in torch alone."""

import pytest
import torch
from torch import nn
from torch.export import Dim

import shaderloom as sl
from manuals import assert_examples_run
from shaderloom.torch.quantization import Config, Quantizer, quantize


def exported_linear(weight):
    model = nn.Linear(*weight.shape[::-1], bias=False, dtype=weight.dtype)
    model.weight.copy_(weight)
    return torch.export.export(model, (torch.eye(weight.shape[1], dtype=weight.dtype),))


def stored(exported):
    return [(tuple(each.shape), each.dtype) for each in exported.state_dict.values()]


@pytest.mark.parametrize(
    ("config", "groups", "error"),
    [
        (Config(scale_dtype=torch.bfloat16), 1, 0.007),
        (Config("int4", scale_dtype=torch.bfloat16), 6, 0.085),
        (Config("int4", group_size=128, scale_dtype=torch.float16), 3, 0.095),
        (Config("int4", group_size=100), 1, 0.11),
    ],
)
def test_weights_stay_near_and_only_codes_are_kept(config, groups, error):
    weight = torch.randn(40, 192)
    weight[3] = 0
    exported = quantize(exported_linear(weight), config)
    scales = ((40, groups), config.scale_dtype or torch.float32)
    assert stored(exported) == [((40, 192), torch.int8), scales]
    decoded = exported.module()(torch.eye(192)).T
    assert (decoded - weight).norm() < error * weight.norm()
    assert not decoded[3].any()


def test_the_innermost_module_decides():
    inner = nn.Sequential(nn.Linear(32, 64), nn.Linear(64, 8))
    model = torch.export.export(nn.Sequential(nn.Linear(8, 32), inner), (torch.ones(8),))
    quantizer = Quantizer(Config()).set_module("1.1", Config("int4")).set_module("1", None)
    matrices = {each for each in stored(quantize(model, quantizer)) if len(each[0]) == 2}
    codes = {((32, 8), torch.int8), ((8, 64), torch.int8)}
    assert matrices == codes | {(shape, torch.float32) for shape in ((32, 1), (64, 32), (8, 2))}
    with pytest.raises(sl.ArgumentError, match=r"no module '1\.2'"):
        quantize(model, quantizer.set_module("1.2", None))


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.register_buffer("calls", torch.zeros(()))

    @torch.no_grad()
    def forward(self, x, *, extra):
        self.calls += 1
        x = x.clone()
        x[:, 0] = 3
        return self.linear(x) + extra[1:] + self.calls


@pytest.mark.parametrize("activations", [None, "static"])
def test_shapes_states_and_writes_survive(activations):
    model, rows = Stateful(), Dim("rows", min=1, max=9)
    x, extra = torch.randn(3, 4), torch.randn(4, 4)
    sizes = {"x": {0: rows}, "extra": {0: rows + 1}}
    with torch.enable_grad():
        exported = torch.export.export(model, (x,), {"extra": extra}, dynamic_shapes=sizes)
    samples = [{"x": x, "extra": extra}] * 2
    quantized = quantize(exported, Config(activations=activations), calibration=samples)
    assert ((4, 4), torch.int8) in stored(quantized)
    assert set(quantized.range_constraints.values()) == set(exported.range_constraints.values())
    got = quantized.module()(x[:2], extra=extra[:3])
    assert model.calls == 0
    torch.testing.assert_close(got, model(x[:2], extra=extra[:3]), rtol=0, atol=0.03)


def test_mistakes_are_named():
    ones, static = exported_linear(torch.ones(2, 2)), Config(activations="static")
    huge = exported_linear(torch.full((2, 2), 1e9))
    for mistake, message in [
        (lambda: Config("int3"), "weights must be"),
        (lambda: Config(activations="Dynamic"), "activations must be"),
        (lambda: Config(group_size=0), "group_size"),
        (lambda: Config(scale_dtype=torch.int8), "scale_dtype"),
        (lambda: Config(arithmetic=True), "static"),
        (lambda: quantize(ones, "int8"), "takes a Config"),
        (lambda: quantize(nn.Linear(2, 2)), "torch.export.export"),
        (lambda: quantize(ones, static), "needs calibration"),
        (lambda: quantize(ones, static, calibration=[torch.ones(2, 2) / 0]), "no finite range"),
        (lambda: quantize(exported_linear(torch.ones(2, 2).double())), "Nothing would be"),
        (lambda: quantize(exported_linear(torch.eye(2).log())), "'weight' has values"),
        (lambda: quantize(huge, Config(scale_dtype=torch.float16)), "too large"),
    ]:
        with pytest.raises(sl.ArgumentError, match=message):
            mistake()


def test_the_manual(capsys):
    assert_examples_run("quantization.md", capsys)
