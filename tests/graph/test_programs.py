"""Calling programs: arguments, replay, states, kernels, callbacks and reports."""

import json
import random
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.testing.validation import open_device


def floats(*shape):
    return np.arange(np.prod(shape), dtype=np.float32).reshape(shape)


STEPS = [
    lambda a, b: a + b,
    lambda a, b: a.T * 0.5,
    lambda a, b: sl.ops.where(a > b, a, -b),
    lambda a, b: a - b.amax(1, True),
    lambda a, b: sl.ops.cat([a[1:], b[:1]]),
    lambda a, b: a.flip(0),
    lambda a, b: b[:1].expand(*a.shape),
    lambda a, b: a.to("float16").to("float32"),
]


@pytest.mark.parametrize("seed", range(3))
def test_random_graphs_equal_eager_calls(device, storage, seed):
    def model(x):
        chance, values = random.Random(seed), [x]
        for _ in range(25):
            values.append(chance.choice(STEPS)(chance.choice(values[-4:]), chance.choice(values)))
        return values[::5]

    graph = sl.Graph(device)
    n = graph.symbol("n", 1, 9)
    program = graph.compile(model(graph.input("x", (n, n))), storage=storage)
    for size in (8, 3):
        x = np.random.default_rng(seed).standard_normal((size, size), np.float32)
        for got, wanted in zip(program(x), model(device.tensor(x, storage)), strict=True):
            np.testing.assert_array_equal(got, wanted.numpy(), strict=True)


def test_outputs_keep_their_structure_and_belong_to_the_caller(graph):
    x, y = graph.input("x", (2, 3)), graph.input("y", (), "int32")
    program = graph.compile(
        {"views": [x, x.T, x[1]], "rest": (y + 1, None, 2.5, graph.constant(3))}
    )
    first = program(floats(2, 3), np.int32(4))
    program(y=9, x=floats(3, 2).T)
    assert [each.tolist() for each in first["views"]] == [
        [[0, 1, 2], [3, 4, 5]],
        [[0, 3], [1, 4], [2, 5]],
        [3, 4, 5],
    ]
    assert first["rest"] == (5, None, 2.5, 3)
    assert program.inputs["y"] == program.outputs["rest"][0] == ((), "int32")
    assert program((floats(2, 3), {"y": np.int32(1)}))["rest"][0] == 2


def python_calls(action):
    """Count calls. The runtime's count once each, since a slow run's wait loops more."""
    calls, graph_calls = set(), []

    def note(frame, event, _):
        calls.add((frame.f_code, frame.f_lineno, event))
        graph_calls.extend([event] * frame.f_globals["__name__"].startswith("shaderloom.graph"))

    sys.setprofile(note)
    try:
        action()
    finally:
        sys.setprofile(None)
    return len(calls) + len(graph_calls)


def test_a_replay_is_one_submit_and_no_work_for_each_node(device):
    costs = []
    for length in (1, 200):
        graph = sl.Graph(device)
        x = graph.input("x", 4)
        for _ in range(length):
            x = x + 1
        program, zeros = graph.compile(x, fuse=False), np.zeros(4, np.float32)
        program(zeros)
        before = device.stats
        assert program(zeros).tolist() == [length] * 4
        assert device.stats.submits == before.submits + 1
        assert device.stats.dispatches == before.dispatches + length
        costs.append(min(python_calls(lambda p=program, z=zeros: p(z)) for _ in range(3)))
    assert costs[1] <= costs[0] + 20


def test_independent_nodes_need_no_barrier(device):
    barriers = []
    for width in (1, 8):
        graph = sl.Graph(device)
        x = graph.input("x", 4)
        program = graph.compile([x + n for n in range(width)], fuse=False)
        before = device.stats.barriers
        program(floats(4))
        barriers.append(device.stats.barriers - before)
    assert barriers[0] == barriers[1]


