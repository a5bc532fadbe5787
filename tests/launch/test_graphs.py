"""The same calls in graphs and saved programs, and operators written in Python."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shaderloom as sl
from shaderloom.ops.planning.operator import UNLISTED


def reloaded(program, device, folder):
    program.save(folder / "program.safetensors")
    return sl.Program.load(folder / "program.safetensors", device)


def test_dynamic_sizes(lib, device, storage, whole, tmp_path):
    graph = sl.Graph(device)
    rows, columns = graph.symbol("rows", 0, 40), graph.symbol("columns", 1, 70)
    x, bias = graph.input("x", (columns, rows)), graph.input("bias", columns)
    y = lib.bias_relu(x.T, bias, alpha=2.0)
    outputs = (lib.row_stats(y), lib.matmul(y, x), lib.iota(2 * rows + 1, device=graph))
    assert outputs[1].shape == (rows, rows)
    program = graph.compile(outputs, storage=storage)
    for each in (program, reloaded(program, device, tmp_path)):
        for m, n in [(0, 1), (1, 70), (40, 33), (7, 4)]:
            a, b = whole(n, m), whole(n)
            (sums, positives), product, numbers = each(a, b)
            expected = 2 * np.maximum(a.T + b, 0)
            assert_array_equal(sums, expected.sum(1), strict=True)
            assert_array_equal(positives, (expected > 0).sum(1))
            assert_array_equal(product, expected @ a, strict=True)
            assert_array_equal(numbers, np.arange(2 * m + 1))


def test_when_is_asked_again_at_each_size(lib, device, tmp_path):
    graph = sl.Graph(device)
    program = graph.compile(lib.which(graph.input("x", graph.symbol("n", 0, 64))))
    for each in (program, reloaded(program, device, tmp_path)):
        assert [each(np.zeros(n, np.float32))[0] for n in (3, 4, 63, 64)] == [0, 1, 0, 1]
        with pytest.raises(sl.KernelLookupError, match="n=0"):
            each(np.zeros(0, np.float32))


def test_sizes_that_agree_only_at_the_examples_are_checked_in_each_call(lib, device, whole):
    graph = sl.Graph(device)
    a, b = (graph.input(name, (2, graph.symbol(f"{name}_k", 1, 8))) for name in "ab")
    program = graph.compile(lib.matmul(a, b.T))
    assert program(whole(2, 3), whole(2, 3)).shape == (2, 2)
    with pytest.raises(sl.ArgumentError, match="'k' is"):
        program(whole(2, 3), whole(2, 4))


@pytest.mark.parametrize("by_family", [True, False])
def test_a_saved_program_picks_again_on_a_weaker_device(
    lib, device, narrow_device, tmp_path, by_family
):
    graph = sl.Graph(device)
    x = graph.input("x", 4, "float16")
    if by_family:
        out = lib.bias_relu(x, x, alpha=1 / 3)
    else:
        kernel = lib.registry.lookup(
            "bias_relu", device=device, logical_dtype="float16", storage="buffer"
        )
        out = graph.empty(4, "float16")
        graph.dispatch(kernel, 1, x=x, bias=x, out=out, n=4, columns=4, alpha=1 / 3)
    loaded = reloaded(graph.compile(out.to("float32")), narrow_device, tmp_path)
    assert "bias_relu_float32_buffer_logical_float16" in loaded.explain()
    assert_array_equal(loaded(np.float16([-1, 1, 2, 4])), np.float16([0, 2 / 3, 4 / 3, 8 / 3]))


WRITTEN = {
    "reshape": lambda x: x.reshape(24),
    "transpose": lambda x: x.T,
    "slice": lambda x: x[1:, ::2],
    "view of a view": lambda x: x.T[2:].unsqueeze(0)[0, :, 1],
}


@pytest.mark.parametrize("view", WRITTEN.values(), ids=WRITTEN)
def test_a_write_through_a_view_is_seen_as_in_eager(lib, device, storage, whole, view):
    def model(x):
        base = x * 2
        earlier, before = base[1], base + 0
        lib.accumulate(view(base), view(x), alpha=3.0)
        return base, earlier, before

    host, graph = whole(4, 6), sl.Graph(device)
    program = graph.compile(model(graph.input("x", (4, 6))), storage=storage)
    for got, eager in zip(program(host), model(device.tensor(host, storage)), strict=True):
        assert_array_equal(got, eager.numpy(), strict=True)


@pytest.mark.parametrize("example", [1, 4])
def test_a_write_that_is_seen_only_at_some_sizes_is_refused(lib, device, example):
    def recorded():
        graph = sl.Graph(device)
        base = graph.input("x", (graph.symbol("n", 1, 4, example), 4)) + 0
        return graph, base, base[:, :2].contiguous()

    graph, base, part = recorded()
    lib.accumulate(part, part, alpha=1.0)
    program = graph.compile(part)
    assert [program(np.ones((n, 4), np.float32)).sum() for n in (1, 3)] == [4, 12]
    with pytest.raises(sl.UnsupportedError, match="contiguous gives a view at some sizes"):
        graph.compile(base)

    graph, base, part = recorded()
    lib.accumulate(base, base, alpha=1.0)
    with pytest.raises(sl.UnsupportedError, match="Clone the one that is written"):
        graph.compile(part)


def test_a_write_through_a_transpose_that_is_empty_at_the_example(lib, device, whole):
    graph = sl.Graph(device)
    n = graph.symbol("n", 0, 4, example=0)
    x = graph.input("x", (n, n))
    base, host = x + 0, whole(3, 3)
    lib.accumulate(base.T, x, alpha=1.0)
    assert_array_equal(graph.compile(base)(host), host + host.T)


def test_a_dispatch_that_writes_a_view_is_kept(lib, device):
    graph = sl.Graph(device)
    out = graph.empty((2, 4), "int32")
    graph.dispatch(lib.registry.lookup("undeclared"), 1, out=out.reshape(8), n=8)
    assert graph.compile(out)().tolist() == [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_in_place_updates_a_state_and_spares_a_constant(lib, device):
    graph = sl.Graph(device)
    total, ones = graph.state("total", 2), graph.constant(np.ones(2, np.float32))
    x = graph.input("x", 2)
    lib.accumulate(total, x, alpha=1.0)
    program = graph.compile((total, lib.accumulate(ones, x, alpha=1.0)))
    assert [np.stack(program([1.0, 2.0])).tolist() for _ in range(2)] == [
        [[1, 2], [2, 3]],
        [[2, 4], [2, 3]],
    ]


def test_an_operator_of_several_calls_fuses_and_saves_as_its_parts(lib, device, whole, tmp_path):
    @sl.operator("tests::block")
    def block(x, bias, gain=1.0):
        return (lib.bias_relu(x, bias) * gain + 1).neg()

    x, bias = whole(3, 5), whole(5)
    expected = -(np.maximum(x + bias, 0) * 2 + 1)
    assert_array_equal(block(device.tensor(x), device.tensor(bias), gain=2).numpy(), expected)

    graph = sl.Graph(device)
    given = graph.input("x", (graph.symbol("n", 1, 9), 5)), graph.input("bias", 5)
    program = graph.compile(block(*given, gain=2))
    assert "2 launches" in program.explain()
    del UNLISTED["tests::block"]
    assert_array_equal(reloaded(program, device, tmp_path)(x, bias), expected)


def test_an_operator_may_branch_on_a_size(device, tmp_path):
    @sl.operator("tests::branch")
    def branch(x):
        return x * 2 if x.shape[0] % 4 == 0 else x + 100

    graph = sl.Graph(device)
    program = graph.compile(branch(graph.input("x", graph.symbol("n", 1, 16))))
    for each in (program, reloaded(program, device, tmp_path)):
        assert [each(np.ones(n, np.float32))[0] for n in (4, 5, 16)] == [2, 101, 2]
    del UNLISTED["tests::branch"]
    with pytest.raises(sl.UnsupportedError, match="Import the module that defines it"):
        reloaded(program, device, tmp_path)


def test_an_operator_takes_only_its_own_arguments(device):
    outside = device.tensor([1.0])

    @sl.operator
    def leaky(x):
        return x + outside

    with pytest.raises(sl.ArgumentError, match="only the tensors among its arguments"):
        leaky(device.tensor([1.0]))
