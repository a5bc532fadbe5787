"""`shaderloom new`."""

import runpy
import tomllib

import pytest

from shaderloom.cli import main


def test_the_project_builds_and_its_script_runs(tmp_path, capsys):
    project = tmp_path / "deep" / "mes noyaux é"
    assert main(["new", str(project)]) == 0
    assert main(["build", str(project)]) == 0
    assert "Built 10 variants from 6 modules" in capsys.readouterr().out
    runpy.run_path(str(project / "main.py"))
    assert "= [ 1.  3.  5.  7.  9. 11.]" in capsys.readouterr().out


@pytest.mark.parametrize("name", ["taken", "taken/reference.py", "taken/reference.py/inside"])
def test_nothing_is_overwritten(tmp_path, capsys, name):
    mine = tmp_path / "taken" / "reference.py"
    mine.parent.mkdir()
    mine.write_text("mine")
    assert main(["new", str(tmp_path / name)]) == 1
    assert str(tmp_path / name) in capsys.readouterr().err
    assert [path.read_text() for path in mine.parent.iterdir()] == ["mine"]


def test_a_fresh_repository_counts_as_empty(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    assert main(["new", str(tmp_path)]) == 0
    assert (tmp_path / ".gitignore").read_text() == "mine"
    assert (tmp_path / "variants" / "axpy.yaml").is_file()


@pytest.mark.parametrize(("name", "package"), [("My-Kernels", "my_kernels"), ("a.b_2", "a_b_2")])
def test_a_package_is_named_after_its_folder(tmp_path, monkeypatch, name, package):
    (folder := tmp_path / "it's é" / name).mkdir(parents=True)
    monkeypatch.chdir(folder)
    assert main(["new", "--package", "."]) == 0
    assert tomllib.loads((folder / "pyproject.toml").read_text())["project"]["name"] == name
    assert (folder / "src" / package / "__init__.py").is_file()
    assert main(["build", "."]) == 0


@pytest.mark.parametrize(
    "name", ["class", "Shaderloom", "json", "numpy", "3d", "a b", 'a"b', "é", "a-", "a\n", "_a"]
)
def test_a_name_that_no_package_can_have_is_refused(tmp_path, capsys, name):
    assert main(["new", "--package", str(tmp_path / name)]) == 1
    assert f"{name!r} cannot be the name of a package" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
