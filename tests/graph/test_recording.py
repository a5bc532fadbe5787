"""Recording and the passes, as plain data."""

import math

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.core.sizes import evaluate
from shaderloom.graph.passes import foldable, simplify


def test_shapes_are_expressions_of_the_symbols(graph):
    b, n = graph.symbol("b", 1, 5), graph.symbol("n", 0, 70)
    x = graph.input("x", (b, n, 8), "float16")
    assert (x.transpose(1, 2) + 1).shape == (b, 8, n)
    assert (x > 0).any(2).dtype == "bool"
    assert sl.ops.arange(n).shape == (n,)
    rows, width = sl.ops.cat([x, x, x], 1).reshape(-1, 4).shape
    assert (evaluate(rows, {"b": 3, "n": 11}), width) == (3 * 33 * 2, 4)


def test_a_size_with_no_simple_rule_is_read_from_its_tensor(graph):
    x = graph.input("x", graph.symbol("n", 0, 40))
    thirds = x[::3]
    program = graph.compile((sl.ops.full(thirds.shape, 7), thirds.shape[0] * 2))
    for n in (0, 1, 3, 4, 40):
        sevens, count = program(np.zeros(n, np.float32))
        assert (sevens.tolist(), count) == ([7] * math.ceil(n / 3), 2 * math.ceil(n / 3))


def test_size_arithmetic_is_that_of_python(graph):
    n = graph.size_input("n", graph.symbol("n", 0, 9))
    program = graph.compile(
        [n + 1, 20 - n, 3 * n, -n // 2, n % 4, n.min(5), n.max(5), 9 // (n + 1)]
    )
    assert program(7) == [8, 13, 21, -4, 3, 5, 7, 1]


def test_equal_calls_merge_and_unequal_scalars_do_not(graph):
    x = graph.input("x", 4)
    scalars = [0, 0.0, -0.0, False, math.nan]
    ir = simplify(graph.finish([(x * each).exp() for each in scalars * 2]))
    assert [repr(n.arguments["other"]) for n in ir.nodes if n.op == "mul"] == [*map(repr, scalars)]
    assert ir.outputs[:5] == ir.outputs[5:]
    assert len(ir.nodes) == 10


def test_dead_code_and_its_weights_go(graph):
    x = graph.input("x", 4)
    (x + graph.constant(np.ones(4, np.float32))).exp()
    ir = simplify(graph.finish(-x))
    assert ([node.op for node in ir.nodes], ir.constants) == (["neg"], {})


def test_tied_weights_are_held_once_and_not_copied(graph):
    weight = np.ones((64, 64), np.float32)
    x = graph.input("x", (64, 64))
    y = x * graph.constant(weight) + graph.constant(weight[:]).T
    (constant,) = simplify(graph.finish(y)).constants.values()
    assert np.shares_memory(constant.array, weight)
    assert graph.compile(y).memory().constant_bytes == weight.nbytes


def test_constants_fold_and_their_sources_are_released(graph, device):
    n = graph.symbol("n", 1, 8)
    table = graph.constant(np.ones((100, 8), np.float32)).sum(0) + sl.ops.arange(8)
    y = graph.input("x", n) * table[:n]
    assert [node.op for node in foldable(graph.finish(y))] == ["sum", "arange", "add"]
    program = graph.compile(y)
    with device.watch_kernels() as seen:
        assert program(np.ones(3, np.float32)).tolist() == [100, 101, 102]
    assert len(seen) == 1
    assert program.memory().constant_bytes == 32


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda g, x, n: x + g.input("y", 3), "do not broadcast"),
        (lambda g, x, n: x + np.ones(4), "host"),
        (lambda g, x, n: x + g.target.tensor([1.0]), "only its own tensors"),
        (lambda g, x, n: x + sl.Graph(g.target).input("y", 1), "only its own tensors"),
        (lambda g, x, n: x * sl.Graph(g.target).symbol("m", 1, 2), "another graph"),
        (lambda g, x, n: bool(x), "no values yet"),
        (lambda g, x, n: n > 2, "no value while"),
        (lambda g, x, n: n * 0.5, "takes integers"),
        (lambda g, x, n: n // 0, "divided by zero"),
        (lambda g, x, n: g.read_size(x), "one integer"),
        (lambda g, x, n: x.sum(axes=0), "unexpected keyword"),
        (lambda g, x, n: g.input("x", 1), "name of its own"),
        (lambda g, x, n: g.input("y", (2.5,)), "integers or symbols"),
        (lambda g, x, n: g.input("y", 2, "floot32"), "float32"),
        (lambda g, x, n: g.input("y", 2, storage="image"), "not a storage"),
        (lambda g, x, n: g.symbol("m", 5, 2), "min <= example <= max"),
        (lambda g, x, n: g.state("s", n), "fixed shape"),
        (lambda g, x, n: g.assign(x, x), "state"),
        (lambda g, x, n: g.assign(g.state("s", 3), x), "cannot become"),
        (lambda g, x, n: g.compile(x, rounding="boundry"), "Did you mean 'boundary'"),
        (lambda g, x, n: g.compile(x * g.symbol("m", 1, 2)), "No input settles the symbol 'm'"),
    ],
)
def test_mistakes_are_named(graph, mistake, message):
    n = graph.symbol("n", 1, 8)
    with pytest.raises(sl.Error, match=message):
        mistake(graph, graph.input("x", n), n)


def test_a_refused_call_leaves_the_graph_usable(graph):
    x = graph.input("x", 2)
    with pytest.raises(sl.ArgumentError):
        x.reshape(3)
    assert graph.compile(x + 1)([1.0, 2.0]).tolist() == [2, 3]
