"""Symbolic sizes: their arithmetic, the shapes that follow from them, and what a new one costs."""

import cProfile
import pstats

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import shaderloom as sl
from shaderloom.core.sizes import OPERATIONS, Size, Symbol, combine, evaluate
from shaderloom.graph import calls, memory
from shaderloom.runtime.encoder import Encoder

SYMBOLS = {"a": Symbol("a", 0, 40, 8), "b": Symbol("b", 1, None, 8)}
TREES = st.recursive(
    st.sampled_from([*SYMBOLS, -3, 0, 1, 2, 4, 7]),
    lambda inner: st.tuples(
        st.sampled_from(["+", "-", "*", "//", "%", "min", "max", "<", "<=", "==", "!="]),
        inner,
        inner,
    ),
    max_leaves=10,
)


def folded(tree, names, apply):
    if not isinstance(tree, tuple):
        return names.get(tree, tree)
    return apply(tree[0], *(folded(each, names, apply) for each in tree[1:]))


@settings(derandomize=True, deadline=None, max_examples=400)
@given(TREES, st.integers(0, 40), st.integers(1, 1000))
def test_simplifying_keeps_the_value_and_bounds_hold(tree, a, b):
    try:
        expected = folded(tree, {"a": a, "b": b}, lambda op, x, y: OPERATIONS[op](x, y))
    except ZeroDivisionError:
        return
    size = folded(tree, {name: each.size for name, each in SYMBOLS.items()}, combine)
    assert evaluate(size, {"a": a, "b": b}) == expected
    assert not isinstance(size, Size) or size.low <= expected <= size.high


def image(x):
    return x.reshape(1, 2, x.shape[0], 3)


MODELS = {
    "last rows": lambda x: x[-100:],
    "divided by their count": lambda x: x / x[-100:].shape[0],
    "their sum": lambda x: x[-100:].sum(),
    "steps": lambda x: x[3:70:7].T.reshape(-1),
    "cat": lambda x: sl.ops.cat([x[:5], x, x[90:]]).softmax(0),
    "pooling": lambda x: sl.ops.max_pool2d(image(x), 3, 2, 1, ceil_mode=True),
    "scores": lambda x: (x @ x.T).softmax(-1) @ x,
    "broadcast": lambda x: x[:1] + x[::2].cumsum(0),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
@pytest.mark.parametrize("most", [None, 600])
def test_shapes_and_values_are_those_of_eager_calls(device, model, most):
    graph = sl.Graph(device)
    y = model(graph.input("x", (graph.symbol("n", 1, most), 6)))
    program, random = graph.compile(y), np.random.default_rng(0)
    for n in (1, 2, 5, 8, 9, 64, 99, 100, 101, 500):
        host = random.integers(-3, 4, (n, 6)).astype(np.float32)
        eager = model(device.tensor(host)).numpy()
        assert evaluate(y.shape, {"n": n}) == eager.shape
        assert_allclose(program(host), eager, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("example", [1, 2, 9])
def test_either_of_two_sizes_may_be_the_one_that_broadcasts(graph, example):
    x = graph.input("x", graph.symbol("n", 1, 16, example))
    program = graph.compile((x[:1] + x[1:], x[::8] + x[:2]))
    for host in (np.arange(n, dtype=np.float32) for n in (1, 2, 5, 16)):
        assert_array_equal(program(host)[0], host[:1] + host[1:], strict=True)
        assert_array_equal(program(host)[1], host[::8] + host[:2], strict=True)


def test_a_size_for_which_memory_ran_out_harms_no_other(graph, device, monkeypatch):
    def exhausted(_):
        raise sl.OutOfMemoryError("no room")

    program = graph.compile(graph.input("x", graph.symbol("n")) + 1)
    monkeypatch.setattr(device, "device_memory", exhausted)
    with pytest.raises(sl.OutOfMemoryError):
        program(np.zeros(100_000, np.float32))
    assert program(np.zeros(3, np.float32)).tolist() == [1] * 3


def test_the_last_rows_of_an_unbounded_size(graph):
    x = graph.input("x", graph.symbol("n"))
    mean, total = graph.compile((x / x[-100:].shape[0], x[-100:].sum()))(np.ones(500, np.float32))
    assert (mean[0], total) == (np.float32(0.01), 100)


def test_a_strided_convolution_fuses_at_a_dynamic_height(graph):
    x = graph.input("x", (1, 2, graph.symbol("height", 3, 40), 8))
    weight = graph.constant(np.float32([1, -1, 2]).repeat(18).reshape(3, 2, 3, 3))
    program = graph.compile(sl.ops.conv2d(x, weight, stride=2).relu())
    for height in (3, 10, 39):
        assert "1 launches" in program.explain(height=height)
        got = program(np.ones((1, 2, height, 8), np.float32))
        assert got.shape == (1, 3, (height - 1) // 2, 3)
        assert_array_equal(got.max((0, 2, 3)), [18, 0, 36])


def test_a_new_size_within_the_bounds_plans_nothing(graph, monkeypatch):
    x = graph.input("x", (graph.symbol("n", 1, 100), 8))
    program = graph.compile(MODELS["scores"](x))
    monkeypatch.delattr(calls.Call, "_traced")
    monkeypatch.delattr(memory, "place")
    for n in range(1, 101, 7):
        assert_allclose(program(np.ones((n, 8), np.float32)), np.ones((n, 8)), rtol=1e-5)


def test_a_long_program_runs_while_it_is_recorded_and_survives_an_interrupt(
    graph, device, monkeypatch
):
    x = graph.input("x", graph.symbol("n", 1, 9))
    for _ in range(300):
        x = x + 1
    program = graph.compile(x, fuse=False)

    def submits(n):
        device.wait()
        before = device.stats.submits
        assert program(np.arange(n, dtype=np.float32)).tolist() == list(range(300, 300 + n))
        return device.stats.submits - before

    assert [submits(n) for n in (5, 5, 6, 5)] == [4, 1, 4, 1]

    def interrupted(encoder, to_host=True):
        if to_host:
            raise KeyboardInterrupt
        end(encoder, to_host)

    end = Encoder.end
    with monkeypatch.context() as patch:
        patch.setattr(Encoder, "end", interrupted)
        with pytest.raises(KeyboardInterrupt):
            program(np.zeros(7, np.float32))
    assert [submits(7), submits(7)] == [2, 1]


def test_many_live_tensors_take_work_in_proportion(device):
    def python_calls(count):
        graph = sl.Graph(device)
        kept = [graph.input("x", 4)]
        for _ in range(count):
            kept.append(kept[-1].softmax(0))
        with cProfile.Profile() as profile:
            program = graph.compile(sl.ops.cat(kept))
        assert_allclose(program(np.zeros(4, np.float32))[4:], 0.25)
        return pstats.Stats(profile).total_calls

    python_calls(1)
    assert python_calls(800) < 5 * python_calls(200)
