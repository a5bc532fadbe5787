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
    values, order = torch.sort(x.relu() - x)
    return double(values) + torch.fft.fft(x).sqrt().abs(), order + 1, torch.lgamma(values + 1)


def test_one_error_lists_every_unsupported_operator(device):
    with pytest.raises(sl.UnsupportedError) as caught:
        compile_function(mixed, device, torch.ones(4))
    listed = [line.split(",")[0].strip() for line in str(caught.value).splitlines()[1:-1]]
    assert listed == [
        "aten.lgamma.default",
        "aten.sort.default",
        "aten.sqrt.default",
        "tests.double.default",
    ]
    assert "fallback=True" in str(caught.value)


def test_with_fallback_they_run_in_torch_and_are_reported(device, tmp_path):
    sizes = [{0: Dim("n", min=1, max=16)}]
    program = compile_function(mixed, device, torch.ones(4), sizes=sizes, fallback=True)
    for n in (3, 9):
        x = -torch.rand(n)
        torch.testing.assert_close(program(x), mixed(x))
    assert {"aten.sort.default", "tests.double.default"} < set(program.fallbacks)
    assert "aten.relu.default" not in program.fallbacks
    assert "aten.sort.default" in program.callbacks_run
    with pytest.raises(sl.Error, match="sort"):
        program.save(tmp_path / "program")


def test_sizes_that_depend_on_values_stay_on_the_host(device):
    def function(x):
        kept = x[x > 0] * 2
        return kept, kept.sum() + x, x * x.argmax().item()

    with pytest.raises(sl.UnsupportedError, match=r"aten\.index.*sized by a tensor's values"):
        compile_function(function, device, torch.ones(6))
    program = compile_function(function, device, torch.ones(6), fallback=True)
    for x in torch.randn(2, 6):
        torch.testing.assert_close(program(x), function(x))
