"""The profiles in the package, devices like them, and the table of drivers."""

from dataclasses import replace

import pytest

import shaderloom as sl
from shaderloom.core.drivers import Driver, find_driver
from shaderloom.core.features import KNOWN_FEATURES
from shaderloom.core.profiles import format_profiles, profile_names, read_profiles
from shaderloom.inspection.default_calls import default_calls
from shaderloom.ops.planning.plan import Plan
from shaderloom.registry import winners
from shaderloom.simulation import GPUS
from shaderloom.testing.validation import open_device
from shaderloom.tuning.store import shipping_target

BUFFERS = "maxPerStageDescriptorStorageBuffers"


def test_each_gpu_and_baseline_has_a_profile_of_known_features():
    assert {*GPUS, "vulkan-1.1", "android-2021", "android-2022"} <= set(profile_names())
    for name in profile_names():
        (profile,) = read_profiles(name)
        assert profile.features <= KNOWN_FEATURES
        assert profile.limits[BUFFERS] >= 4


def test_a_device_has_what_it_shares_with_its_profile(narrow_device, device):
    weak = narrow_device.capabilities
    assert (weak.vulkan, weak.features) == ((1, 1), {"VK_SUBGROUP_FEATURE_BASIC_BIT"})
    assert (weak.limits[BUFFERS], weak.limits["maxComputeWorkGroupSize"]) == (4, (128, 128, 64))
    assert weak.limits["minStorageBufferOffsetAlignment"] == 256
    assert (weak.extensions, weak.cooperative_matrices) == (set(), ())
    assert weak.subgroup_sizes == device.capabilities.subgroup_sizes[:1]
    assert (weak.traits.registers, weak.traits.fast_matrices) == (64, False)


def test_like_takes_files_and_the_environment(tmp_path, monkeypatch):
    both = [*read_profiles("raspberry-pi-5"), *read_profiles("radeon-7900")]
    (tmp_path / "two.json").write_text(format_profiles(both))
    with open_device(like=tmp_path / "two.json", limits={"maxImageDimension3D": 9}) as device:
        limits = device.capabilities.limits
        assert (limits[BUFFERS], limits["maxImageDimension3D"]) == (8, 9)
    monkeypatch.setenv("SHADERLOOM_LIKE", "Android-2022 ")
    with open_device() as device:
        assert device.capabilities.limits[BUFFERS] == 4


def test_a_file_comes_before_a_profile_of_its_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "android-2022").write_text(format_profiles(read_profiles("apple-m1")))
    assert "M1" in read_profiles("android-2022")[0].name


@pytest.mark.parametrize(
    ("like", "message"),
    [
        ("android2022", "Did you mean 'android-2022'.*The profiles are"),
        ("missing.json", "cannot be read"),
        ("", "neither a file nor"),
        (2022, "A profile is a name"),
    ],
)
def test_a_wrong_profile_is_named(like, message):
    with pytest.raises(sl.ArgumentError, match=message):
        sl.Device(like=like)


@pytest.mark.parametrize(
    ("name", "registers", "matrices"),
    [
        ("radeon-7900", 192, True),
        ("lunar-lake", 128, True),
        ("arc-a770", 128, False),
        ("iris-xe", 128, False),
        ("adreno-630", 128, False),
        ("apple-m1", 128, False),
        ("mali-g610", 64, False),
    ],
)
def test_the_table_knows_the_drivers_by_their_real_names(name, registers, matrices):
    traits = read_profiles(name)[0].traits
    assert (traits.registers, traits.fast_matrices) == (registers, matrices)


def test_an_unknown_gpu_gets_the_careful_tiles():
    assert find_driver("Acme 1.0", "Acme GPU") == Driver()
    unknown = replace(read_profiles("radeon-7900")[0], driver="Acme 1.0", name="Acme GPU")
    plan = Plan(unknown, sl.Registry.standard())
    x = plan.empty((4096, 4096), "float16")
    _ = x @ x
    (kernel,) = (each.kernel for each in plan.dispatches)
    assert (kernel.axes["path"], kernel.constants["tile_m"]) == ("tiled", 32)


@pytest.mark.parametrize("name", ["vulkan-1.1", "raspberry-pi-5"])
def test_every_default_call_plans_within_a_profiles_limits(name):
    (profile,) = read_profiles(name)
    for call in default_calls():
        assert call.jobs(plan := Plan(profile, sl.Registry.standard()))
        assert not any(profile.lacks(each.kernel.needs) for each in plan.dispatches)


def test_tuning_keeps_profiles_apart_from_the_device(device, narrow_device):
    assert winners.path_for(narrow_device.capabilities) != winners.path_for(device.capabilities)
    with pytest.raises(sl.ArgumentError, match="is a baseline"):
        shipping_target(device.capabilities, "android-2022")
