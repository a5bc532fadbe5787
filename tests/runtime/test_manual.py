from manuals import assert_examples_run
from shaderloom.cli import main


def test_the_manual_runs(tmp_path, monkeypatch, capsys):
    assert main(["new", str(tmp_path)]) == 0
    monkeypatch.chdir(tmp_path)
    assert main(["build", "."]) == 0
    assert_examples_run("runtime.md", capsys)
