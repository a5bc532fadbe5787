import dataclasses
import gc
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from shaderloom.core.errors import (
    ArgumentError,
    DeviceError,
    OutOfMemoryError,
    UnsupportedError,
)
from shaderloom.runtime import Device, Tensor, list_devices
from shaderloom.runtime.adapters import Adapter, choose
from shaderloom.testing.validation import open_device


def test_choice(device, monkeypatch):
    def described(name, kind, driver=""):
        return dataclasses.replace(device.capabilities, name=name, kind=kind, driver=driver)

    best_first = [
        described("GeForce RTX 4090", "discrete"),
        described("Iris Xe", "integrated"),
        described("llvmpipe (LLVM 9)", "cpu", "llvmpipe Mesa 26.10.0"),
        described("llvmpipe (LLVM 15)", "cpu", "llvmpipe Mesa 26.2.3"),
        described("SwiftShader", "cpu"),
    ]
    ranked = sorted(
        best_first[3:] + best_first[:3], key=lambda c: Adapter.rank(SimpleNamespace(capabilities=c))
    )
    assert ranked == best_first
    monkeypatch.setenv("SHADERLOOM_DEVICE", "swift")
    selectors = [None, 1, "1", "4090", "IRIS", "lavapipe"]
    assert [choose(ranked, selector) for selector in selectors] == [4, 1, 1, 0, 1, 2]
    for selector in (5, -1, "radeon"):
        with pytest.raises(DeviceError, match="0: GeForce"):
            choose(ranked, selector)


def test_opening_by_name():
    name = list_devices()[0].name
    with open_device(selector=name.upper()) as device:
        assert device.name == name


def test_disabling_takes_dependent_features_along():
    with open_device(disable=["storageBuffer16BitAccess", "vulkanMemoryModel"]) as device:
        gone = {"storageBuffer16BitAccess", "storagePushConstant16", "cooperativeMatrix"}
        assert not gone & device.capabilities.features
        assert device.capabilities.cooperative_matrices == ()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"disable": ["shaderFloat61"]}, "Did you mean 'shaderFloat"),
        ({"limits": {"maxImageDimension3d": 4}}, "Did you mean 'maxImageDimension3D'"),
        ({"limits": {"maxImageDimension3D": 1 << 30}}, "cannot be raised"),
        ({"limits": {"maxImageDimension3D": 0}}, "positive"),
        ({"limits": {"maxComputeWorkGroupCount": (1, 2)}}, "positive"),
        ({"limits": {"timestampPeriod": 1}}, "not a limit that can be lowered"),
        ({"selector": 0.5}, "index or by part of a name"),
    ],
)
def test_bad_options_leak_nothing(driver, options, message):
    with pytest.raises(ArgumentError, match=message):
        Device(**options)
    assert not any(driver.live.values())


def test_subclasses_choose_the_tensor_class():
    class Rich(Tensor):
        pass

    class Own(Device):
        tensor_class = Rich

    with Own() as device:
        tensor = device.tensor([1])
        assert type(tensor) is type(device.empty(1)) is type(tensor.with_spec(tensor.spec)) is Rich


def test_a_closed_device_refuses_everything(own_device, scale, times):
    device = own_device
    x, mapped, recording = device.tensor([1.0]), device.host_memory(4), device.recording().finish()
    launch, unfinished = device.prepare(scale, 1, {"count": 1, "alpha": 1}), device.recording()
    times(device, x, x)
    device.close()
    device.close()
    assert not device.stats.handles
    for use in (
        x.numpy,
        device.wait,
        device.flush,
        device.recording,
        recording.run,
        unfinished.finish,
        device.timed().__enter__,
        lambda: unfinished.launch(launch, [x.memory] * 2),
        lambda: device.launch(launch, [x.memory] * 2),
        lambda: device.prepare(scale, 1, {"count": 1, "alpha": 1}),
        lambda: device.copy(x.memory, mapped),
        lambda: device.tensor([1.0], "texture"),
        lambda: device.host_memory(4),
        lambda: device.device_memory(4),
        lambda: x.write([1.0]),
        lambda: mapped.array,
        lambda: device.empty(1),
        lambda: times(device, x, x),
    ):
        with pytest.raises(DeviceError, match="closed"):
            use()


