"""The runtime on a Vulkan device that the application has made."""

import pytest

import shaderloom as sl
from c_harnesses import PLAIN, harness, run
from shaderloom.core.environment import switch

pytestmark = pytest.mark.exhaustive


@pytest.mark.parametrize("features", ["with", "without"])
def test_it_uses_only_what_the_application_has_enabled(device, features, tmp_path):
    with sl.Graph(device) as graph:
        x = graph.input("x", 1, "float16")
        graph.compile(x + x).export(tmp_path / "double.slp", ["vulkan-1.1", device])
    # The layer's messages would be among the lines.
    layers = "VK_LAYER_KHRONOS_validation" * switch("SHADERLOOM_VALIDATE")
    printed = run(
        harness("adopt", PLAIN), tmp_path / "double.slp", features, VK_INSTANCE_LAYERS=layers
    )
    is_narrow = features == "without" and "storageBuffer16BitAccess" in device.capabilities.features
    assert printed == f"3 on {'vulkan-1.1' if is_narrow else device.name}\n" * 2
