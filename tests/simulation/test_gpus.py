"""The packaged profiles, and the drivers that they came from."""

import json
import shutil
import subprocess

import pytest

from shaderloom.core.features import KNOWN_FEATURES, extensions_for, without
from shaderloom.core.profiles import profile_names, read_profiles
from shaderloom.simulation import GPUS, python_command
from shaderloom.simulation.bundles import STABLE

OPEN = """
import json
import shaderloom as sl
from shaderloom.runtime import list_devices

sl.Device().close()
print(json.dumps([[each.name, each.kind, sorted(each.extensions)] for each in list_devices()]))
"""
STATISTICS = "VK_KHR_pipeline_executable_properties"


def test_every_gpu_has_a_profile():
    assert set(GPUS) <= set(profile_names())


@pytest.mark.parametrize("name", profile_names())
def test_a_profile_agrees_with_itself(name):
    [device] = read_profiles(name)
    assert device.features <= KNOWN_FEATURES
    assert without(device.features, ()) == device.features
    assert set(extensions_for(device.features, device.vulkan)) <= device.extensions


@pytest.mark.exhaustive
@pytest.mark.skipif(not shutil.which("apt-get"), reason="needs apt")
@pytest.mark.parametrize(
    # Backports move, so .ci/run tries those GPUs by itself. One Pi stands for qemu.
    "name",
    [n for n, gpu in GPUS.items() if gpu.driver.suite == STABLE and n != "raspberry-pi-4"],
)
def test_a_gpu_opens_alone_and_in_silence(name):
    command, environment = python_command(name, ["-c", OPEN])
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr) == (0, "")
    [(found, kind, extensions)] = json.loads(done.stdout)
    [profile] = read_profiles(name)
    assert kind == profile.kind
    # A later Mesa may add to a name.
    assert found.split()[0] == profile.name.split()[0]
    assert STATISTICS in extensions
