import random
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shaderloom.core.errors import ArgumentError, Error
from shaderloom.core.specs import STORAGES
from shaderloom.runtime import validation_messages
from shaderloom.runtime.ranges import Hazards


def ones(device, count=4):
    return device.tensor(np.ones(count, np.float32))


def barriers_of(device, work):
    device.wait()
    before = device.stats.barriers
    work()
    return device.stats.barriers - before


@pytest.mark.parametrize(
    ("second", "barriers"), [("cd", 0), ("ad", 0), ("bd", 1), ("ca", 1), ("cb", 1)]
)
@pytest.mark.parametrize("flush", [False, True])
def test_barriers_only_on_hazards(device, times, second, barriers, flush):
    tensors = {name: ones(device) for name in "abcd"}

    def work():
        times(device, tensors["a"], tensors["b"])
        if flush:
            device.flush()
        times(device, *(tensors[name] for name in second))

    assert barriers_of(device, work) == barriers


def test_windows_and_fault_records_do_not_conflict(device, kernels):
    x, out = device.tensor(np.int32([3])), device.empty(64 * 10, "int32")
    launch = device.prepare(kernels.lookup("pick"), 1, {"index": 0, "count": 1, "divisor": 1})

    def work():
        for offset in range(0, out.nbytes, 256):
            device.launch(launch, [x.memory, out.memory.window(offset, 256)])

    assert barriers_of(device, work) == 0
    assert out.tolist()[::64] == [3] * 10


def test_the_validation_layer_would_see_a_missing_barrier(own_device, monkeypatch):
    if own_device._context.adapter.instance._messenger is None:
        pytest.skip("needs the validation layer")
    monkeypatch.setattr(Hazards, "admit", lambda *_: None)
    ones(own_device).numpy()
    assert any("HAZARD" in message for message in validation_messages)
    validation_messages.clear()


def test_work_is_batched_and_dropped_tensors_are_safe(device, times):
    x = ones(device, 1000)
    before = device.stats.submits
    for step in range(500):
        x = times(device, x, device.empty(1000), 0.5 if step % 2 else 2)
        device.tensor([0.0], "texture" if step % 50 == 0 else "buffer")
    assert 1 < device.stats.submits - before < 50
    assert x.tolist() == [1] * 1000


def test_a_random_program_equals_numpy(device, times):
    rng = random.Random(0)
    pairs = [(ones(device, 70), np.ones(70, np.float32)) for _ in range(6)]
    for _ in range(600):
        source, target = rng.sample(range(6), 2)
        (x, host), (out, _) = pairs[source], pairs[target]
        match rng.randrange(4):
            case 0:
                pairs[target] = times(device, x, out, -1), -host
            case 1:
                pairs[target] = times(device, x, device.empty(70), -1), -host
            case 2:
                out.write(fresh := np.full(70, rng.random(), np.float32))
                pairs[target] = out, fresh
            case 3:
                device.copy(x.memory, out.memory)
                pairs[target] = out, host
    for tensor, host in pairs:
        assert_array_equal(tensor.numpy(), host)


def test_memory_and_handles_stay_flat(own_device, times):
    def churn():
        rng = random.Random(0)
        for _ in range(600):
            count = rng.randint(1, 3000)
            times(own_device, ones(own_device, count), own_device.empty(count))
            if count % 10 == 0:
                own_device.empty(count, storage="texture")
        own_device.wait()
        return own_device.stats

    first, *_, last = churn(), churn(), churn()
    assert last.used_bytes == last.handles["Image"] == last.handles["ImageView"] == 0
    assert (last.device_bytes, last.host_bytes) == (first.device_bytes, first.host_bytes)
    # How many batches were ever in flight at once depends on timing, but has a bound.
    assert max(last.handles.values()) <= 5


def test_threads_share_a_device(device, times):
    def work(seed):
        x = device.tensor(np.full(50, seed, np.float32))
        for _ in range(101):
            x = times(device, x, device.empty(50), -1)
        return x.tolist()

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(work, range(8))) == [[-seed] * 50 for seed in range(8)]


def test_timed(device, times):
    x = ones(device, 1 << 16)
    with device.timed() as timing:
        times(device, x, device.empty(x.shape))
        with pytest.raises(Error, match="only after"):
            timing.seconds  # noqa: B018
    assert timing.seconds > 0


