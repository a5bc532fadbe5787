"""A write through any view reaches the tensor's other views, exactly, or is refused."""

import io
import math

import pytest
import torch
from torch import nn

import shaderloom as sl
import shaderloom.torch
from torch_models import compile_function

X = torch.tensor([[math.inf, math.nan, 1e30, 3.0]])


class Write(nn.Module):
    def __init__(self, view):
        super().__init__()
        self.view = view

    def forward(self, x):
        y = x * 2
        row, view = y[0], self.view(y)
        view.fill_(0.5)
        row[:2].add_(1)
        return y, row, view


def exported(model, device):
    return shaderloom.torch.compile(torch.export.export(model, (X,)), device)


def loaded(model, device):
    torch.export.save(torch.export.export(model, (X,)), file := io.BytesIO())
    return shaderloom.torch.compile(torch.export.load(io.BytesIO(file.getvalue())), device)


def backend(model, device):
    torch.compiler.reset()
    return torch.compile(model, backend="shaderloom", options={"device": device})


VIEWS = {
    "expand": lambda y: y.expand(1, 1, 4),
    "type_as": lambda y: y.type_as(y[0]),
    "repeated": lambda y: y.expand(3, 4),
    "one repeat": lambda y: y.expand(3, 4).unbind()[1][1:],
    "repeated twice": lambda y: y.expand(3, 4).T.expand(2, 4, 3)[1, 2:, 1],
    "grid": lambda y: torch.meshgrid(y[0], y[0, :3], indexing="ij")[0][1:, 2],
    "expand_as": lambda y: y[0].expand_as(y)[:, 1:],
    "broadcast_to": lambda y: torch.broadcast_to(y, (1, 4)),
    "broadcast_tensors": lambda y: torch.broadcast_tensors(y * 3, y[0])[1],
    "meshgrid": lambda y: torch.meshgrid(y[0], y[0, :1], indexing="ij")[0],
    "einsum": lambda y: torch.einsum("ij->ji", y),
    "sum_to_size": lambda y: y.sum_to_size(1, 4),
    "cartesian_prod": lambda y: torch.cartesian_prod(y[0]),
    "dropout": lambda y: nn.functional.dropout(y, training=False),
    "unsafe_split": lambda y: y.unsafe_split(2, 1)[1],
    "atleast_3d": torch.atleast_3d,
    "alpha_dropout": nn.AlphaDropout().eval(),
    "dropout1d": nn.Dropout1d(0.0),
    "copy of an expansion": lambda y: y.expand(3, 4).contiguous(),
    "reshaped expansion": lambda y: y.expand(3, 4).reshape(-1),
}


@pytest.mark.parametrize(
    "route", [exported, backend, pytest.param(loaded, marks=pytest.mark.exhaustive)]
)
@pytest.mark.parametrize(
    "name", [pytest.param(x, marks=[pytest.mark.exhaustive] * (n > 3)) for n, x in enumerate(VIEWS)]
)
def test_a_write_through_a_view(device, route, name):
    model = Write(VIEWS[name])
    torch.testing.assert_close(route(model, device)(X), model(X), rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize("route", [exported, backend, loaded])
@pytest.mark.parametrize(
    "view", [lambda y: y.unfold(1, 1, 2), lambda y: y.as_strided((3, 4), (0, 1))[1]]
)
def test_a_write_that_torch_traces_wrongly_is_refused(device, route, view):
    errors = sl.UnsupportedError, torch._dynamo.exc.BackendCompilerFailed
    with pytest.raises(errors, match="repeats elements or leaves gaps"):
        route(Write(view), device)(X)


@pytest.mark.parametrize("route", [exported, backend])
def test_an_assignment_to_one_repeat(device, route):
    class Assign(nn.Module):
        def forward(self, x):
            y = (x * 2).expand(3, 4)
            y[1, 3] = -1
            y[2].mul_(3).add_(1)
            return y + 0

    torch.testing.assert_close(route(Assign(), device)(X), Assign()(X), equal_nan=True)


def test_a_copy_broadcasts_to_a_buffer_and_to_an_input(device, tmp_path):
    class Copy(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("state", torch.zeros(2, 3))

        def forward(self, x, row):
            self.state.copy_(row)
            x.copy_(row)
            return self.state[0] + x[1]

    x, row = torch.zeros(2, 3), torch.tensor([1, 2, 3])
    program = shaderloom.torch.compile(torch.export.export(Copy(), (x, row)), device)
    assert program(x, row).tolist() == [2, 4, 6]
    assert x.tolist() == program.states["state"].tolist() == [[1, 2, 3]] * 2
    program.save(tmp_path / "copy", kernels=False)
    _, written = sl.Program.load(tmp_path / "copy", device)(x.numpy(), row.numpy())
    assert (written.dtype, written.tolist()) == ("float32", x.tolist())


def test_compiling_leaves_the_export_as_it_was(device):
    program = torch.export.export(Write(VIEWS["expand"]), (X,))
    before = str(program)
    shaderloom.torch.compile(program, device)
    assert str(program) == before


def test_reshaping_an_input_in_place_is_refused(device):
    with pytest.raises(sl.UnsupportedError, match="cannot trace the model's writes"):
        compile_function(lambda x: x.t_() * 2, device, torch.ones(2, 2))
