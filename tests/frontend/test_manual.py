import pytest

from manuals import assert_examples_run


@pytest.mark.exhaustive
@pytest.mark.parametrize("page", ["models.md", "generation.md"])
def test_the_examples(page, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert_examples_run(page, capsys)
