"""Calls that name places in memory, on tensors that are not laid out as a copy of them is."""

import pytest
import torch
from torch.export import Dim

import shaderloom as sl
from compiled_peer import ROUTES, Call, exact, outcomes
from torch_models import compile_function

X = torch.arange(24.0).reshape(4, 6)
VIEWS = {
    "whole": lambda x: x,
    "permuted": lambda x: x.T,
    "gapped": lambda x: x[:, 1::2],
    "shifted": lambda x: x[1:],
    "front": lambda x: x[:1],
    "expanded": lambda x: x[:1].expand(4, 6),
}
READS = {
    "as_strided": lambda v: v.as_strided((2, 3), (5, 2)) + 1,
    "at_an_offset": lambda v: v.as_strided((2, 3), (5, 2), 1) + 1,
    "copy": lambda v: torch.as_strided_copy(v, (2, 3), (5, 2)),
    "scatter": lambda v: v.as_strided_scatter(torch.full((2, 3), -1.0), (2, 3), (5, 2), 1) + 1,
    "on_the_host": lambda v: (v * 1j).sqrt().as_strided((2, 3), (1, 2)).imag + 1,
}
RUN = {(view, read) for view in ("whole", "permuted") for read in READS if read != "on_the_host"}
RUN |= {("shifted", "as_strided"), ("shifted", "copy")}
# A product is a tensor of its own, which is permuted if its operand is.
RUN |= {(view, "on_the_host") for view in VIEWS if view != "permuted"}


@pytest.mark.parametrize("route", ["export", pytest.param("backend", marks=pytest.mark.exhaustive)])
@pytest.mark.parametrize("view", VIEWS)
def test_memory_is_read_as_in_eager_or_refused_even_with_fallback(device, route, view):
    for name, read in READS.items():
        call = Call(lambda x, read=read: read(VIEWS[view](x * 2)), (X,), {})
        (found,) = outcomes([call], route, device, exact, fallback=True)
        kind, says = ("agrees", "") if (view, name) in RUN else ("refused", "a contiguous clone")
        if (view, name) == ("front", "scatter"):
            kind, says = "untraced", "out of bounds"
        assert (name, found.kind, says in found.text) == (name, kind, True), found.text


def test_a_view_on_the_host_does_not_need_eager_s_strides(device):
    def function(x):
        return (x.T * 1j).sqrt().T.view(-1).imag

    assert torch.equal(compile_function(function, device, X, fallback=True)(X), function(X))


def test_reading_beyond_a_view_of_dynamic_size_raises(device):
    def function(x):
        return x[:-2].as_strided((4,), (6,)) + 1

    sizes = [{0: Dim("rows", min=4, max=8)}]
    program = compile_function(function, device, torch.ones(7, 6), sizes=sizes)
    assert torch.equal(program(X.repeat(2, 1)), function(X.repeat(2, 1)))
    with pytest.raises(sl.IndexOutOfRangeError):
        program(X)


def diagonals(x):
    gapped = x[..., 1::2]
    written = x.clone()
    written[..., ::2].diagonal(1, 0, 2).neg_()
    read = [gapped.diagonal(0, -1, -2), gapped.diagonal(-1, 0, 2), x[1:].mT.diagonal(9)]
    return [each + 1 for each in read], written, torch.diagonal_copy(gapped, 1)


@pytest.mark.parametrize("route", ROUTES)
def test_diagonals_of_views_with_gaps(device, route):
    (found,) = outcomes([Call(diagonals, (X.reshape(2, 2, 6),), {})], route, device, exact)
    assert (found.kind, found.text) == ("agrees", "")


def test_a_diagonal_of_dynamic_length(device):
    def function(x):
        return x[:, 1::2].diagonal(-1), x.diagonal(2)

    program = compile_function(function, device, X, sizes=[{0: Dim.DYNAMIC}])
    for rows in (3, 4, 9):
        x = torch.randn(rows, 6)
        torch.testing.assert_close(program(x), function(x), rtol=0, atol=0)
