"""`torch.compile(model, backend="shaderloom")`."""

import pytest
import torch
from torch import nn

import shaderloom.torch
from torch_models import assert_matches_eager


@pytest.fixture
def programs(monkeypatch):
    """Every program that is made."""
    made, make = [], shaderloom.torch.TorchProgram

    def spy(*args):
        made.append(make(*args))
        return made[-1]

    monkeypatch.setattr("shaderloom.torch.backend.TorchProgram", spy)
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
