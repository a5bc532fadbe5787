"""`shaderloom test`."""

import json
import subprocess
import sys

import pytest

from kernel_projects import python_environment
from shaderloom import standard
from shaderloom.cli import main


@pytest.fixture
def shaderloom_test(tmp_path):
    def run(*words):
        return subprocess.run(
            [sys.executable, "-m", "shaderloom", "test", *words],
            cwd=tmp_path,
            env=python_environment(),
            capture_output=True,
            text=True,
        )

    return run


def test_a_new_project_passes_and_is_left_untouched(tmp_path, shaderloom_test):
    main(["new", str(tmp_path / "build")])
    (tmp_path / "pytest.ini").write_text("[pytest]\naddopts = --meant-for-another-project")
    before = set(tmp_path.rglob("*"))

    done = shaderloom_test("-v", "build", "--variant-report", "report.json")
    assert done.returncode == 0, done.stdout + done.stderr
    assert "axpy.yaml::axpy_float32_texture_logical_bfloat16 PASSED" in done.stdout
    assert len(json.loads((tmp_path / "report.json").read_text())["variants"]) == 10
    assert set(tmp_path.rglob("*")) - before == {tmp_path / "report.json"}


def test_a_broken_kernel_fails(tmp_path, shaderloom_test):
    main(["new", str(tmp_path / "p")])
    template = tmp_path / "p" / "shader_templates" / "axpy.glsl"
    template.write_text(template.read_text().replace("+ y_load4", "- y_load4"))
    done = shaderloom_test("p", "-x")
    assert done.returncode == 1
    assert "elements are wrong" in done.stdout


def test_without_a_folder_it_tests_the_standard_library(shaderloom_test):
    done = shaderloom_test("--collect-only")
    assert f"rootdir: {standard.ROOT}\n" in done.stdout
    assert "<VariantTest " in done.stdout


@pytest.mark.parametrize(
    ("name", "message"), [("missing", "is not a folder"), (".", "is not a kernel project")]
)
def test_a_wrong_folder_is_refused(tmp_path, capsys, name, message):
    assert main(["test", str(tmp_path / name)]) == 1
    assert message in capsys.readouterr().err


def test_help_is_its_own(capsys):
    assert main(["test", "--help"]) == 0
    assert "--variant-seed" in capsys.readouterr().out
