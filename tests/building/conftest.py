import pytest

from kernel_projects import FILL, installed_compilers, write_project


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path / "cache"))
    monkeypatch.delenv("SHADERLOOM_COMPILER", raising=False)
    return tmp_path / "cache"


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path / "project", FILL)


@pytest.fixture(params=installed_compilers())
def compiler(request):
    return request.param
