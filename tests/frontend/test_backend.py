"""`torch.compile(model, backend="shaderloom")`."""

import numpy as np
import pytest
import torch
from torch import nn
from torch._dynamo import graph_break

import shaderloom.torch
from torch_models import assert_matches_eager


@pytest.fixture
def programs(monkeypatch):
    """Every program that is made."""
    made, make = [], shaderloom.torch.TorchProgram

    def spy(*args):
        made.append(make(*args))
        return made[-1]

    monkeypatch.setattr("shaderloom.torch.runner.TorchProgram", spy)
    torch.compiler.reset()
    return made


def compiled(model, device, dynamic=None, **options):
    options["device"] = device
    return torch.compile(model, backend="shaderloom", dynamic=dynamic, options=options)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project, self.scale = nn.LayerNorm(16), nn.Linear(16, 48), 0.25

    def forward(self, x):
        q, k, v = self.project(self.norm(x)).unflatten(-1, (3, 2, 8)).permute(2, 0, 3, 1, 4)
        heads = nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        return x + heads.transpose(1, 2).flatten(2) * self.scale


def test_one_program_serves_every_length(device, programs):
    model = Block()
    function = compiled(model, device, dynamic=True)
    for length in (3, 8, 40):
        assert_matches_eager(function, model, torch.randn(2, length, 16))
    (program,) = programs
    assert program.memory().constant_bytes >= model.project.weight.nbytes
    assert "scaled_dot_product_attention" in program.explain()


def test_other_and_changed_weights_are_seen(device, programs):
    x, first, second = torch.randn(2, 4), nn.Linear(4, 4), nn.Linear(4, 4)
    functions = {model: compiled(model, device) for model in (first, second)}
    for model in (first, second, first):
        assert_matches_eager(functions[model], model, x)
    assert len(programs) == 2
    first.load_state_dict(second.state_dict())
    assert_matches_eager(functions[first], second, x)


def test_a_written_buffer_is_updated(device, programs):
    class Counter(nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("total", torch.zeros(2))

        def forward(self, x):
            return self.total.add_(x) * 2

    model = Counter()
    function = compiled(model, device)
    assert [function(torch.ones(2))[0].item() for _ in range(4)] == [2, 4, 6, 8]
    assert model.total.tolist() == [4, 4]
    assert len(programs) <= 2


def test_options(device, programs):
    x = torch.rand(4)
    with pytest.raises(shaderloom.UnsupportedError, match="lgamma"):
        compiled(torch.lgamma, device)(x)
    assert_matches_eager(compiled(torch.lgamma, device, fallback=True), torch.lgamma, x)
    with pytest.raises(Exception, match="Did you mean 'storage'"):
        compiled(torch.neg, device, storag="texture")(x)


def write_through_a_row(x):
    y = x * 2
    row = y[0]
    graph_break()
    row.add_(1)
    return (y,)


def write_through_one_of_two(x):
    first, second = (x * 2).flatten().unfold(0, 4, 2)[:2]
    graph_break()
    first.add_(1)
    return (second,)


def write_to_an_input_through_a_view(x):
    columns, y = x.T[1:], x + 1
    graph_break()
    columns.zero_()
    return x, y


def flatten_a_transpose(x):
    y = (x * 2).T
    graph_break()
    return (y.T.view(-1),)


def read_beyond_a_slice(x):
    y = (x * 2)[1:]
    graph_break()
    return (y.as_strided((2,), (1,), 0),)


def many_layouts(x):
    y, image = x.T + 1, x[None, :, :, None].repeat(1, 1, 1, 2)
    last = image.contiguous(memory_format=torch.channels_last).relu()
    return y, y, y[:1].expand(3, -1), *y.split(2), x * 2, x * 2, last, x[1:], y.sum(0).detach()


def layouts(tensors):
    storages = [each.untyped_storage().data_ptr() for each in tensors]
    return [
        (x.tolist(), x.stride(), x.storage_offset(), storages.index(storage))
        for x, storage in zip(tensors, storages, strict=True)
    ]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    "function",
    [
        write_through_a_row,
        write_through_one_of_two,
        write_to_an_input_through_a_view,
        flatten_a_transpose,
        read_beyond_a_slice,
        many_layouts,
    ],
)
def test_outputs_have_the_aliasing_and_strides_of_eager(device, programs, function, dynamic):
    ours = compiled(function, device, dynamic)
    for rows in (2, 5)[: 1 + dynamic]:
        x, same = (torch.arange(rows * 3.0).reshape(rows, 3).clone() for _ in range(2))
        assert layouts([x, *ours(x)]) == layouts([same, *function(same)])
    assert programs


