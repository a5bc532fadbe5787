from pathlib import Path

import pytest

from shaderloom.build import build_project
from shaderloom.registry import Registry
from shaderloom.testing.validation import open_device

# These kernels are fixtures, with no tests of their own.
collect_ignore = ["project"]


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    out = tmp_path_factory.mktemp("runtime") / "library"
    build_project(Path(__file__).with_name("project"), out)
    return out


@pytest.fixture(scope="session")
def kernels(library):
    return Registry.load(library)


@pytest.fixture(scope="session")
def scale(kernels):
    return kernels.lookup("scale", splits=True)


@pytest.fixture
def own_device():
    """A device that no other test has used."""
    with open_device() as device:
        yield device


@pytest.fixture
def times(scale):
    """Dispatch `out = alpha * x` on tensors or memories."""

    def dispatch(device, x, out, alpha=2.0):
        count = x.nbytes // 4
        device.dispatch(scale, -(-count // 4), x=x, out=out, count=count, alpha=alpha)
        return out

    return dispatch
