import ctypes.util
import gc
import itertools
import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from types import SimpleNamespace

import pytest

from shaderloom.core.errors import DeviceError, DeviceLostError, OutOfMemoryError
from shaderloom.runtime import Device, api

OUT_OF_MEMORY, FAILED, LOST = -2, -3, -4
TIMEOUT = 2
ERRORS = {OUT_OF_MEMORY: OutOfMemoryError, FAILED: DeviceError, LOST: DeviceLostError}
HARMLESS = ("vkDeviceWaitIdle", "vkGetPipelineCacheData")


@pytest.fixture
def use(scale, tmp_path, monkeypatch):
    """Use every part of a device, from opening to closing."""
    monkeypatch.setenv("SHADERLOOM_CACHE", str(tmp_path))

    def run(validate):
        with Device(validate=validate) as device:
            x = device.tensor([1.0])
            device.tensor([1.0], "texture")
            with device.timed(), device.recording() as recording:
                launch = device.prepare(scale, 1, {"count": 1, "alpha": 2})
                recording.launch(launch, [x.memory, x.memory])
                recording.finish().run()
            return x.item()

    return run


def test_a_function_that_always_fails_is_typed_and_leaks_nothing(driver, use):
    assert use(False) == 2
    for name, result in zip(dict.fromkeys(driver.calls), itertools.cycle(ERRORS)):
        driver.fail = {name: result}.get
        if name in HARMLESS:
            assert use(False) == 2
        else:
            with pytest.raises(ERRORS[result]):
                use(False)
        gc.collect(1)
        assert not any(driver.live.values()), name


@pytest.mark.exhaustive
@pytest.mark.parametrize("result", ERRORS)
def test_one_failure_at_each_call_is_typed_and_leaks_nothing(driver, use, device, result):
    validate = device._context.adapter.instance._messenger is not None
    driver.live.clear()
    for index in itertools.count(1):
        driver.calls.clear()
        driver.fail = lambda _, index=index: result if len(driver.calls) == index else None
        try:
            outcome = use(validate)
        except DeviceError as error:
            outcome = type(error)
        if len(driver.calls) < index:
            break
        name = driver.calls[index - 1]
        retried = result == OUT_OF_MEMORY and outcome == 2
        assert retried or outcome == (2 if name in HARMLESS else ERRORS[result]), name
        gc.collect(1)
        assert not any(driver.live.values()), name
    assert index > 50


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
    x, slices = own_device.tensor([1.0]), iter([TIMEOUT] * 2)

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


def test_work_that_was_given_up_is_released_when_it_ends(driver, own_device):
    own_device.tensor([1.0])
    slices, ended = iter([TIMEOUT]), threading.Event()

    def interrupt(name):
        if name == "vkDeviceWaitIdle":
            assert ended.wait(60)
        if name == "vkWaitForFences" and next(slices, None):
            raise KeyboardInterrupt
        return TIMEOUT if name == "vkWaitForFences" else None

    driver.fail = interrupt
    with pytest.raises(KeyboardInterrupt):
        own_device.wait()
    before = set(threading.enumerate())
    own_device.close()
    assert own_device.closed
    assert own_device.stats.handles
    (cleaner,) = set(threading.enumerate()) - before
    ended.set()
    cleaner.join()
    assert not any(driver.live.values())


@pytest.fixture
def python(library):
    """Start a process that has `scale`, and stop it after the test."""
    started = []

    def start(code):
        opening = f"""
            from shaderloom.registry import Registry
            from shaderloom.runtime import Device

            scale = Registry.load({str(library)!r}).lookup("scale", splits=True)
        """
        command = [sys.executable, "-c", textwrap.dedent(opening) + textwrap.dedent(code)]
        environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen(command, env=environment, **pipes))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


@pytest.mark.parametrize("catches", [False, pytest.param(True, marks=pytest.mark.exhaustive)])
def test_ctrl_c_ends_a_wait_and_the_process(python, catches):
    process = python(f"""
        import signal
        from contextlib import suppress

        signal.signal(signal.SIGINT, signal.default_int_handler)
        device = Device()
        with suppress(KeyboardInterrupt) if {catches} else device:
            x = device.tensor([1.0])
            device.dispatch(scale, 1, x=x, out=x, count=1, alpha=1)
            device.wait()
            # Minutes of work on a CPU, and seconds on a GPU, in pieces that no watchdog minds.
            for _ in range(60):
                device.dispatch(scale, (1 << 14, 1 << 13), x=x, out=x, count=1, alpha=1)
            device.flush()
            print("waiting", flush=True)
            device.wait()
    """)
    assert process.stdout.readline() == "waiting\n"
    time.sleep(0.1)
    process.send_signal(signal.SIGINT)
    _, errors = process.communicate(timeout=15)
    if catches:
        assert (process.returncode, errors) == (0, "")
    else:
        assert (process.returncode, errors.count("Traceback")) == (-signal.SIGINT, 1)
        assert errors.endswith("KeyboardInterrupt\n")


def test_exit_is_clean_with_work_in_flight(python):
    process = python("""
        from shaderloom.testing.validation import open_device

        device = open_device()
        x, mapped = device.empty(1 << 16), device.host_memory(4).array
        for _ in range(100):
            device.dispatch(scale, 1 << 14, x=x, out=x, count=1 << 16, alpha=1)
    """)
    assert (process.communicate(timeout=120), process.returncode) == (("", ""), 0)


@pytest.mark.parametrize(
    ("platform", "place", "remedy"),
    [
        ("linux", "libvulkan.so.1", "`apt install libvulkan1`"),
        ("darwin", "/sdk/lib/libvulkan.1.dylib", "`brew install vulkan-loader molten-vk`"),
        ("win32", "vulkan-1.dll", "Install the newest driver"),
    ],
)
def test_no_loader_names_the_remedy(monkeypatch, tmp_path, platform, place, remedy):
    monkeypatch.delenv("SHADERLOOM_VULKAN_LOADER", raising=False)
    monkeypatch.setenv("VULKAN_SDK", "/sdk")
    monkeypatch.setattr(api, "sys", SimpleNamespace(platform=platform, prefix=sys.prefix))
    assert place in api.loader_names()
    monkeypatch.setattr(api, "loader_names", lambda: [str(tmp_path / "missing")])
    with pytest.raises(DeviceError, match=f"No Vulkan 1.1 loader.*{remedy}"):
        api.load_api.__wrapped__()


def test_another_library_is_not_taken_for_a_loader(monkeypatch):
    monkeypatch.setenv("SHADERLOOM_VULKAN_LOADER", ctypes.util.find_library("m"))
    with pytest.raises(DeviceError, match="is not a loader"):
        api.load_api.__wrapped__()


def test_no_driver_names_the_remedy(monkeypatch, tmp_path):
    monkeypatch.delenv("VK_ADD_DRIVER_FILES", raising=False)
    monkeypatch.setenv("VK_DRIVER_FILES", str(tmp_path / "missing"))
    with pytest.raises(DeviceError, match=r"apt install mesa-vulkan-drivers.*VK_DRIVER_FILES"):
        Device()
