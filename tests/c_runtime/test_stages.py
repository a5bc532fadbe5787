"""Programs that read sizes from their tensors."""

import numpy as np
import pytest

import shaderloom as sl
from c_binding import OUTPUT
from c_peer import normal


@pytest.fixture
def graph(device):
    with sl.Graph(device) as graph:
        yield graph


def test_masks_size_the_outputs(graph, export_pair):
    x, total = graph.input("x", (graph.symbol("n", max=12), 3)), graph.state("total", 3)
    kept = x[x[:, 0] > 0]
    graph.assign(total, total + kept.sum(0))
    pair = export_pair(graph.compile([kept[kept > 0] * x.sum(), kept.shape[0]]))
    assert pair.c.ports(OUTPUT)["0"] == ("float32", [0], [36])
    for x in (normal(12, 3), normal(0, 3), -abs(normal(5, 3)), abs(normal(12, 3)), normal(12, 3)):
        assert pair.agree(x)[1] == (x[:, 0] > 0).sum()
    pair.states_agree()


def test_a_size_is_held_to_its_bounds(graph, export_pair):
    count = graph.read_size(graph.input("count", 1, "int64"), min=1, max=5)
    pair = export_pair(graph.compile(sl.ops.arange(12 // count)))
    pair.both_refuse("ARGUMENT", "u0 = 0 is outside its bounds, 1 to 5", np.int64([0]))
    assert len(pair.agree(np.int64([3]))[0]) == 4


@pytest.mark.exhaustive
def test_a_size_needs_a_bound_only_if_memory_grows_with_it(graph, export_pair):
    end = graph.read_size(graph.input("end", 1, "int64"), min=-(2**31))
    pair = export_pair(graph.compile(graph.constant(normal(9))[:end] * 2))
    assert [len(pair.agree(np.int64([n]))[0]) for n in (4, -2, 0, 1000, -1000)] == [4, 7, 0, 9, 0]
    with pytest.raises(sl.UnsupportedError, match=r"none on 'u0'.*torch._check"):
        export_pair(graph.compile(sl.ops.zeros(end)))
