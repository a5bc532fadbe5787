"""Hugging Face's weights, which the first run downloads."""

import re
import runpy
import sys
from pathlib import Path

import pytest


@pytest.mark.exhaustive
def test_it_generates_text_from_int4(monkeypatch, capsys, tmp_path):
    options = ["--tokens=7", "--quantize=int4", f"--folder={tmp_path}"]
    monkeypatch.setattr(sys, "argv", ["generate.py", *options])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/generate.py"), run_name="__main__")
    printed = capsys.readouterr()
    assert printed.out.startswith("The capital of France is Paris")
    assert int(re.search(r"(\d+) MB of weights", printed.err)[1]) <= 78
