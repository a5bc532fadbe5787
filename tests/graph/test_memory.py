"""The planner alone, and the memory that programs take."""

import itertools
import random
import tracemalloc

import ml_dtypes
import numpy as np
import pytest

import shaderloom as sl
from shaderloom.graph.memory import Lifetime, aligned, largest_live_set, place, share
from shaderloom.testing.validation import open_device


def random_lifetimes(seed):
    chance = random.Random(seed)
    sizes = [0, 1, 4096, 100_000, 400_000, 1_000_000]
    spans = [1, 1, 1, 1, 2, 3, 8, 20]
    return [Lifetime(chance.choice(sizes), n, n + chance.choice(spans)) for n in range(120)]


def meet(a, b):
    return a.first <= b.last and b.first <= a.last


@pytest.mark.parametrize("seed", range(20))
def test_live_tensors_never_share_bytes_and_the_peak_is_near_the_live_set(seed):
    lives = random_lifetimes(seed)
    offsets, peak = place(lives)
    for (a, at), (b, bt) in itertools.combinations(zip(lives, offsets, strict=True), 2):
        if meet(a, b) and a.nbytes and b.nbytes:
            assert at + a.nbytes <= bt or bt + b.nbytes <= at
    assert all(o % 256 == 0 and o + t.nbytes <= peak for t, o in zip(lives, offsets, strict=True))
    live = max(sum(aligned(t.nbytes) for t in lives if t.first <= n <= t.last) for n in range(140))
    assert largest_live_set(lives) == live <= peak <= 1.2 * live


def test_live_textures_are_never_shared():
    lives = random_lifetimes(0)
    kinds = [n % 3 for n in range(len(lives))]
    textures = list(zip(kinds, share(lives, kinds), strict=True))
    for a, b in itertools.combinations(range(len(lives)), 2):
        assert textures[a] != textures[b] or not meet(lives[a], lives[b])
    assert len(set(textures)) < len(lives) / 4


@pytest.mark.parametrize("dtype", ["bfloat16", "float16", "int64"])
def test_tensors_are_sized_by_physical_dtype_and_views_take_nothing(any_device, dtype):
    graph = sl.Graph(any_device)
    x = graph.input("x", (64, 64), dtype)
    for _ in range(10):
        x = (x.T.T.reshape(32, 128)[None] + 1).reshape(64, 64)
    use = graph.compile(x, fuse=False).memory()
    assert use.peak_bytes == use.live_bytes == 2 * any_device.empty((64, 64), dtype).nbytes


def sized_graph(device, most):
    graph = sl.Graph(device)
    n = graph.symbol("n", 0, most)
    x = graph.input("x", (n, 6))
    with graph:
        ramp = sl.ops.arange(n)[:, None].expand(n, 6) + sl.ops.full((n, 1), 0.5)
    y = (x + ramp).reshape(n * 3, 2)
    return graph, (y, (x > 0).any(0), x.T.softmax(1), x.cumsum(0))


def test_resizing_takes_no_new_device_memory(device, storage):
    graph, outputs = sized_graph(device, 300)
    program = graph.compile(outputs, storage=storage)
    program(np.ones((1, 6), np.float32))
    reserved, before = program.memory().reserved_bytes, device.stats
    for n in (5, 0, 300, 0, 0, 299, 64, 1):
        x = np.random.default_rng(n).standard_normal((n, 6), np.float32)
        y, some, shares, running = program(x)
        ramp = np.arange(n, dtype=np.float32)[:, None] + 0.5
        np.testing.assert_array_equal(y, (x + ramp).reshape(-1, 2), strict=True)
        np.testing.assert_array_equal(some, (x > 0).any(0), strict=True)
        np.testing.assert_allclose(shares, (np.exp(x) / np.exp(x).sum(0)).T, rtol=1e-5)
        np.testing.assert_allclose(running, x.cumsum(0, np.float64), atol=1e-4)
    after = device.stats
    assert after.used_bytes <= before.used_bytes
    assert after.handles["DeviceMemory"] <= before.handles["DeviceMemory"]
    assert all(program.memory(n=n).peak_bytes <= reserved for n in range(0, 301, 7))


def test_memory_is_reserved_for_a_size_that_needs_more_than_the_largest(graph):
    # 4096 rows need no padding to be scanned, and 4095 do.
    program = graph.compile(graph.input("x", (graph.symbol("n", 1, 4096), 64)).cumsum(0).sum())
    odd, largest = program.memory(n=4095), program.memory(n=4096)
    assert largest.peak_bytes < odd.peak_bytes <= odd.reserved_bytes <= 1.2 * odd.live_bytes


def test_memory_grows_for_a_symbol_without_a_bound(graph):
    program = graph.compile(graph.input("x", graph.symbol("n")) + 1)
    for n in (3, 5000, 3):
        assert program(np.ones(n, np.float32)).tolist() == [2] * n


def test_recordings_are_bounded_and_closing_releases_memory(graph, device):
    before = device.stats
    x = graph.input("x", graph.symbol("n", 0, 200))
    with graph.compile(x + graph.constant(np.float32(1))) as program:
        for n in [*range(200), 1]:
            assert program(np.zeros(n, np.float32)).sum() == n
        assert device.stats.handles["CommandPool"] < before.handles.get("CommandPool", 0) + 80
    assert device.stats.used_bytes <= before.used_bytes
    with pytest.raises(sl.ArgumentError, match="closed"):
        program(np.zeros(1, np.float32))


@pytest.mark.parametrize("rounding", ["eager", "boundary"])
def test_weights_stay_narrow_or_are_widened_in_chunks(any_device, rounding):
    weight = np.ones((4096, 1024), ml_dtypes.bfloat16)
    graph = sl.Graph(any_device)
    rows = sl.ops.embedding(graph.input("ids", 2, "int64"), graph.constant(weight)) * 2
    tracemalloc.start()
    try:
        program = graph.compile(rows, rounding=rounding)
        extra = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert extra < weight.nbytes
    width = any_device.empty(1, "bfloat16").nbytes
    assert program.memory().constant_bytes == weight.size * width
    assert (program([0, 4095]) == 2).all()


def test_a_table_beyond_the_binding_limit_is_read_through_windows():
    table = np.arange(1000 * 48, dtype=np.float32).reshape(1000, 48)
    with open_device(limits={"maxStorageBufferRange": 1 << 16}) as device:
        graph = sl.Graph(device)
        ids = graph.input("ids", graph.symbol("n", 1, 8), "int64")
        weight = graph.constant(table)
        program = graph.compile((sl.ops.embedding(ids, weight), weight[990:] + ids[0]))
        rows, tail = program([999, 0, 170, 171, 500])
        np.testing.assert_array_equal(rows, table[[999, 0, 170, 171, 500]])
        np.testing.assert_array_equal(tail, table[990:] + 999)
        with pytest.raises(IndexError, match="1000"):
            program([1000])