def add_then_read(a, b):
    return a.add_(10) + b, b[1:]


PAIRS = [
    lambda x: (x[:3], x[1:4]),
    lambda x: (x[2:5], x[1:4]),
    lambda x: (x[:3].clone(), x[1:4]),
    lambda x: (x[:5].detach(), x[1:6]),
    lambda x: (x[:6:2], x[1:7:2]),
]


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize("first", [0, 2, 4])
def test_inputs_may_overlap_differently_in_each_call(device, programs, dynamic, first):
    ours = compiled(add_then_read, device, dynamic)
    for length, pair in enumerate(PAIRS[first:] + PAIRS[:first], 7):
        x, same = torch.arange(float(length)), torch.arange(float(length))
        assert layouts([x, *ours(*pair(x))]) == layouts([same, *add_then_read(*pair(same))])
    count = len(programs)
    ours(*pair(x))
    assert len(programs) == count


def test_each_call_writes_through_its_own_row(device, programs):
    def function(x, index):
        y = x * 2
        row = y[index]
        graph_break()
        row.add_(1)
        return y

    ours, x = compiled(function, device), torch.arange(12.0).reshape(6, 2)
    for index in (0, 2, 3, 1):
        assert torch.equal(ours(x, index), function(x, index))


def test_storages_that_overlap_are_refused(device, programs):
    array = np.zeros(4, np.float32)
    with pytest.raises(shaderloom.ArgumentError, match="shares memory"):
        compiled(add_then_read, device)(torch.from_numpy(array[:3]), torch.from_numpy(array[1:]))
    assert not array.any()


def test_an_offset_that_as_strided_would_miss_is_refused(device, programs):
    ours, x = compiled(lambda x: x.as_strided((2,), (1,), 1) * 2, device), torch.arange(8.0)
    assert ours(x[:4]).tolist() == [2, 4]
    with pytest.raises(shaderloom.UnsupportedError, match="offset"):
        ours(x[4:])


def scale_in_place(model):
    with torch.inference_mode():
        model.weight.mul_(2)


CHANGES = {
    "load_state_dict": torch.inference_mode()(
        lambda model: model.load_state_dict(nn.Linear(4, 4).state_dict())
    ),
    "in place": scale_in_place,
    "one element of data": torch.inference_mode()(lambda model: model.weight.data[1, 2].add_(1)),
    "new data": lambda model: setattr(model.bias, "data", model.bias.data + 1),
    "numpy": lambda model: model.weight.detach().numpy().__imul__(2),
}


@pytest.mark.parametrize("inference", [False, True])
@pytest.mark.parametrize("change", CHANGES)
def test_no_change_to_a_weight_is_missed(device, programs, change, inference):
    with torch.inference_mode(inference), torch.no_grad():
        model, x = nn.Linear(4, 4), torch.randn(2, 4)
        function = compiled(model, device)
        for _ in range(3):
            assert_matches_eager(function, model, x)
            assert_matches_eager(function, model, x)
            CHANGES[change](model)
    assert len(programs) == 3


def test_a_weight_that_numpy_shares_is_read_in_each_call(device, programs, caplog):
    array = np.zeros((4 << 20, 1), np.float32)
    model = nn.Embedding.from_pretrained(torch.from_numpy(array))
    function = compiled(model, device)
    assert function(torch.tensor([7])).item() == 0
    array[7] = 1
    assert function(torch.tensor([7])).item() == 1
    assert "16 MiB of weights share memory" in caplog.text


def test_other_weights_are_not_read_again(device, programs, monkeypatch):
    def tied(x):
        y = model(x.add_(1))
        graph_break()
        return model(y)

    model, x = nn.Linear(4, 4), torch.randn(2, 4)
    function = compiled(tied, device)
    function(x), function(x)
    monkeypatch.delattr("xxhash.xxh3_128_intdigest")
    function(x)
    assert len(programs) == 2


def test_force_fp16_does_not_narrow_bits_that_are_viewed(device):
    options = {"device": device, "force_fp16": True}
    bits = torch.compile(lambda x: (x * 2).view(torch.int32), backend="shaderloom", options=options)
    x = torch.tensor([0.1, 1e6])
    assert torch.equal(bits(x), (x * 2).view(torch.int32))