@pytest.mark.parametrize(
    ("args", "kwargs", "message"),
    [
        ((floats(9, 4), floats(19)), {}, "0 of 'x' is 9, but n = 9 is outside its bounds, 1 to 8"),
        ((floats(0, 4), floats(1)), {}, "outside its bounds"),
        ((floats(2, 5), floats(5)), {}, "Dimension 1 of 'x' must be 4, and is 5"),
        ((floats(2, 4), floats(4)), {}, r"of 'y' must be \(\(n \* 2\) \+ 1\) = 5, and is 4"),
        ((floats(8), floats(5)), {}, r"'x' takes the shape \(n, 4\), not \(8,\)"),
        ((np.ones((2, 4)), floats(5)), {}, "'x' takes float32, not float64"),
        ((floats(2, 4), "text"), {}, "'y': A tensor is made of real numbers"),
        ((floats(2, 4),), {}, "takes x, y, and got 1"),
        ((floats(2, 4),), {"x": 1}, "given twice"),
        ((floats(2, 4),), {"yy": 1}, "Did you mean 'y'"),
    ],
)
def test_wrong_arguments_are_refused_and_harm_nothing(graph, args, kwargs, message):
    n = graph.symbol("n", 1, 8)
    program = graph.compile(graph.input("x", (n, 4)).sum() + graph.input("y", 2 * n + 1).sum())
    with pytest.raises(sl.ArgumentError, match=message):
        program(*args, **kwargs)
    assert program(floats(2, 4), floats(5)) == 38


def test_a_derived_size_settles_its_symbol(graph):
    n = graph.symbol("n", 0, 8)
    program = graph.compile((graph.input("x", 4 * n).reshape(n, 4), n))
    assert program(floats(12))[1] == 3
    with pytest.raises(sl.ArgumentError, match="must be"):
        program(floats(13))


def test_a_size_at_which_an_operator_fails_is_named(graph):
    x = graph.input("x", graph.symbol("n", 0, 8))
    graph.label = "the peak"
    program = graph.compile(x.amax())
    with pytest.raises(sl.ArgumentError, match=r"no element .*\(in the peak, n=0\)"):
        program(floats(0))
    assert program(floats(3)) == 2


