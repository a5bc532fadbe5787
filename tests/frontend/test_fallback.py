"""Operators that the device cannot run."""

import pytest
import torch
from torch.export import Dim

import shaderloom as sl
from torch_models import compile_function


@torch.library.custom_op("tests::double", mutates_args=())
def double(x: torch.Tensor) -> torch.Tensor:
    return x * 2


double.register_fake(torch.empty_like)


def mixed(x):
    values, order = torch.cummax(x.relu() - x, 0)
    return double(values) + torch.fft.fft(x).sqrt().abs(), order + 1, torch.lgamma(values + 1)


def test_one_error_lists_every_unsupported_operator(device):
    with pytest.raises(sl.UnsupportedError) as caught:
        compile_function(mixed, device, torch.ones(4))
    listed = [line.split(",")[0].strip() for line in str(caught.value).splitlines()[1:-1]]
    assert listed == [
        "aten.cummax.default",
        "aten.lgamma.default",
        "aten.sqrt.default",
        "tests.double.default",
    ]
    assert "fallback=True" in str(caught.value)
    assert "at lgamma: There is no kernel for it. Move it out" in str(caught.value)


def test_with_fallback_they_run_in_torch_and_are_reported(device, tmp_path):
    sizes = [{0: Dim("n", min=1, max=16)}]
    program = compile_function(mixed, device, torch.ones(4), sizes=sizes, fallback=True)
    for n in (3, 9):
        x = -torch.rand(n)
        torch.testing.assert_close(program(x), mixed(x))
    assert {"aten.cummax.default", "tests.double.default"} < set(program.fallbacks)
    assert "aten.relu.default" not in program.fallbacks
    assert "aten.cummax.default" in program.callbacks_run
    with pytest.raises(sl.Error, match="cummax"):
        program.save(tmp_path / "program")


def test_sizes_that_only_torch_can_find_stay_on_the_host(device):
    def function(x):
        kept = x.reshape(3, 2).round().unique(dim=0) * 2
        return kept, kept.sum() + x, x * kept.argmax().item()

    with pytest.raises(sl.UnsupportedError, match=r"aten\.unique_dim.*takes no dim"):
        compile_function(function, device, torch.ones(6))
    program = compile_function(function, device, torch.ones(6), fallback=True)
    for x in torch.randn(2, 6):
        torch.testing.assert_close(program(x), function(x))
