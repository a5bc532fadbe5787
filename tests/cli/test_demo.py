"""`shaderloom demo`."""

import re

import shaderloom as sl
from shaderloom import standard
from shaderloom.cli import main


def test_it_builds_runs_and_compares(capsys):
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert "12 variants from 8 SPIR-V modules" in output
    assert len(re.findall(r"axpy_\w+ +\[2.5 4.5 6.5\]", output)) == 6
    assert re.search(r"GLSL's pow +shaderloom", output)
    assert re.search(r"pow\(-2.0, 3.0\) +-8.0 .* -8.0 *\n", output)


def test_a_prebuilt_library_stands_in_for_the_compiler(tmp_path, monkeypatch, capsys):
    sl.Registry.standard()
    (tmp_path / "prebuilt").mkdir()
    monkeypatch.setattr(standard, "ROOT", tmp_path)
    monkeypatch.setenv("SHADERLOOM_COMPILER", "absent-compiler")
    assert main(["demo"]) == 0
    output = capsys.readouterr().out
    assert "Skipped: there is no compiler" in output
    assert output.count("[2.5 4.5 6.5]") == 6
    assert "12 of 12" in output


def test_with_neither_it_asks_for_a_compiler(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(standard, "ROOT", tmp_path)
    monkeypatch.setenv("SHADERLOOM_COMPILER", "absent-compiler")
    assert main(["demo"]) == 1
    assert "absent-compiler" in capsys.readouterr().err
