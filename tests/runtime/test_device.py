import dataclasses
import gc
import os
import subprocess
import sys
import textwrap
from collections import Counter
from types import SimpleNamespace

import pytest

from shaderloom.core.errors import ArgumentError, DeviceError, DeviceLostError, OutOfMemoryError
from shaderloom.runtime import Device, Tensor, list_devices
from shaderloom.runtime.adapters import Adapter, choose
from shaderloom.runtime.api import Api, load_api
from shaderloom.testing.validation import open_device

OUT_OF_MEMORY, FAILED, LOST = -2, -3, -4


class Driver:
    """Stands between the runtime and Vulkan, to count objects and to make calls fail."""

    def __init__(self, monkeypatch):
        self.live, self.calls, self.fail = Counter(), [], lambda name: None
        self._lib, real_call = load_api().lib, Api.call

        def call(api, name, *arguments, function=None):
            self.calls.append(name)
            if (result := self.fail(name)) is not None:
                function = lambda *_: result  # noqa: E731
            return real_call(api, name, *arguments, function=function)

        monkeypatch.setattr(Api, "call", call)
        monkeypatch.setattr(load_api(), "lib", self)

    def __getattr__(self, name):
        kind = name.replace("ComputePipelines", "Pipeline")
        for prefix in ("vkCreate", "vkAllocateMemory", "vkDestroy", "vkFreeMemory"):
            if name.startswith(prefix):
                change = 1 if prefix in ("vkCreate", "vkAllocateMemory") else -1
                self.live[kind.removeprefix(prefix)] += change
        return getattr(self._lib, name)


@pytest.fixture
def driver(monkeypatch):
    gc.collect()
    return Driver(monkeypatch)


def run_python(code):
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-c", textwrap.dedent(code)]
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=False)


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


def test_a_closed_device_refuses_everything(own_device, times):
    device = own_device
    x, mapped, recording = device.tensor([1.0]), device.host_memory(4), device.recording().finish()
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


def test_a_failure_at_each_call_is_typed_and_leaks_nothing(driver, scale, tmp_path, monkeypatch):
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path))

    def use():
        with Device(validate=False) as device:
            x = device.tensor([1.0])
            device.tensor([1.0], "texture")
            with device.timed(), device.recording() as recording:
                launch = device.prepare(scale, 1, {"count": 1, "alpha": 2})
                recording.launch(launch, [x.memory, x.memory])
                recording.finish().run()
            return x.item()

    assert use() == 2
    for index, name in enumerate(dict.fromkeys(driver.calls)):
        result = (OUT_OF_MEMORY, FAILED, LOST)[index % 3]
        driver.fail = {name: result}.get
        if name in ("vkDeviceWaitIdle", "vkGetPipelineCacheData"):
            assert use() == 2
        else:
            expected = {OUT_OF_MEMORY: OutOfMemoryError, LOST: DeviceLostError}
            with pytest.raises(expected.get(result, DeviceError)):
                use()
        gc.collect(1)
        assert not any(driver.live.values()), name


def test_a_lost_device_stays_lost_and_closes(driver, own_device):
    x = own_device.tensor([1.0])
    driver.fail = {"vkWaitForFences": LOST}.get
    with pytest.raises(DeviceLostError):
        x.numpy()
    driver.fail = {}.get
    with pytest.raises(DeviceLostError):
        own_device.empty(1)
    own_device.close()
    assert not any(driver.live.values())


def test_running_out_of_memory_frees_idle_blocks_and_is_survived(driver, own_device):
    device = own_device
    kept = device.tensor([1.0])
    device.empty(8 << 20)
    driver.fail = {"vkAllocateMemory": OUT_OF_MEMORY}.get
    with pytest.raises(OutOfMemoryError):
        device.empty(16 << 20)
    assert device.stats.device_bytes < 32 << 20
    driver.fail = {}.get
    with pytest.raises(OutOfMemoryError, match=str(1 << 50)):
        device.device_memory(1 << 50)
    assert kept.item() == 1


def test_an_interrupted_wait_can_be_resumed(driver, own_device):
    x, slices = own_device.tensor([1.0]), iter([2, 2])  # VK_TIMEOUT

    def interrupt(name):
        if name == "vkWaitForFences":
            if result := next(slices, None):
                return result
            raise KeyboardInterrupt
        return None

    driver.fail = interrupt
    with pytest.raises(KeyboardInterrupt):
        own_device.wait()
    driver.fail = {}.get
    assert x.item() == 1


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
    for damaged in (whole[:-1], whole[:-1] + bytes([whole[-1] ^ 1]), b""):
        path.write_bytes(damaged)
        assert not loaded()
        assert loaded()
    monkeypatch.setenv("SHADERLOOM_CACHE", str(path))
    assert not loaded()


def test_exit_is_clean_with_work_in_flight(library):
    done = run_python(f"""
        from shaderloom.registry import Registry
        from shaderloom.testing.validation import open_device

        device, scale = open_device(), Registry.load({str(library)!r}).lookup("scale", splits=True)
        x, mapped = device.empty(1 << 16), device.host_memory(4).array
        for _ in range(100):
            device.dispatch(scale, 1 << 14, x=x, out=x, count=1 << 16, alpha=1)
    """)
    assert (done.returncode, done.stderr) == (0, "")


def test_without_a_loader_importing_works_and_opening_explains():
    done = run_python("""
        import sys
        from shaderloom import runtime

        class NoLoader:
            def find_spec(self, name, *_):
                if name == "vulkan":
                    raise OSError("no loader")

        assert "vulkan" not in sys.modules
        sys.meta_path.insert(0, NoLoader())
        runtime.Device()
    """)
    assert "DeviceError: No Vulkan loader was found. Run `" in done.stderr
