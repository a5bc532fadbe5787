"""Sizes that a program reads from its tensors, and the stages that it then runs in."""

import numpy as np
import pytest

import shaderloom as sl

X = np.float32([[3, -1], [-2, 5], [4, 0], [-6, -7]])


def test_a_mask_sizes_what_follows(graph, storage, tmp_path):
    x = graph.input("x", (graph.symbol("n", max=8), 2))
    kept = x[x[:, 0] > 0]
    outputs = kept * x.sum(), kept.masked_select(kept > 3), kept.nonzero(), kept.shape[0]
    program = graph.compile(outputs, storage=storage)
    program.save(tmp_path / "program", kernels=False)
    for each in (program, sl.Program.load(tmp_path / "program")):
        for x in (X, X[:0], -abs(X), abs(X), X):
            kept = x[x[:, 0] > 0]
            expected = kept * x.sum(), kept[kept > 3], np.argwhere(kept), len(kept)
            np.testing.assert_equal(each(x), expected)


def test_one_mask_is_counted_once(graph):
    x = graph.input("x", (4, 2))
    mask = x > 0
    program = graph.compile(x.index_put([mask], x[mask] * (x * 2)[mask]))
    np.testing.assert_equal(program(X), np.where(X > 0, 2 * X * X, X))
    assert program.explain().count("count_true") == 1


def test_values_must_be_as_many_as_the_mask_has(graph):
    x = graph.input("x", (4, 2))
    program = graph.compile(x.index_put([x > 0], graph.constant(np.float32([7, 8, 9]))))
    assert program(X)[X > 0].tolist() == [7, 8, 9]
    with pytest.raises(sl.ArgumentError, match=r"does not broadcast.*u0=4"):
        program(-X)


def test_read_size_is_held_to_its_bounds(graph):
    count = graph.read_size(graph.input("count", (), "int32") * 2, min=2, max=6)
    program = graph.compile(sl.ops.arange(count))
    assert program(np.int32(2)).tolist() == [0, 1, 2, 3]
    with pytest.raises(sl.ArgumentError, match="u0 = 8 is outside its bounds, 2 to 6"):
        program(np.int32(4))
    assert program(np.int32(1)).tolist() == [0, 1]
    with pytest.raises(sl.ArgumentError, match="one integer"):
        graph.read_size(graph.input("real", ()))


def test_states_are_seen_by_every_stage(graph):
    x = graph.input("x", 2)
    early, late, first, second = (graph.state(name, 2) for name in ("early", "late", "a", "b"))
    old_late, old_first = late * 1, first[:]
    graph.assign(early, early + x)
    graph.assign(first, second + 1)
    graph.assign(second, old_first)
    positive = early[early > 0].sum()
    graph.assign(late, late + positive + first)
    program = graph.compile(old_late + early)
    assert [program([1.0, -1.0]).tolist() for _ in range(3)] == [[1, -1], [4, 0], [8, 2]]
    assert [x.tolist() for x in program.states.values()] == [[3, -3], [10, 10], [2, 2], [1, 1]]


def test_device_tensors_and_reports(graph, device):
    x = graph.input("x", (4, 2))
    program = graph.compile(x[x > 0].exp() + x.amax())
    result = program.on_device(device.tensor(X))
    np.testing.assert_allclose(result.numpy(), np.exp(X[X > 0]) + 5, rtol=1e-6)
    assert "u0=3" in program.explain()
    assert 0 < program.memory().peak_bytes <= program.memory().reserved_bytes
    assert any("search" in each.variant for each in program.profile().launches)
    program.close()
    with pytest.raises(sl.ArgumentError, match="closed"):
        program(X)


def test_a_projection_takes_no_step_that_waits_for_its_own_result(graph):
    weight, table = np.eye(16, 8, dtype=np.float32), np.arange(64, dtype=np.float32).reshape(8, 8)
    scores, values = sl.ops.linear(graph.input("x", (1, 8)), graph.constant(weight)).split(8, -1)
    row = graph.read_size(scores.argmax(), max=7)
    program = graph.compile(values + graph.constant(table)[row])
    np.testing.assert_equal(program(np.eye(8, dtype=np.float32)[[3]]), table[[3]])


def test_an_input_cannot_have_a_size_that_is_read(graph):
    x = graph.input("x", 3)
    with pytest.raises(sl.ArgumentError, match="'z' cannot have the size u0"):
        graph.input("z", x[x > 0].shape)
