"""Arguments, results, sizes and states of exported programs."""

from collections import namedtuple

import numpy as np
import pytest
import torch
from torch import nn
from torch.export import Dim

import shaderloom as sl
import shaderloom.torch
from torch_models import assert_matches_eager, compile_function

Pair = namedtuple("Pair", "total count")


class Nested(nn.Module):
    def forward(self, x, more, times, *, shift, scale):
        total = (x + more["a"][0] - more["a"][1]) * times * scale + shift
        return {"pair": Pair(total, x.shape[0] + 1), "rest": [x, None, 2.5]}


@pytest.fixture(scope="module")
def nested(device):
    x, a, b, shift, scale = torch.arange(15.0).reshape(5, 3).clone().unbind()
    args, kwargs = (x, {"a": [a, b]}, 3), {"shift": shift, "scale": scale}
    exported = torch.export.export(Nested(), args, kwargs)
    return shaderloom.torch.compile(exported, device=device), args, kwargs


def test_pytrees_go_in_and_come_out(nested):
    program, args, kwargs = nested
    got, expected = program(*args, **dict(reversed(kwargs.items()))), Nested()(*args, **kwargs)
    assert type(got["pair"]) is Pair
    assert type(got["rest"]) is list
    torch.testing.assert_close(got, expected)


def test_bad_arguments_are_named(nested):
    program, (x, more, times), kwargs = nested
    for args, keywords, message in [
        ((x, more, 4), kwargs, "'times' was exported as 3, and is 4"),
        ((x, {"b": x}, times), kwargs, "'more' is not nested as"),
        ((x, more, times), {"shift": x, "scal": x}, "got 'scal'. Did you mean 'scale'"),
        ((x, more), kwargs, "got 4 arguments"),
        ((x.double(), more, times), kwargs, "'x' takes float32, not float64"),
        ((x[:2], more, times), kwargs, "Dimension 0 of 'x' must be 3"),
    ]:
        with pytest.raises(sl.ArgumentError, match=message):
            program(*args, **keywords)
    with pytest.raises(sl.ArgumentError, match=r"torch\.export\.export, not a Nested"):
        shaderloom.torch.compile(Nested())


def test_a_saved_program_returns_plain_containers(nested, device, tmp_path):
    program, (x, more, times), kwargs = nested
    program.save(tmp_path / "nested", kernels=False)
    arrays = [each.numpy() for each in (x, *more["a"], *kwargs.values())]
    got = sl.Program.load(tmp_path / "nested", device=device)(*arrays)
    np.testing.assert_array_equal(got["pair"][0], program(x, more, times, **kwargs)["pair"].total)
    assert got["rest"][1:] == [None, 2.5]


