"""Fourier transforms and random numbers give in C the bits that they give in Python."""

import numpy as np
import pytest

import shaderloom as sl
from c_peer import normal, refused


@pytest.mark.exhaustive
def test_transforms_of_dynamic_signals(device, export_pair):
    with sl.Graph(device) as graph:
        x = graph.input("x", (graph.symbol("batch", 1, 2), graph.symbol("n", 11, 2000)))
        z = x.stft(20, 8, window=graph.constant(normal(20)))
        pair = export_pair(graph.compile((z[..., 0].hypot(z[..., 1]), x.rfft())))
    for shape in ((1, 11), (2, 401), (2, 2000)):
        pair.agree(normal(*shape))


@pytest.mark.exhaustive
def test_each_call_draws_anew_until_a_reset(device, export_pair):
    device.manual_seed(0)
    with sl.Graph(device) as graph:
        x = graph.input("x", n := graph.symbol("n", 2, 600))
        drawn = sl.ops.randn(n), sl.ops.randperm(n), x.multinomial(2), x.multinomial(5, True)
        pair = export_pair(graph.compile(drawn))
    first, second, _ = (pair.agree(abs(normal(size)))[0] for size in (9, 9, 600))
    assert not np.isin(first, second).any()
    pair.states_agree()
    pair.reset()
    assert (pair.agree(abs(normal(9)))[0] == first).all()
    with refused("FAULT", ""):
        pair.c(np.zeros(9, np.float32))
