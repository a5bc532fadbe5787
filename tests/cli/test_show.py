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


@pytest.mark.parametrize("flag", ["--disassembly", "--spirv"])
def test_the_disassembly_needs_only_the_library(project, tmp_path, capsys, flag):
    out = str(build_project(project, tmp_path / "out").out)
    assert main(["show", VARIANT, out, flag]) == 0
    text = capsys.readouterr().out
    assert text.startswith("; SPIR-V\n")
    assert "OpDecorate %unroll SpecId 0" in text


def test_without_spirv_dis_it_says_how_to_get_it(project, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert main(["show", VARIANT, str(project), "--disassembly"]) == 1
    assert "no spirv-dis. Install it with `apt install spirv-tools`" in capsys.readouterr().err


def test_a_misspelt_variant_gets_the_nearest(project, capsys):
    assert main(["show", "fill_value2_unrol4", str(project)]) == 1
    assert f"Did you mean '{VARIANT}'" in capsys.readouterr().err