def test_a_mapped_array_outlives_its_device(driver):
    with open_device() as device:
        array = device.host_memory(1 << 20).array[4:]
    array[:] = 7
    assert (array == 7).all()
    del array
    assert not any(driver.live.values())


def test_a_dropped_device_closes_itself(driver):
    open_device().tensor([1.0], "texture")
    gc.collect()
    assert not any(driver.live.values())


def test_the_pipeline_cache_is_reused_unless_damaged(tmp_path, monkeypatch, times):
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path))

    def loaded():
        with open_device() as device:
            x = device.tensor([1.0])
            assert times(device, x, x).item() == 2
            return device._engine.pipelines._loaded

    assert not loaded()
    assert loaded()
    (path,) = (tmp_path / "pipelines").iterdir()
    whole = path.read_bytes()
    with open_device() as device:
        # Whole, but written for another driver.
        pipelines = device._engine.pipelines
        data = whole[len(pipelines._header(b"")) :]
        pipelines._identity = b"another driver"
        foreign = pipelines._header(data) + data
    for damaged in (whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]), b"", data, foreign):
        path.write_bytes(damaged)
        assert not loaded()
        assert loaded()
    monkeypatch.setenv("SHADERLOOM_CACHE", str(path))
    assert not loaded()


def test_memory_of_another_device_is_refused_everywhere(device, own_device, scale, times):
    ours, theirs = device.empty(4), own_device.empty(4)
    times(own_device, theirs, theirs)
    launch = device.prepare(scale, 1, {"count": 1, "alpha": 1})
    with device.recording() as recording:
        for target in (device, recording):
            with pytest.raises(ArgumentError, match="another device"):
                target.launch(launch, [ours.memory, theirs.memory])
            with pytest.raises(ArgumentError, match="another device"):
                target.copy(theirs.memory, ours.memory)
            with pytest.raises(ArgumentError, match=r"'x'.*tensor\.memory"):
                target.launch(launch, [ours, ours])


def test_closing_while_threads_work(own_device, times):
    started = threading.Barrier(4)

    def work():
        x = own_device.tensor([1.0])
        started.wait()
        while True:
            x = times(own_device, x, own_device.empty(1), 1)
            assert x.item() == 1

    with ThreadPoolExecutor(3) as pool:
        workers = [pool.submit(work) for _ in range(3)]
        started.wait()
        time.sleep(0.05)
        own_device.close()
    assert all("is closed" in str(worker.exception()) for worker in workers)


def test_the_allocation_count_is_kept_to():
    with open_device(limits={"maxMemoryAllocationCount": 2}) as device:
        kept = [device.device_memory(4 << 20) for _ in range(2)]
        with pytest.raises(OutOfMemoryError, match="maxMemoryAllocationCount"):
            device.device_memory(8 << 20)
        kept.pop()
        assert device.device_memory(8 << 20).nbytes == 8 << 20


def test_small_buffers_give_their_room_to_a_large_one(own_device):
    small = [own_device.device_memory(1 << 16) for _ in range(64)]
    before = own_device.stats.device_bytes
    small.clear()
    own_device.device_memory(before)
    assert own_device.stats.device_bytes == before


@pytest.mark.parametrize(
    "limit",
    [
        "maxPerStageDescriptorStorageBuffers",
        "maxDescriptorSetStorageBuffers",
        "maxPerStageResources",
        "maxComputeWorkGroupSize",
        "maxPushConstantsSize",
    ],
)
def test_a_kernel_beyond_a_limit_is_refused(scale, limit):
    with open_device(limits={limit: 1}) as device, pytest.raises(UnsupportedError, match=limit):
        device.prepare(scale, 1, {"count": 1, "alpha": 1})
