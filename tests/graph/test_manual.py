from manuals import assert_examples_run


def test_the_examples(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert_examples_run("graphs.md", capsys)
