"""The manual's plain GLSL family, as an operator and under its own tests."""

import pytest

from kernel_projects import run_python, write_project
from manuals import assert_examples_run, blocks, read_page


@pytest.fixture
def project(tmp_path):
    page = read_page("existing-shaders.md")
    (family,), (shader,) = blocks(page, "yaml"), blocks(page, "glsl")
    files = {"variants/row_sum.yaml": family, "third_party/shaders/row_sum.comp": shader}
    return write_project(tmp_path, files)


def test_the_example_runs(project, monkeypatch, capsys):
    monkeypatch.chdir(project)
    assert_examples_run("existing-shaders.md", capsys)["dev"].close()


def test_it_is_tested_like_a_template(project):
    with (project / "variants/row_sum.yaml").open("a") as file:
        file.write("  test: {reference: 'sums.py:row_sum', special: false}\n")
    reference = "def row_sum(data_a, SQUARES):\n    return (data_a ** (1 + SQUARES)).sum(-1)\n"
    write_project(project, {"sums.py": reference})
    process = run_python("-m", "shaderloom", "test", project, "--variant", "*float32*BLOCK32")
    assert "2 passed" in process.communicate()[0]
