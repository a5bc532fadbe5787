import pytest

from shaderloom.registry import Registry
from shaderloom.registry.manifest import write_manifest

# The plugin would take the stored project for one to test.
collect_ignore = ["stored"]


@pytest.fixture
def library(tmp_path_factory):
    """Make a registry from records alone: lookup reads no SPIR-V."""

    def library(*records):
        folder = tmp_path_factory.mktemp("library")
        (folder / "manifest.json").write_bytes(write_manifest(records))
        return Registry.load(folder)

    return library
