"""Whatever fails under the C runtime, it says so, leaks nothing and goes on where it can."""

import numpy as np
import pytest

from c_harnesses import NATIVE, PLAIN, SANITIZED, harness, replay, rows_program, run, scale_program
from shaderloom.core.environment import switch

# Some of the calls that must have failed, for a run to have proved anything.
VULKAN_CALLS = {
    *("vkCreateInstance", "vkCreateDevice", "vkAllocateMemory", "vkCreateImageView"),
    *("vkCreateComputePipelines", "vkAllocateDescriptorSets", "vkGetPipelineCacheData"),
    *("vkEndCommandBuffer", "vkQueueSubmit", "vkWaitForFences"),
}
CALLS = {
    "device": VULKAN_CALLS,
    "host": {"calloc"},
    "lost": VULKAN_CALLS,
    "exhausted": VULKAN_CALLS | {"calloc"},
}
# So many launches that a first run is submitted in three parts.
LONG = 130


@pytest.fixture(scope="module")
def exercise(device, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exercise")

    def exercise(compiler, driver, mode, negations=0):
        """Return the calls that were made to fail, one in each life of a device."""
        program = harness("exercise", compiler)
        files = folder / f"{negations}.slp", folder / "pipelines"
        if not files[0].exists():
            rows_program(device, negations).export(files[0], [device, "vulkan-1.1"])
        printed = run(program, *files, driver, mode, **variables_for(device))
        assert "Validation" not in printed
        return printed.split()

    return exercise


def variables_for(device):
    layers = "VK_LAYER_KHRONOS_validation" * switch("SHADERLOOM_VALIDATE")
    return {
        "SHADERLOOM_DEVICE": device.name,
        "VK_INSTANCE_LAYERS": layers,
        # What a driver's globals point to would seem leaked once it is unloaded.
        "VK_LOADER_DISABLE_DYNAMIC_LIBRARY_UNLOADING": "1",
        "LSAN_OPTIONS": f"suppressions='{NATIVE}/leaks.txt':print_suppressions=0",
    }


@pytest.mark.parametrize("mode", CALLS)
def test_each_call_fails_in_turn(exercise, mode):
    failed = exercise(PLAIN, "null", mode)
    assert set(failed) >= CALLS[mode]
    assert len(failed) > 50


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", CALLS)
def test_each_call_fails_while_a_long_run_is_under_way(exercise, mode):
    failed = exercise(SANITIZED, "null", mode, LONG)
    assert len(failed) > len(exercise(SANITIZED, "null", mode))


@pytest.mark.exhaustive
@pytest.mark.parametrize("mode", ["device", "host"])
def test_after_running_out_of_memory_a_retry_is_right(exercise, mode):
    assert set(exercise(PLAIN, "real", mode)) >= CALLS[mode]


@pytest.mark.exhaustive
def test_the_sanitizers_find_nothing_in_the_life_of_a_device(exercise):
    assert exercise(SANITIZED, "real", "none", LONG) == []


@pytest.mark.exhaustive
def test_the_sanitizers_find_nothing_in_a_decoder(device, tmp_path):
    command = [harness("replay", SANITIZED)]
    printed, pairs = replay(command, device, None, tmp_path, **variables_for(device))
    assert printed == f"{device.name}\n"
    for actual, expected in pairs:
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.exhaustive
def test_every_cut_and_every_changed_byte_is_refused(device, tmp_path):
    scale_program(device).export(path := tmp_path / "scale.slp", "vulkan-1.1")
    size = path.stat().st_size
    # One cut and two changes for each byte, from a path and from memory.
    assert int(run(harness("damage", SANITIZED), path)) == 6 * size