def test_sizes_go_to_zero_and_back_in_the_same_memory(device):
    def function(x):
        n = x.shape[0]
        grid = torch.full((n, 1), 2.0).expand(n, 4) * torch.arange(n)[:, None] + x
        return grid.reshape(n * 2, 2), (x > 0).any(0), torch.arange(n // 2 + 1) % 3

    program = compile_function(function, device, torch.ones(3, 4), sizes=[{0: Dim("n", max=9)}])
    reserved = program.memory().reserved_bytes
    for n in (5, 0, 9, 1):
        x = torch.randn(n, 4)
        torch.testing.assert_close(program(x), function(x))
    assert program.memory(n=9).reserved_bytes == reserved
    with pytest.raises(sl.ArgumentError, match="n = 10 is outside its bounds, 0 to 9"):
        program(torch.ones(10, 4))


def test_derived_sizes_and_real_arithmetic_on_them(device):
    def function(x, y):
        return (x + y[1::2]) * (x.shape[0] / y.shape[0]) ** 0.5, y.sum() / y.shape[0]

    n = Dim("n", min=2, max=8)
    sizes = [{0: n}, {0: 2 * n + 1}]
    program = compile_function(function, device, torch.ones(3), torch.ones(7), sizes=sizes)
    assert_matches_eager(program, function, torch.randn(5), torch.randn(11))
    with pytest.raises(sl.ArgumentError, match="must be"):
        program(torch.ones(5), torch.ones(12))
    with pytest.raises(sl.ArgumentError, match="outside its bounds"):
        program(torch.ones(1), torch.ones(3))


def test_sizes_without_bounds_and_integer_inputs(device):
    def function(x, count):
        return x.repeat(count) + count

    sizes = [{0: Dim.DYNAMIC}, Dim.DYNAMIC]
    program = compile_function(function, device, torch.ones(3), 4, sizes=sizes)
    for length, count in ((1, 2), (5000, 3)):
        assert_matches_eager(program, function, torch.randn(length), count)


def test_a_branch_on_a_size_is_guarded(device):
    def function(x):
        return x + 1 if x.shape[0] % 3 == 0 else x - 1

    program = compile_function(function, device, torch.ones(6), sizes=[{0: Dim.AUTO}])
    assert_matches_eager(program, function, torch.randn(9))
    with pytest.raises(sl.ArgumentError, match="traced for"):
        program(torch.ones(7))


class Counter(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.tensor([1.0, 2.0]))

    def forward(self, x):
        before = self.total.clone()
        self.total += x
        x.neg_()
        return before


def test_written_buffers_are_states_and_written_inputs_are_updated(device):
    model = Counter()
    program = shaderloom.torch.compile(torch.export.export(model, (torch.ones(2),)), device)
    for _ in range(3):
        ours = torch.randn(2)
        theirs = ours.clone()
        torch.testing.assert_close((program(ours), ours), (model(theirs), theirs))
    np.testing.assert_array_equal(program.states["total"].numpy(), model.total)
    program.reset()
    assert program(torch.ones(2)).tolist() == [1, 2]


def test_a_program_that_torch_has_saved_or_decomposed(device, tmp_path):
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True), nn.MaxPool2d(2)),
        *(nn.GroupNorm(2, 4), nn.Flatten(), nn.Linear(36, 8), nn.LayerNorm(8), nn.Softmax(-1)),
    ).eval()
    x = torch.randn(3, 3, 8, 8)
    exported = torch.export.export(model, (x,), dynamic_shapes=({0: Dim("batch", max=4)},))
    torch.export.save(exported.run_decompositions(), tmp_path / "model.pt2")
    program = shaderloom.torch.compile(torch.export.load(tmp_path / "model.pt2"), device)
    assert_matches_eager(program, model, x[:2])


def test_a_transformer_block(device, storage):
    model = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True).eval()
    sizes = ({1: Dim("length", min=1, max=12)},)
    exported = torch.export.export(model, (torch.ones(2, 4, 16),), dynamic_shapes=sizes)
    program = shaderloom.torch.compile(exported, device=device, storage=storage)
    for length in (3, 8):
        assert_matches_eager(program, model, torch.randn(2, length, 16))
    assert f" {storage} " in program.explain()


def write_through_a_view(x):
    y = x + 1
    y[0].mul_(3)
    return y


def write_under_a_view(x):
    y = x + 1
    rows = y.type_as(x).unbind()
    y.relu_()
    return rows[1]


def write_to_part_of_an_input(x):
    return x.T[0].add_(1).sum()


def write_with_no_alias_left(x):
    y = x.half().T
    y += x
    mask = y > 0
    mask &= y < 1
    with torch.no_grad():
        return y.masked_fill_(mask, 2).neg()


@pytest.mark.parametrize(
    "function",
    [write_through_a_view, write_under_a_view, write_to_part_of_an_input, write_with_no_alias_left],
)
def test_aliases_see_writes(device, function):
    ours = torch.tensor([[0.25, -2], [-3, 4]])
    theirs = ours.clone()
    program = compile_function(function, device, ours.clone())
    torch.testing.assert_close((program(ours), ours), (function(theirs), theirs))
