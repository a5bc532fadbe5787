"""Inputs and buffers that share memory give eager's result, or are refused."""

import numpy as np
import pytest
import torch
from torch import nn

import shaderloom as sl
import shaderloom.torch
from torch_models import compile_function


def add_then_read(a, b):
    a.add_(10)
    return a + b


@pytest.fixture(scope="module")
def program(device):
    return compile_function(add_then_read, device, torch.zeros(4), torch.zeros(4))


@pytest.mark.parametrize(
    "views",
    [
        lambda x: (x[:4], x[:4]),
        lambda x: (x[:4], x[3:7]),
        lambda x: (x[::2], x[:1].expand(4)),
        lambda x: (x[:4].numpy(), x[:4]),
        lambda x: (x[:4], x.numpy()[3::-1]),
    ],
)
def test_a_written_input_may_not_overlap_another(program, views):
    x = torch.arange(8.0)
    with pytest.raises(sl.ArgumentError, match="'args_0', which shares memory with 'args_1'"):
        program(*views(x))
    assert x.tolist() == list(range(8))


@pytest.mark.parametrize(
    "views",
    [lambda x: (x[:4], x[4:]), lambda x: (x[::2], x[1::2]), lambda x: (x.numpy()[3::-1], x[4:])],
)
def test_views_of_one_tensor_that_lie_apart(program, views):
    ours, theirs = torch.arange(8.0), torch.arange(8.0)
    a, b = views(theirs)
    a += 10
    assert program(*views(ours)).tolist() == (np.asarray(a) + np.asarray(b)).tolist()
    assert ours.tolist() == theirs.tolist()


@pytest.mark.parametrize(
    "given", [[0.0] * 4, torch.zeros(1).expand(4), np.frombuffer(bytes(16), np.float32)]
)
def test_a_written_input_must_be_writable(program, given):
    with pytest.raises(sl.ArgumentError, match="writes to 'args_0', so it must be"):
        program(given, torch.zeros(4))


def test_a_written_input_on_the_device_is_written_there(program, device, storage):
    x = device.tensor(np.arange(8, dtype=np.float32), storage)
    assert torch.equal(program(x[::2], x[1::2]), torch.tensor([11.0, 15, 19, 23]))
    assert x.tolist() == [10, 1, 12, 3, 14, 5, 16, 7]
    with pytest.raises(sl.ArgumentError, match="'args_0', which shares memory with 'args_1'"):
        program(x[:4], x[3:7])

    on_host = torch.zeros(4)
    got = program.on_device(on_host, x[:4])
    assert (type(got), got.tolist(), on_host.tolist()) == (sl.Tensor, [20, 11, 22, 13], [10] * 4)


def test_inputs_that_are_only_read_may_overlap(device):
    x = torch.arange(4.0)
    assert compile_function(torch.add, device, x, x + 1)(x, x).tolist() == [0, 2, 4, 6]


def test_examples_that_were_one_tensor_must_stay_equal(device):
    x = torch.tensor([1.0, float("nan")])
    program = compile_function(lambda a, b: a * 10 + b, device, x, x)
    assert program(x, x.clone())[0] == 11
    assert program(x, device.tensor(x))[0] == 11
    for a, b in [(x, x + 1), (device.tensor(x * 0), device.tensor(x * -0.0))]:
        with pytest.raises(sl.ArgumentError, match="were one tensor in the export"):
            program(a, b)


def test_written_examples_may_not_overlap(device):
    x = torch.zeros(4)
    with pytest.raises(sl.UnsupportedError, match="shares memory with 'args_1'"):
        compile_function(add_then_read, device, x[:3], x[1:])


class Pair(nn.Module):
    def __init__(self, a, b):
        super().__init__()
        self.register_buffer("a", a)
        self.register_buffer("b", b)

    def forward(self, x):
        self.a[:1].add_(x[:1])
        return self.a + self.b


@pytest.mark.parametrize("views", [lambda z: (z, z), lambda z: (z[:2], z[1:])])
def test_a_written_buffer_may_not_overlap_another(device, views):
    exported = torch.export.export(Pair(*views(torch.zeros(3))), (torch.ones(2),))
    with pytest.raises(sl.UnsupportedError, match="'a', which shares memory with 'b'"):
        shaderloom.torch.compile(exported, device)


def test_buffers_that_are_halves_of_one_tensor(device):
    model, x = Pair(*torch.arange(4.0).reshape(2, 2)), torch.ones(2)
    program = shaderloom.torch.compile(torch.export.export(model, (x,)), device)
    assert [program(x).tolist() for _ in range(2)] == [[3, 4], [4, 4]]


def test_an_example_may_not_be_a_weight(device):
    model = nn.Linear(2, 2)
    with pytest.raises(sl.UnsupportedError, match="'input' is the model's 'weight'"):
        shaderloom.torch.compile(torch.export.export(model, (model.weight,)), device)


def test_outputs_are_new_tensors_with_the_values_after_every_write(device):
    def model(x):
        row, y = x[0], x * 2
        x.add_(1)
        return row, y, y

    x = torch.zeros(2, 2)
    outputs = compile_function(model, device, x)(x)
    assert outputs[0].tolist() == [1, 1]
    assert len({each.data_ptr() for each in (x, *outputs)}) == 4


@pytest.mark.parametrize(
    "move", [nn.Module.share_memory, lambda model: model.weight.untyped_storage().resize_(0)]
)
def test_weights_that_have_moved_are_not_saved(device, tmp_path, move):
    model, x = nn.Linear(64, 64), torch.ones(1, 64)
    program, expected = shaderloom.torch.compile(torch.export.export(model, (x,)), device), model(x)
    move(model)
    torch.testing.assert_close(program(x), expected)
    with pytest.raises(sl.ArgumentError, match="'weight' has moved"):
        program.save(tmp_path / "program")
    assert not list(tmp_path.iterdir())
