import pytest

from kernel_projects import FILL, write_project
from shaderloom.build import build_project
from shaderloom.cli import main

VARIANT = "fill_value2_unroll4"


@pytest.fixture
def project(tmp_path):
    return build_project(write_project(tmp_path / "project", FILL)).out.parent


def test_show_prints_the_interface_needs_and_glsl(project, capsys, monkeypatch):
    monkeypatch.chdir(project)
    assert main(["show", VARIANT]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert "out 0 0 storage_buffer write float32" in lines
    assert "unroll 0 int32 4" in lines
    assert "workgroup size 64 x 1 x 1" in lines
    assert "STORE(unroll, outer(2));" in lines


def test_a_library_away_from_its_project_needs_it_for_glsl(project, tmp_path, capsys):
    out = str(build_project(project, tmp_path / "out").out)
    assert main(["show", VARIANT, out]) == 0
    assert "--project" in capsys.readouterr().out
    assert main(["show", VARIANT, out, "--project", str(project), "--glsl"]) == 0
    assert capsys.readouterr().out.startswith("#version 450\n")


def test_a_misspelt_variant_gets_the_nearest(project, capsys):
    assert main(["show", "fill_value2_unrol4", str(project)]) == 1
    assert f"Did you mean '{VARIANT}'" in capsys.readouterr().err
