from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.build import build_project

# These kernels are fixtures, with no tests of their own.
collect_ignore = ["project"]


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    out = tmp_path_factory.mktemp("launch") / "library"
    return build_project(Path(__file__).with_name("project"), out).out


@pytest.fixture(scope="session")
def lib(built):
    return sl.load(built)


@pytest.fixture
def whole():
    """Small whole numbers, on which every order of sums and every float dtype agree."""
    random = np.random.default_rng(0)
    return lambda *shape, dtype="float32": random.integers(-4, 5, shape).astype(dtype)
