import gc
import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from shaderloom.runtime import Device

pytestmark = [
    pytest.mark.exhaustive,
    pytest.mark.skipif(sys.platform != "linux", reason="reads /proc"),
]


def in_own_process(test):
    """Earlier tests leave threads, and holes in the heap that become resident as they fill."""

    def start():
        command = [sys.executable, "-m", "pytest", "-m", "", f"{__file__}::{test.__name__}"]
        subprocess.run(command, env=os.environ | {"SOAKING": "1"}, check=True)

    return test if "SOAKING" in os.environ else start


def process_holdings():
    """Resident bytes, Python's allocations, and open files and threads."""
    gc.collect()
    own = Path("/proc/self")
    resident = int((own / "statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
    counts = [len(list((own / name).iterdir())) for name in ("fd", "task")]
    return np.array([resident, sys.getallocatedblocks(), *counts])


def assert_flat(before):
    resident, allocations, *counts = process_holdings() - before
    assert resident < 8 << 20
    assert allocations < 5000
    assert max(counts) <= 0


@in_own_process
def test_dispatches_over_changing_shapes(times):
    rng = random.Random(0)

    def churn(device, dispatches):
        kept = [device.empty(1)] * 32
        for step in range(dispatches):
            shape = rng.randint(1, 60), rng.randint(1, 60)
            x = device.tensor(np.full(shape, step, np.float32))
            kept[rng.randrange(32)] = out = times(device, x, device.empty(shape))
            if step % 100 == 0:
                device.copy(out.memory, (texture := device.empty(shape, storage="texture")).memory)
            if step % 1000 == 0:
                assert (texture.numpy() == 2 * step).all()

    def settled(device, dispatches):
        churn(device, dispatches)
        device.wait()
        return device.stats

    # The validation layer keeps records of its own.
    with Device(validate=False) as device:
        first, before = settled(device, 20_000), process_holdings()
        last = settled(device, 100_000)
        assert_flat(before)
    assert last.dispatches == 120_000
    assert last.used_bytes == last.handles["Image"] == 0
    assert (last.device_bytes, last.host_bytes) == (first.device_bytes, first.host_bytes)
    # How many batches were ever in flight at once depends on timing, but has a bound.
    assert max(last.handles.values()) <= 5


@in_own_process
def test_devices_opened_and_closed(driver, times):
    def cycle(count):
        for _ in range(count):
            with Device(validate=False) as device:
                x = device.tensor([1.0])
                device.tensor([1.0], "texture")
                assert times(device, x, x).item() == 2
            driver.calls.clear()

    cycle(20)
    before = process_holdings()
    cycle(200)
    assert_flat(before)
    assert not any(driver.live.values())
