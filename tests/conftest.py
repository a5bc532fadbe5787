"""Devices for the whole suite, and the rule that a validation message fails a test."""

import gc
import random
import sys

import pytest

from shaderloom.core.environment import switch
from shaderloom.ops.planning import current
from shaderloom.testing.plugin import session_of


def pytest_addoption(parser):
    help_text = "take every OpInfo sample through the torch front end, which takes hours"
    parser.addoption("--every-sample", action="store_true", help=help_text)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What torch and the test modules make lives to the end, so the collector need not walk it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.collect()
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A default run takes one standard variant of each operator or path, and CI takes them all."""
    rows = {}
    for item in items:
        if variant := getattr(item, "variant", None):
            row = variant.family, variant.axes.get("op"), variant.axes.get("path")
            row = ("pairwise",) if variant.family == "pairwise" else row
            # Checked kernels with shared memory take seconds each to compile.
            is_slow = variant.family in ("reduce", "normalize")
            storage = variant.axes.get("storage")
            storage = "buffer" if storage == "mixed" else storage
            rows.setdefault((*row, is_slow or storage), []).append(item)
    for row, alike in rows.items():
        taken = random.Random(repr(row)).choice(alike)
        for item in alike:
            if item is not taken:
                item.add_marker(pytest.mark.exhaustive)


@pytest.fixture(scope="session")
def device(pytestconfig):
    """The default device, which the per-variant tests use too. Do not close it."""
    session = session_of(pytestconfig)
    if not switch("SHADERLOOM_CHECKED"):
        return session.device
    current.note_opened(session.checked_device)
    return session.checked_device


@pytest.fixture(scope="session")
def narrow_device():
    """The default device, with no more than Vulkan 1.1 promises: only 32-bit types, for one."""
    from shaderloom.testing.validation import open_device

    with open_device(like="vulkan-1.1") as device:
        yield device


@pytest.fixture(scope="session", params=["device", "narrow_device"])
def any_device(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(scope="session", params=["buffer", "texture"])
def storage(request):
    return request.param


@pytest.fixture(autouse=True)
def no_validation_messages():
    """A test that provokes a message on purpose must clear `runtime.validation_messages`."""
    yield
    if "shaderloom.runtime" in sys.modules:
        from shaderloom.testing.validation import take_messages

        if messages := take_messages():
            pytest.fail("The validation layer says:\n" + "\n".join(messages), pytrace=False)
