"""What nothing uses is released, and what something does is not."""

import gc
import weakref

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.eager import device as eager_device
from shaderloom.registry import Registry
from shaderloom.runtime import pipelines
from shaderloom.testing.validation import open_device

ONES = np.ones(4, np.float32)


@pytest.fixture
def device(monkeypatch):
    monkeypatch.setattr(pipelines, "_KEPT_NEW", 2)
    with open_device() as device:
        yield device


def held(device):
    gc.collect()
    device.wait()
    stats = device.stats
    return stats.handles["Pipeline"], stats.used_bytes, stats.device_bytes, stats.host_bytes


def scaling(device, factor):
    graph = sl.Graph(device)
    return graph.compile((graph.input("x", 4) * factor + 1).relu())


def test_dropped_programs_leave_nothing(device):
    def churn(factors):
        for factor in factors:
            assert scaling(device, factor)(ONES).tolist() == [factor + 1] * 4
        return held(device)

    kept = scaling(device, 0.5)
    assert churn(range(2, 5)) == churn(range(5, 8))
    assert kept(ONES).tolist() == [1.5] * 4


def test_changing_constants_spare_what_is_in_use(device, kernels):
    kernel = kernels.lookup("constants")
    values = {"real": 0.0, "flag": True, "local_size_x": 2}
    recorded, launched = device.empty(4, "uint32"), device.empty(4, "uint32")
    launch, recording = device.prepare(kernel, 1, {"number": 101, **values}), device.recording()
    recording.launch(device.prepare(kernel, 1, {"number": 100, **values}), [recorded.memory])
    recording.finish()

    # These are dropped before their work is submitted.
    outs = [device.empty(4, "uint32") for _ in range(20)]
    for number, out in enumerate(outs):
        device.dispatch(kernel, 1, out=out, number=number, **values)
    assert [out.tolist()[0] for out in outs] == list(range(20))
    before = held(device)[0]
    assert before <= 4

    recording.run()
    device.launch(launch, [launched.memory])
    del recording, launch
    assert (recorded.tolist()[0], launched.tolist()[0]) == (100, 101)
    assert held(device)[0] < before


def test_a_cycle_of_constants_stops_compiling(driver, device, kernels):
    out, kernel, made = device.empty(4, "uint32"), kernels.lookup("constants"), []
    for _ in range(4):
        driver.calls.clear()
        for number in range(6):
            device.dispatch(kernel, 1, out=out, number=number)
        made.append(driver.calls.count("vkCreateComputePipelines"))
    assert (made[0], made[-1]) == (6, 0)


def test_eager_plans_are_bounded_by_their_pipelines(driver, device, kernels, monkeypatch):
    monkeypatch.setattr(eager_device, "_MAX_PIPELINES", 3)
    x, kernel = device.tensor(ONES), kernels.lookup("constants")

    @sl.operator("lifetimes::numbered")
    def numbered(x, number):
        out = x.device.empty(4, "uint32")
        x.device.dispatch(kernel, 1, out=out, number=number)
        return out

    (x + x).numpy()
    driver.calls.clear()
    for number in range(20):
        assert (numbered(x, number).tolist()[0], (x + x).tolist()) == (number, [2] * 4)
    assert held(device)[0] <= 7
    assert driver.calls.count("vkCreateComputePipelines") == 20


def test_a_device_does_not_keep_a_library(device, library):
    kernel, x = Registry.load(library).lookup("scale", splits=True), device.tensor(ONES)
    device.dispatch(kernel, 1, x=x, out=x, count=4, alpha=2)
    reference = weakref.ref(kernel.library)
    del kernel
    gc.collect()
    assert reference() is None
    assert x.tolist() == [2] * 4


def test_a_driver_cache_that_has_grown_too_large_is_replaced(driver, device, kernels, monkeypatch):
    monkeypatch.setattr(pipelines, "_MEASURE_EVERY", 2)
    monkeypatch.setattr(pipelines, "_LARGEST_FILE", 0)
    out = device.empty(4, "uint32")
    for number in range(3):
        device.dispatch(kernels.lookup("constants"), 1, out=out, number=number)
        assert out.tolist()[0] == number
    assert driver.calls.count("vkCreatePipelineCache") == 2
    assert device.stats.handles["PipelineCache"] == 1
    monkeypatch.undo()
