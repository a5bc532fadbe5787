"""examples/rms_norm, built in a copy."""

import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import shaderloom as sl
import shaderloom.torch
from torch_models import compile_function


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example") / "rms_norm"
    source = Path(__file__).parents[2] / "examples" / "rms_norm"
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("build"))
    return folder, runpy.run_path(str(folder / "main.py"))


def test_the_script_runs(example):
    ran = subprocess.run([sys.executable, example[0] / "main.py"], capture_output=True, text=True)
    assert (ran.returncode, ran.stdout.count("matches eager")) == (0, 4), ran.stderr


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_the_kernel_takes_any_rows(example, device, dtype):
    folder, op = example[0], example[1]["add_rms_norm"]
    shaderloom.torch.lower(op, sl.load(folder).add_rms_norm)

    def operands(rows, columns):
        return [torch.randn(shape).to(dtype) for shape in [(rows, columns)] * 2 + [(columns,)]]

    rows, columns = torch.export.Dim("rows"), torch.export.Dim("columns")
    sizes = [{0: rows, 1: columns}] * 2 + [{0: columns}]
    program = compile_function(lambda *x: op(*x, 0.01), device, *operands(3, 5), sizes=sizes)
    for shape in [(1, 1), (3, 7), (2, 1001), (0, 4), (4, 0), (65_537, 1)]:
        given = operands(*shape)
        (out, total), (wanted, added) = program(*given), op(*given, 0.01)
        assert torch.equal(total, added)
        torch.testing.assert_close(out, wanted)


def test_the_reference_agrees_with_torch(example):
    reference = runpy.run_path(str(example[0] / "reference.py"))["add_rms_norm"]
    given = {"x": torch.randn(3, 7), "residual": torch.randn(3, 7), "weight": torch.randn(7)}
    results = reference(**{name: x.numpy() for name, x in given.items()}, eps=0.01)
    wanted = example[1]["add_rms_norm"](**given, eps=0.01)
    torch.testing.assert_close(tuple(map(torch.from_numpy, results)), wanted, check_dtype=False)
