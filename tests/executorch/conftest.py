import pytest

from executorch_sources import SCALE, Tree


@pytest.fixture(autouse=True)
def no_chosen_compiler(monkeypatch):
    monkeypatch.delenv("SHADERLOOM_COMPILER", raising=False)


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path, SCALE)
