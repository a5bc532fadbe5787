import sys

import pytest


@pytest.fixture(autouse=True)
def settable_torch_flags(monkeypatch):
    """Importing torch's OpInfo, as other tests do, freezes the flags that benchmarks set."""
    if backends := sys.modules.get("torch.backends"):
        monkeypatch.setitem(
            backends.flags_frozen.__globals__, "__allow_nonbracketed_mutation_flag", True
        )
