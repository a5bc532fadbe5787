import pytest

from shaderloom.registry import winners
from shaderloom.registry.registry import forget_device_lookups


@pytest.fixture(autouse=True)
def own_winners(tmp_path, monkeypatch):
    """Keep the winners apart from the user's, while builds still come from the usual cache."""
    monkeypatch.setattr(winners, "cache_root", lambda: tmp_path / "cache")
    forget_device_lookups()
    yield
    forget_device_lookups()
