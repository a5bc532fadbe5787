"""docs/operators.md: its table is current, and its examples run."""

import math
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
import torch

import shaderloom as sl
from kernel_projects import write_project
from manuals import blocks, read_page, run_example
from shaderloom.cli import main
from shaderloom.testing.compare import assert_matches

ROOT = Path(__file__).parents[2]
MANUAL = read_page("operators.md")


def blocks_under(section, language):
    return blocks(MANUAL.split(f"# {section}\n")[1].split("\n## ")[0], language)


def test_the_table_is_current(device):
    current = runpy.run_path(str(ROOT / "scripts/operator_table.py"))["current_manual"](device)
    assert current == MANUAL, "Regenerate it: ./run python scripts/operator_table.py"


def test_the_first_example(capsys):
    (code,) = blocks_under("Operators", "python")
    run_example(code, capsys)


@pytest.mark.parametrize("copies_the_standard_file", [False, True])
def test_a_new_operator_is_one_row(tmp_path, monkeypatch, capsys, copies_the_standard_file):
    section = "A new elementwise operator is one YAML row"
    (family,), (code,) = (blocks_under(section, each) for each in ("yaml", "python"))
    assert "softsign" not in dir(sl.ops)
    if copies_the_standard_file:
        standard = (ROOT / "src/shaderloom/variants/elementwise.yaml").read_text(encoding="utf-8")
        family = standard.replace("      abs: ", f"{family.splitlines()[-1]}\n      abs: ", 1)
        code = code.replace('sl.load(".")', 'sl.load("build")')
    monkeypatch.chdir(write_project(tmp_path, {"variants/elementwise.yaml": family}))
    assert main(["build", ".", "--only", "unary_softsign_*"]) == 0
    run_example(code, capsys)

    x = torch.randn(5, 7, generator=torch.Generator().manual_seed(0)).T
    with sl.Device(registry=sl.Registry.standard() | sl.Registry.load("build")) as device:
        assert device.supports("softsign", "bfloat16", "texture")
        for each, storage in [(x, "texture"), ((9 * x).int(), "buffer")]:
            result = device.tensor(each, storage).softsign()
            assert_matches(result, torch.nn.functional.softsign(each), ulp=4)
        assert_matches(device.tensor([1.0]).exp(), np.float32([np.e]), ulp=4)


def answer(expression, library, make):
    dtypes = {"f32": torch.float32, "f16": torch.float16, "i8": torch.int8}
    names = {name: getattr(library, name) for name in set(dir(sl.ops)) & set(dir(torch))}
    names |= {name: lambda *v, d=d: make(torch.tensor(v, dtype=d)) for name, d in dtypes.items()}
    refusal = sl.Error if library is sl.ops else RuntimeError
    try:
        return repr(eval(expression, names | {"inf": math.inf}).item())
    except refusal:
        return "refused"


def test_the_listed_disagreements_hold_in_both(device):
    claims = re.findall(r"\| `([^`]+)` is `([^`]+)` ", MANUAL)
    assert len(claims) >= 18
    assert [(code, answer(code, torch, torch.clone)) for code, _ in claims] == claims
    assert [(code, answer(code, sl.ops, device.tensor)) for code, _ in claims] == claims
