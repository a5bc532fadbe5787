"""Libraries that earlier releases wrote, which every later one must open."""

import math
from pathlib import Path

import numpy as np

import shaderloom as sl
from shaderloom.registry import Registry

VERSION_1 = Path(__file__).parent / "stored" / "version1"


def test_a_version_1_library_reads_as_it_was_written():
    registry = Registry.load(VERSION_1)
    assert registry.values("cap", "dtype") == ("float32", "int32")
    assert registry.values("cap", "ceiling") == (2.5, math.inf)
    assert "GL_EXT_future" in registry.skipped["future"]
    kernel = registry.lookup("cap_int32_ceiling_inf")
    assert kernel.parameters == {"table": {1: "one"}}
    assert (kernel.needs.workgroup_size, kernel.needs.push_bytes) == ((4, 1, 1), 4)
    bindings = [(each.name, each.reads, each.writes) for each in kernel.interface.bindings]
    assert bindings == [("x", True, False), ("out", False, True)]
    assert [(each.name, each.id) for each in kernel.interface.constants] == [("ceiling", 7)]


def test_a_version_1_library_runs(device):
    kernel = Registry.load(VERSION_1).lookup("cap", dtype="float32", ceiling=2.5)
    x, out = device.tensor(np.float32([0, 1, 2, 3])), device.empty((4,), "float32")
    device.dispatch(kernel, groups=(1, 1, 1), x=x, out=out, shift=1.0)
    assert out.numpy().tolist() == [1, 2, 2.5, 2.5]


def test_a_version_2_library_launches_its_kernels(device):
    library, total = sl.load(VERSION_1.with_name("version2")), device.tensor([1.0] * 4)
    library.accumulate(total, library.which(total), alpha=2.0)
    assert total.tolist() == [5] * 4
    assert library.which(total[1:]).tolist() == [5] * 3
