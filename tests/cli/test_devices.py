import dataclasses
import json
import os
import subprocess
import sys

import pytest

from shaderloom.cli import main
from shaderloom.core.errors import ArgumentError
from shaderloom.core.profiles import format_profiles, read_profiles
from shaderloom.runtime import list_devices


def test_lists_each_device_and_names_the_default(capsys, monkeypatch):
    monkeypatch.delenv("SHADERLOOM_DEVICE", raising=False)
    assert main(["devices"]) == 0
    out = capsys.readouterr().out
    for index, device in enumerate(list_devices()):
        assert f"{index}: {device.name}" in out
        assert device.driver in out
    assert "Device 0 is the default" in out


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_profiles_read_back_as_the_same_capabilities(capsys, tmp_path, encoding):
    assert main(["devices", "--json"]) == 0
    path = tmp_path / "devices.json"
    path.write_text(capsys.readouterr().out, encoding=encoding)
    for read, real in zip(read_profiles(path), list_devices(), strict=True):
        for field in dataclasses.fields(real):
            assert getattr(read, field.name) == getattr(real, field.name)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda d: d.update(version=2), "version 2"),
        (lambda d: d.pop("format"), "not a device profile"),
        (lambda d: d.update(devices=3), "devices cannot hold 3"),
        (lambda d: d["devices"][0].pop("features"), "lacks 'features'"),
        (lambda d: d["devices"][0].update(vulkan=[1]), "vulkan needs 2"),
        (lambda d: d["devices"][0].update(subgroup_sizes=[]), "empty"),
        (lambda d: d["devices"][0]["limits"].pop("maxImageDimension3D"), "maxImageDimension3D"),
        (lambda d: d["devices"][0]["limits"].update(maxImageDimension3D=0), "not positive"),
    ],
)
def test_a_damaged_profile_is_refused(device, tmp_path, damage, message):
    document = json.loads(format_profiles([device.capabilities]))
    damage(document)
    path = tmp_path / "devices.json"
    path.write_text(json.dumps(document))
    with pytest.raises(ArgumentError, match=message):
        read_profiles(path)


def test_a_missing_or_unparsable_profile_is_refused(tmp_path):
    path = tmp_path / "devices.json"
    with pytest.raises(ArgumentError, match="cannot be read"):
        read_profiles(path)
    path.write_text("{")
    with pytest.raises(ArgumentError, match="not JSON"):
        read_profiles(path)


@pytest.mark.parametrize(
    ("variable", "message"),
    [("VK_DRIVER_FILES", "mesa-vulkan-drivers"), ("SHADERLOOM_VULKAN_LOADER", "cannot be loaded")],
)
def test_a_missing_driver_or_loader_is_explained(tmp_path, variable, message):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    environment.pop("VK_ADD_DRIVER_FILES", None)
    environment[variable] = str(tmp_path / "missing")
    command = [sys.executable, "-m", "shaderloom", "devices"]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 1
    assert message in done.stderr
    assert "Traceback" not in done.stderr
