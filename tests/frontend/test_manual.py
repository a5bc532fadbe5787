import pytest

from manuals import assert_examples_run


@pytest.mark.exhaustive
def test_the_examples(capsys):
    assert_examples_run("models.md", capsys)