def test_faults_are_reported_and_the_program_goes_on(graph):
    index = graph.input("index", 1, "int64")
    program = graph.compile((graph.constant(floats(4))[index], 6 // index))
    with pytest.raises(sl.IndexOutOfRangeError, match="index 7"):
        program([7])
    with pytest.raises(sl.DivisionByZeroError):
        program([0])
    assert program([2]) == (2, 3)


def test_threads_take_turns(graph):
    program = graph.compile(graph.input("x", graph.symbol("n", 0, 4)) * 2)
    inputs = [floats(n % 5) + n for n in range(60)]
    with ThreadPoolExecutor(4) as pool:
        for x, y in zip(inputs, pool.map(program, inputs), strict=True):
            np.testing.assert_array_equal(y, x * 2)


def test_a_closed_device_is_an_error():
    with open_device() as device:
        graph = sl.Graph()
        program = graph.compile(graph.input("x", 1))
        assert program.device is device
    with pytest.raises(sl.DeviceError, match="closed"):
        program([1.0])


def test_states_change_together_and_reset(graph, storage):
    a = graph.state("a", (2, 2), storage=storage, initial=floats(2, 2))
    b = graph.state("b", (2, 2))
    old_a, old_b = a.T, b[:]
    graph.assign(a, old_b + graph.input("x", ()))
    graph.assign(b, old_a)
    program = graph.compile(old_a, storage=storage)
    assert [program(x).tolist() for x in (1.0, 10.0, 0.0)] == [
        [[0, 2], [1, 3]],
        [[1, 1], [1, 1]],
        [[10, 11], [12, 13]],
    ]
    program.reset("a")
    assert program.states["a"].tolist() == [[0, 1], [2, 3]]
    assert program.states["b"].numpy().any()
    program.reset()
    assert not program.states["b"].numpy().any()
    with pytest.raises(sl.ArgumentError, match="no state 'c'"):
        program.reset("c")


@pytest.mark.parametrize("rounding", ["eager", "boundary"])
def test_a_cache_is_written_in_place(any_device, rounding):
    graph = sl.Graph(any_device)
    n = graph.symbol("n", 0, 4)
    positions, keys = graph.input("positions", n, "int64"), graph.input("keys", (2, n, 8), "bf16")
    cache = graph.state("cache", (2, 4096, 8), "bfloat16")
    graph.assign(cache, cache.index_copy(1, positions, keys * 2))
    program = graph.compile(cache[1, :5, 0], rounding=rounding)
    assert program([0, 1, 2], floats(2, 3, 8)).tolist() == [48, 64, 80, 0, 0]
    assert program([4], floats(2, 1, 8)).tolist() == [48, 64, 80, 0, 16]
    use = program.memory()
    assert use.reserved_bytes < use.state_bytes / 20


def test_a_cache_whose_old_value_is_read_later_is_not_overwritten(graph):
    cache = graph.state("cache", 3)
    old = cache[:]
    graph.assign(cache, cache.index_copy(0, graph.input("at", 1, "int64"), graph.input("x", 1)))
    program = graph.compile(cache - old)
    assert program([1], [5.0]).tolist() == [0, 5, 0]
    assert program([1], [7.0]).tolist() == [0, 2, 0]


def test_a_users_kernel_runs_among_operators(graph, accumulate, storage):
    n = graph.symbol("n", 0, 100)
    x, total = graph.input("x", (n, 2)), graph.state("total", 100)
    fresh, untouched = sl.ops.ones(100), sl.ops.ones(100)
    for each in (total, fresh):
        graph.dispatch(accumulate, (n + 63) // 64, x=x[:, 1], total=each, alpha=2.0, n=n)
    program = graph.compile((total[:3], fresh[:3], untouched[:3]), storage=storage)
    program(floats(100, 2))
    program(floats(0, 2))
    assert [each.tolist() for each in program(floats(2, 2))] == [[4, 12, 10], [3, 7, 1], [1, 1, 1]]


def test_a_kernel_writes_an_empty_tensor_with_no_copy(graph, device):
    kernel = sl.Registry.standard().lookup("transpose", dtype="float32", storage="buffer")
    out = graph.empty((4, 4))
    graph.dispatch(kernel, 1, x=graph.input("x", (4, 4)), out=out, blocks=(1, 1))
    program = graph.compile(out)
    with device.watch_kernels() as seen:
        np.testing.assert_array_equal(program(floats(4, 4)), floats(4, 4).T)
    assert seen == [kernel]


def test_a_kernels_wrong_arguments_are_refused_before_any_call(graph, accumulate):
    x, total = graph.input("x", graph.symbol("n", 1, 4), "int32"), graph.empty(4)
    with pytest.raises(sl.ArgumentError, match="'total' of accumulate takes a tensor"):
        graph.dispatch(accumulate, 1, x=x, alpha=1.0, n=4)
    graph.dispatch(accumulate, 1, x=x, total=total, alpha=1.0, n=4)
    with pytest.raises(sl.ArgumentError, match="the tensor is int32"):
        graph.compile(total)


def test_callbacks_run_on_the_host_and_are_reported(graph, tmp_path):
    n = graph.symbol("n", 0, 8)
    x = graph.input("x", n) * -1
    (ordered,) = graph.callback("sort", lambda a, k: np.sort(a) + k, (x, n), [(n, "float32")])
    program = graph.compile(ordered + x)
    assert program([1.0, 3.0, 2.0]).tolist() == [-1, -2, 0]
    assert program.callbacks_run == ["sort"]
    with pytest.raises(sl.UnsupportedError, match=r"cannot be saved.*sort"):
        program.save(tmp_path / "program")
    (wrong,) = graph.callback("first", lambda a: a[:1], (x,), [(n, "float32")])
    with pytest.raises(sl.ArgumentError, match=r"first must return shapes \[\(2,\)\]"):
        graph.compile(wrong)([1.0, 2.0])


def test_explain_and_profile(graph, tmp_path):
    x, count = (
        graph.input("x", (graph.symbol("n", 1, 64), 8)),
        graph.state("count", (), storage="buffer"),
    )
    graph.assign(count, count + 1)
    graph.label = "head"
    program = graph.compile(x.softmax(1).T, storage="texture")
    (line,) = [line for line in program.explain(n=16).splitlines() if "softmax [head](x)" in line]
    for part in ("float32 [16, 8]", "texture", "512 B", "normalize_softmax_float32_texture"):
        assert part in line

    profile = program.profile(floats(3, 8))
    assert program.states["count"].item() == 0
    variants = [each.variant for each in profile.launches]
    assert len(variants) == 3
    assert all(variant in str(profile) for variant in variants)
    profile.chrome_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == variants
    assert all(event["ph"] == "X" and event["dur"] >= 0 for event in events)
    assert len(program.profile().launches) == 3