@pytest.mark.parametrize("where", STORAGES)
def test_a_recording_runs_from_host_to_host_in_one_submit(device, scale, where):
    source, result = device.host_memory(40), device.host_memory(40, readback=True)
    a, b = (device.empty(10).memory for _ in range(2))
    c, d = (device.empty(10, storage=where).memory for _ in range(2))
    with device.recording() as recording:
        recording.copy(source, a)
        recording.launch(device.prepare(scale, 3, {"count": 10, "alpha": 2}), [a, b])
        for src, dst in [(b, c), (c, d), (d, result)]:
            recording.copy(src, dst)
        recording.finish()
        del a, b, c, d, src, dst
        for step in range(3):
            bystander = device.tensor(np.full(10, -1, np.float32))
            source.array.view(np.float32)[:] = np.arange(10) + step
            before = device.stats
            with device.watch_kernels() as seen:
                recording.run()
            device.wait()
            after = device.stats
            assert (after.submits - before.submits, after.dispatches - before.dispatches) == (1, 1)
            assert_array_equal(result.array.view(np.float32), 2 * (np.arange(10) + step))
            assert (seen, bystander.tolist()) == ([scale], [-1] * 10)


def test_a_replay_costs_one_submit_and_one_wait(driver, own_device):
    source, result = own_device.host_memory(4), own_device.host_memory(4, readback=True)
    with own_device.recording() as recording:
        recording.copy(source, result)
        recording.finish()
        for value in (1, 2):
            driver.calls.clear()
            source.array[:] = value
            recording.run()
            own_device.wait()
            assert result.array.tolist() == [value] * 4
    # A wait is repeated if it outlasts its slice of time.
    calls = [name for name, _ in groupby(driver.calls)]
    assert calls == ["vkResetFences", "vkQueueSubmit", "vkWaitForFences"]


def test_replays_keep_their_place_in_the_stream(own_device, scale, times):
    device = own_device
    a, b = ones(device), device.empty(4)
    launch = device.prepare(scale, 1, {"count": 4, "alpha": 2})
    recording = device.recording()
    recording.launch(launch, [a.memory, b.memory])
    recording.launch(launch, [b.memory, a.memory])
    recording.finish()
    for _ in range(4):
        recording.run()
        recording.run()
        times(device, a, a, 0.5)
    recording.close()
    assert a.tolist() == [8**4] * 4
    del a, b
    assert device.stats.used_bytes == 0


def test_bundles_over_the_same_memories_share_descriptor_sets(own_device, driver, scale):
    device, (a, b) = own_device, (ones(own_device), own_device.empty(4))

    def recorded(alpha):
        recording = device.recording()
        bundle, launch = recording.bundle(), device.prepare(scale, 1, {"count": 4, "alpha": 0})
        for _ in range(100):
            bundle.add(0, launch, [a.memory, b.memory])
        recording.extend(bundle, [device.prepare(scale, 1, {"count": 4, "alpha": alpha})])
        return recording.finish()

    first = recorded(2)
    driver.calls.clear()
    second = recorded(3)
    assert "vkAllocateDescriptorSets" not in driver.calls
    # The sets outlive the recording that wrote them, whatever takes spare ones meanwhile.
    first.close()
    device.wait()
    device.dispatch(scale, 1, x=b, out=ones(device), count=4, alpha=1)
    second.run()
    assert b.tolist() == [3] * 4


def test_a_recording_is_profiled_and_reports_faults(device, kernels, scale):
    a, numbers = ones(device).memory, device.tensor(np.int32([1, 2])).memory
    with device.recording(profile=True) as recording:
        for _ in range(130):
            recording.launch(device.prepare(scale, 1, {"count": 4, "alpha": 1}), [a, a])
        recording.finish()
        with pytest.raises(ArgumentError, match="and a run"):
            recording.profile()
        recording.run()
        recording.run()
        launched, starts, durations = zip(*recording.profile(), strict=True)
    assert launched == (scale,) * 130
    assert list(starts) == sorted(starts)
    assert min(durations) >= 0 < sum(durations)

    with device.recording() as recording:
        values = {"index": 5, "count": 2, "divisor": 1}
        recording.launch(device.prepare(kernels.lookup("pick"), 1, values), [numbers, numbers])
        recording.finish()
        for _ in range(2):
            recording.run()
            with pytest.raises(IndexError, match="index 5"):
                device.wait()


def test_misusing_a_recording(device):
    a, b = device.device_memory(512), device.device_memory(16)
    recording = device.recording()
    with pytest.raises(ArgumentError, match="not finished"):
        recording.run()
    with pytest.raises(ArgumentError, match="overlap"):
        recording.copy(a, a.window(0, 256))
    with pytest.raises(ArgumentError, match="32 bytes cannot"):
        recording.copy(a, b, 32)
    with pytest.raises(ArgumentError, match=r"tensor\.memory"):
        recording.copy(device.empty(1), b)
    recording.finish()
    with pytest.raises(ArgumentError, match="already finished"):
        recording.copy(a, b)
    recording.close()
    recording.close()
    with pytest.raises(ArgumentError, match="closed"):
        recording.run()
