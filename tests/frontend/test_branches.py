"""`torch.cond`: both branches run, and only the one that is taken can raise."""

import pytest
import torch
from torch.export import Dim
from torch.nn import functional

import shaderloom as sl
from torch_models import compile_function

TABLE = torch.arange(16.0).reshape(4, 4)
GOOD, BAD = torch.tensor([2]), torch.tensor([9])

INDEXING = {
    "index": lambda x, i: x[i],
    "two indices": lambda x, i: x[i, i],
    "embedding": lambda x, i: functional.embedding(i, x),
    "gather": lambda x, i: x.gather(0, i[None]),
    "index_put": lambda x, i: x.index_put((i,), x[0]),
    "scatter": lambda x, i: x.scatter(1, i[None], 5.0),
}


def guarded(function):
    def model(x, i):
        def taken(x, i):
            return function(x, i).sum()

        return torch.cond(i.max() < 4, taken, lambda x, i: x.sum(), (x, i))

    return model


@pytest.mark.parametrize("name", INDEXING)
def test_a_bad_index_in_the_other_branch(device, name):
    function = INDEXING[name]
    program = compile_function(guarded(function), device, TABLE, GOOD)
    assert program(TABLE, BAD) == TABLE.sum()
    assert program(TABLE, GOOD) == function(TABLE, GOOD).sum()
    with pytest.raises(sl.IndexOutOfRangeError):
        program(TABLE, -BAD)


@pytest.mark.parametrize("dtype", [torch.int64, torch.uint8], ids=str)
def test_a_zero_divisor_in_the_other_branch(any_device, dtype, tmp_path):
    def model(a, b):
        return torch.cond((b == 0).any(), lambda a, b: a + 1, lambda a, b: a // b + a % b, (a, b))

    a, b = torch.tensor([7, 9], dtype=dtype), torch.tensor([2, 4], dtype=dtype)
    program = compile_function(model, any_device, a, b)
    assert program(a, b).tolist() == [4, 3]
    assert program(a, b - 2).tolist() == [8, 10]
    program.save(tmp_path / "model", kernels=False)
    assert sl.Program.load(tmp_path / "model", any_device)(a, b - 2).tolist() == [8, 10]


def test_an_inner_branch_runs_only_if_the_outer_one_does(device):
    def model(x, i):
        return torch.cond(i.min() >= 0, guarded(INDEXING["index"]), lambda x, i: x.max(), (x, i))

    program = compile_function(model, device, TABLE, GOOD)
    assert [program(TABLE, i).item() for i in (GOOD, BAD, -BAD)] == [38, 120, 15]


def test_a_branch_on_a_size(device):
    def model(x, i):
        return torch.cond(x.shape[0] > 9, lambda x, i: x[i], lambda x, i: x.sum(0)[None], (x, i))

    x = torch.arange(12.0)
    program = compile_function(model, device, x, BAD, sizes=({0: Dim("n", max=16)}, None))
    assert [program(x[:n], BAD).item() for n in (12, 4, 1)] == [9, 6, 0]


def test_torch_does_not_run_the_other_branch_on_the_host(device):
    def model(x):
        return torch.cond(x[0, 0] > 0, lambda x: torch.linalg.inv(x).sum(), torch.sum, (x,))

    program = compile_function(model, device, torch.eye(2), fallback=True)
    assert [program(torch.eye(2) * scale).item() for scale in (4, 0)] == [0.5, 0]
