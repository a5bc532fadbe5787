"""The C runtime, on the same physical device as the `device` fixture."""

import itertools
from contextlib import ExitStack

import pytest

from c_binding import Runtime
from c_peer import Pair
from shaderloom.core.dtypes import DTYPES
from shaderloom.core.environment import switch

_runtimes = []


@pytest.fixture(scope="session")
def c_runtime(tmp_path_factory, device):
    """With SHADERLOOM_VALIDATE, each device that its `device()` opens is validated."""
    folder = tmp_path_factory.mktemp("c_runtime")
    _runtimes.append(Runtime(folder, device.name, switch("SHADERLOOM_VALIDATE")))
    yield _runtimes[-1]
    # Leaks are told only as a device closes.
    _require_silence(_runtimes.pop())


@pytest.fixture(scope="session")
def c_device(c_runtime):
    with c_runtime.device() as device:
        yield device


@pytest.fixture
def export_pair(c_device, tmp_path):
    """Exports a program, by default for its own device, and loads it in C."""
    numbers = itertools.count()

    def export(program, target=None, on=c_device):
        program.export(path := tmp_path / f"program{next(numbers)}", target)
        return Pair(program, stack.enter_context(on.load(path)), path)

    with ExitStack() as stack:
        yield export


@pytest.fixture(scope="session")
def narrow_c_device(c_runtime, narrow_device):
    """It holds each dtype as `narrow_device` does."""
    of_dtypes = {name for each in DTYPES.values() for name in each.features}
    lacking = of_dtypes - narrow_device.capabilities.features
    with c_runtime.device(disable=sorted(lacking)) as opened:
        yield opened


@pytest.fixture(autouse=True)
def no_validation_messages_from_c():
    yield
    for runtime in _runtimes:
        _require_silence(runtime)


def _require_silence(runtime):
    if messages := runtime.take_messages():
        pytest.fail(f"The validation layer says of the C runtime:\n{messages}", pytrace=False)
