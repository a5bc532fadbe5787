"""Models whose sizes, or Python numbers, come from the values of tensors."""

import math

import pytest
import torch
from torch.export import Dim

import shaderloom as sl
import shaderloom.torch
from torch_models import Function, assert_matches_eager, compile_function, export_function


def assigned(x):
    y = x.clone()
    y[x > 0] = x[x > 0].cumsum(0)
    return y


def checked_length(x):
    length = (x[:, 0] > 0).sum().item()
    torch._check(length >= 0)
    torch._check(length <= 8)
    return torch.arange(length) + x[0, 0], length


def experts_in_a_loop(x):
    out = torch.zeros_like(x)
    for expert in range(3):
        (rows,) = torch.where(x.argmax(1) == expert)
        out.index_add_(0, rows, x[rows] @ x[:1].T.expand(3, 3) * (expert + 1))
    return out


def split_by_counts(x):
    first = (x[:, 0] > 0).sum()
    return [each.sum(0) for each in x.split(torch.stack([first, x.shape[0] - first]).tolist())]


MODELS = {
    "mask": lambda x: x[x[:, 0] > 0].softmax(-1),
    "slice": lambda x: x[: (x[0, 0] * 3).long().item()] * 2,
    "float": lambda x: x / x.abs().max().item() + x[0, 0].item() * 2,
    "nonzero": lambda x: (x > 0).nonzero(),
    "masked_select": lambda x: x.masked_select(x[:, :1] > 0),
    "twice": lambda x: (y := x[x > -1])[y < 1],
    "assigned": assigned,
    "checked": checked_length,
    "experts": experts_in_a_loop,
    "split": split_by_counts,
    "select": lambda x: x[x[:, 0].argmax().item()],
    "scalar": lambda x: x + (x.sum() * 5).long().item(),
    "truth": lambda x: x * (x[0, 0] > 0).item(),
    "floored": lambda x: x + math.floor(x[0, 0].item()),
    "repeats": lambda x: x.repeat_interleave((x[:, 0] > 0) * 2, 0),
    "sorted": lambda x: x[x > 0].sort().values,
    "pairs": lambda x: (y := x[x[:, 0] > 0]) @ y.T,
    "unique": lambda x: x.round().long().unique(return_inverse=True, return_counts=True),
    "bincount": lambda x: x.argmax(1).bincount(),
}
USUAL = ("mask", "slice", "float")


@pytest.mark.parametrize(
    "name", [x if x in USUAL else pytest.param(x, marks=pytest.mark.exhaustive) for x in MODELS]
)
def test_every_call_gives_eager_s_sizes(device, name):
    function, sizes = MODELS[name], [{0: Dim("rows", min=2, max=8)}]
    program = compile_function(function, device, torch.randn(5, 3), sizes=sizes)
    for x in (torch.randn(8, 3), torch.rand(2, 3), -torch.rand(4, 3), torch.randn(5, 3)):
        torch.testing.assert_close(program(x), function(x))


def test_torch_s_checks_are_kept_in_a_file(device, tmp_path):
    def three_largest(x):
        positive = x[x > 0]
        torch._check(positive.shape[0] % 3 == 0)
        torch._check(positive.shape[0] >= 6)
        return positive.reshape(-1, 3).topk(2, 0).values

    torch.export.save(export_function(three_largest, torch.ones(9)), tmp_path / "model.pt2")
    program = shaderloom.torch.compile(torch.export.load(tmp_path / "model.pt2"), device)
    assert_matches_eager(program, three_largest, torch.arange(9.0) - 2)
    with pytest.raises(sl.ArgumentError, match=r"traced for .* and got u0 = 7"):
        program(torch.arange(9.0) - 1)


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["mask", "checked", "experts"])
def test_the_backend(device, name):
    options = {"backend": "shaderloom", "fullgraph": True, "options": {"device": device}}
    compiled = torch.compile(Function(MODELS[name]), **options)
    for x in (torch.randn(8, 3), -torch.rand(8, 3)):
        torch.testing.assert_close(compiled(x), MODELS[name](x))


def test_a_size_that_float32_would_round_is_refused(device):
    def tenths(x):
        return x[: math.floor(x[0].item() * 10)]

    x = torch.full((9,), 0.7)
    with pytest.raises(sl.UnsupportedError, match="Compute on the tensor first"):
        compile_function(tenths, device, x)
    assert_matches_eager(compile_function(tenths, device, x, fallback=True), tenths, x)


def test_a_float_is_compared_as_python_does(device):
    def function(x):
        return x * (x[0].item() > 0.1), x * (x[1].item() >= 0.7)

    x = torch.tensor([0.1, 0.7])
    assert_matches_eager(compile_function(function, device, x), function, x)


def test_branches_of_different_shapes_are_refused(device):
    def function(x):
        return torch.cond(x.sum() > 0, lambda x: x[x > 0], lambda x: x[x < 0], (x,))

    with pytest.raises(sl.UnsupportedError, match="different shapes"):
        compile_function(function, device, torch.ones(3))


def twelfths(x):
    count = (x > 0).sum().item()
    torch._check(count >= 1)
    return x * (12 // count)


@pytest.mark.exhaustive
@pytest.mark.parametrize(
    "branch",
    [
        lambda x: x - x[x > 0].max(),
        twelfths,
        lambda x: x.sqrt().histc(3),
        lambda x: x.masked_scatter(x < 0, x[:1] * 2),
    ],
)
def test_a_branch_that_is_not_taken_does_not_raise(device, branch):
    def function(x):
        return torch.cond((x > 0).all(), branch, lambda x: x * 5, (x,))

    program = compile_function(function, device, torch.ones(3))
    for x in (-torch.rand(3), torch.rand(3)):
        torch.testing.assert_close(program(x), branch(x) if x[0] > 0 else x * 5)


@pytest.mark.exhaustive
@pytest.mark.skipif(torch.__version__ < "2.13", reason="torch cannot export it at a dynamic size")
def test_a_huge_bound_that_torch_infers_is_not_reserved(device):
    def function(x):
        return x.quantile(0.9, dim=0)

    program = compile_function(function, device, torch.randn(4, 4), sizes=[{0: Dim.AUTO}])
    assert program.memory().reserved_bytes < 512 << 20
    assert_matches_eager(program, function, torch.randn(9, 4))
