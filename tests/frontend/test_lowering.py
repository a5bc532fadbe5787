"""ATen calls that are not our operators under their own names, at two sizes from one program."""

import pytest
import torch
from torch.export import Dim
from torch.nn import functional as F

import shaderloom as sl
from shaderloom.ops.families.rows import rows_of
from torch_models import compile_function


def overwritten(key, value):
    def function(x):
        x = x.clone()
        x[key(x)] = value(x)
        return x

    return function


def order(x):
    return torch.arange(x.shape[0]).flip(0)


def image(x):
    return x.reshape(-1, 2, 2, 2)


def filters(*shape):
    return torch.arange(float(torch.Size(shape).numel())).reshape(shape).sin()


GROUPS = {
    "views": {
        "chunk": lambda x: x.chunk(3, 1),
        "unbind": lambda x: torch.stack(x.unbind(1)[::3], -1),
        "narrow": lambda x: x.narrow(0, 1, x.shape[0] - 1).T.contiguous().view(-1),
        "roll": lambda x: x.roll(3, 1),
        "unfold": lambda x: x.unfold(1, 3, 2),
        "as_strided": lambda x: x.as_strided((2, 3), (7, 2), 1),
        "diagonal": lambda x: x[:2].diagonal(1),
        "repeat_interleave": lambda x: x.repeat_interleave(2, 0),
        "factories": lambda x: x.new_ones(x.shape[0], 1) + torch.zeros_like(x) + torch.eye(8)[1],
    },
    "writes": {
        "slice": overwritten(lambda x: (slice(1, None), slice(0, 8, 2)), lambda x: x[1:, :4] * 2),
        "select": overwritten(lambda x: -1, lambda x: 7),
        "mask": overwritten(lambda x: x > 0, lambda x: 0.5),
        "rows": overwritten(lambda x: -1 - order(x), lambda x: x + 1),
        "points": overwritten(lambda x: (order(x), order(x) + 1), lambda x: x[:, 0] * 2),
        "scatter": lambda x: x.scatter(1, order(x)[:, None], -x).scatter(0, order(x)[None, :1], 3),
    },
    "arithmetic": {
        "rsub": lambda x: 1 - x.square(),
        "extremes": lambda x: (x.max(), *x.min(1), *x.max(0, keepdim=True), x.max(-x)),
        "limits": lambda x: (x.clamp_min(0), x.clamp_max(x[0]), F.relu6(x * 5)),
        "diff": lambda x: x.diff(prepend=x[:, :1]),
        "elu": lambda x: (F.elu(x, 0.5), F.selu(x)),
        "masks": lambda x: ((x > 0) & (x < 1) | x.isfinite()).long() << 2 >> 1,
    },
    "statistics": {
        "std": lambda x: (x.std(1), *torch.var_mean(x, 0, correction=0)),
        "norms": lambda x: (F.normalize(x), x.logsumexp(1), F.cosine_similarity(x, x.flip(1))),
        "std_mean": lambda x: torch.std_mean(x, 1),
        "nan": lambda x: (x.log().fmax(x), x.log().fmin(x), x.fmax(x.log()), x.fmin(x.log())),
        "isin": lambda x: torch.isin(x.round(), x[0].round()),
        "log_sigmoid": lambda x: (F.logsigmoid(x), *x.aminmax(dim=1)),
        "loss": lambda x: F.cross_entropy(x, order(x)),
        "one_hot": lambda x: F.one_hot(x.argmax(1), 8),
        "cond": lambda x: torch.cond(x.sum() > 0, lambda x: x + 1, lambda x: x * 2, (x,)),
    },
    "layers": {
        "einsum": lambda x: torch.einsum("ij,kj->ik", x, x),
        "baddbmm": lambda x: torch.baddbmm(x[:1, :1], x[None], x.T[None], beta=0.5, alpha=2),
        "conv1d": lambda x: F.conv1d(x.reshape(-1, 2, 4), filters(3, 2, 3), padding=1),
        "transposed": lambda x: F.conv_transpose2d(image(x), filters(2, 3, 3, 2), None, 2, 1, 1, 2),
        "pool1d": lambda x: (F.max_pool1d(x[None], 3, 2), F.adaptive_avg_pool1d(x[None], 1)),
        "nearest": lambda x: F.interpolate(image(x), scale_factor=2),
        "bilinear": lambda x: F.interpolate(image(x), size=(3, 5), mode="bilinear"),
        "instance_norm": lambda x: F.instance_norm(image(x)),
        "reflect": lambda x: F.pad(x[None], (2, 1), "reflect"),
    },
}
SLOW = ("writes", "statistics", "layers")


@pytest.mark.parametrize(
    "group", [pytest.param(g, marks=[pytest.mark.exhaustive] * (g in SLOW)) for g in GROUPS]
)
def test_a_group_of_operators(device, group):
    def function(x):
        return {name: each(x) for name, each in GROUPS[group].items()}

    sizes = [{0: Dim("rows", min=3, max=6)}]
    program = compile_function(function, device, torch.randn(4, 8), sizes=sizes)
    for x in (torch.randn(3, 8), torch.randn(6, 8)):
        torch.testing.assert_close(program(x), function(x), rtol=1e-5, atol=1e-5)


def test_every_elementwise_row_is_lowered_by_its_name(device):
    calls = [
        (name, getattr(torch.ops.aten, name), count, row.dtypes[0].is_floating_point)
        for family, count in (("unary", 1), ("binary", 2))
        for name, row in rows_of(sl.Registry.standard(), family).items()
        if not row.parameters["internal"] and hasattr(torch.ops.aten, name)
    ]

    def function(x, n):
        return [op(*[x if real else n] * count) for _, op, count, real in calls]

    args = torch.rand(4), torch.arange(4, dtype=torch.int32)
    # With a dynamic size, nothing is recorded until a call.
    sizes = [{0: Dim("n", max=4)}] * 2
    text = compile_function(function, device, *args, sizes=sizes, fuse=False).explain()
    assert len(calls) > 40
    assert [name for name, *_ in calls if f" {name} [" not in text] == []


def test_a_convolution_in_three_dimensions(device):
    model = torch.nn.Conv3d(4, 6, (2, 3, 2), (2, 1, 2), (1, 1, 0), (2, 1, 1), groups=2)
    x = torch.randn(2, 4, 5, 3, 4)
    torch.testing.assert_close(compile_function(model, device, x)(x), model(x))
