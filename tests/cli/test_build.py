import pytest

from kernel_projects import FILL, edit, write_project
from shaderloom.cli import COMMANDS, main
from shaderloom.registry import Registry


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "cache"))
    return write_project(tmp_path / "project", FILL)


def test_build_writes_a_library_and_says_what_it_did(project, tmp_path, capsys):
    assert main(["build", str(project)]) == 0
    assert "Built 4 variants from 2 modules (2 compiled)" in capsys.readouterr().out
    assert len(Registry.load(project / "build")) == 4

    only = ["--only", "*value1*", "--only", "*unroll4"]
    assert main(["build", str(project), "-o", str(tmp_path / "out"), "-j", "1", *only]) == 0
    assert "Built 3 variants from 2 modules (0 compiled)" in capsys.readouterr().out
    assert len(Registry.load(tmp_path / "out")) == 3

    assert main(["build", "--prune-cache", "0"]) == 0
    assert not list((tmp_path / "cache").glob("*/modules/*/*"))


def test_an_error_is_one_clean_message(project, capsys):
    edit(project / "variants/fill.yaml", "axes", "axis")
    assert main(["build", str(project)]) == 1
    output = capsys.readouterr()
    assert output.err.startswith(f"error: {project / 'variants/fill.yaml'}:3: 'axis' is not")
    assert (output.out, output.err.count("\n")) == ("", 1)


def test_the_commands_are_listed_and_suggested(capsys):
    assert main([]) == 0
    assert set(capsys.readouterr().out.split()) >= set(COMMANDS)
    with pytest.raises(SystemExit, match="2"):
        main(["biuld"])
    assert "Did you mean 'build'" in capsys.readouterr().err
