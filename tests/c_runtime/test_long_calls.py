"""A long call at a new size starts to run before all of it is recorded."""

import numpy as np
import pytest

import shaderloom as sl
from c_peer import normal


@pytest.mark.parametrize("length", [140, pytest.param(1100, marks=pytest.mark.exhaustive)])
def test_a_long_call_runs_once_whether_it_is_new_or_seen(device, export_pair, storage, length):
    with sl.Graph(device) as graph:
        x, index = graph.input("x", graph.symbol("n", 1, 9)), graph.input("index", 2, "int32")
        calls = graph.state("calls", 1)
        graph.assign(calls, calls + 1)
        x = x + x.index_select(0, index[:1])
        for _ in range(length):
            x = -x
        results = x, x.index_select(0, index[1:])
        pair = export_pair(graph.compile(results, fuse=False, storage=storage))
    sizes = (3, 3, 3, 9, 5, 9, 9, 3)
    for size in sizes:
        pair.agree(normal(size), np.int32([0, 2]))
    assert pair.states_agree()[0].tolist() == [len(sizes)]
    for _ in range(3):
        pair.both_refuse("FAULT", "index 20 ", normal(4), np.int32([20, 30]))
    pair.agree(normal(4), np.int32([0, 2]))
