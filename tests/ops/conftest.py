import pytest

from shaderloom.testing.validation import open_device


@pytest.fixture(scope="session")
def opted_in():
    """The default device, taking float64 for float32."""
    with open_device(float64_as_float32=True) as device:
        yield device
