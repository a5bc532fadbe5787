"""Programs that take and return tensors on the device."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest
from ml_dtypes import bfloat16

import shaderloom as sl
from shaderloom.runtime import HostMemory, Recording
from shaderloom.runtime.encoder import Encoder

X = np.arange(15, dtype=np.float32).reshape(5, 3)


@contextmanager
def no_host_transfer():
    """Whatever reaches or leaves the host does so by a copy of mapped memory."""
    with mock.patch.object(Encoder, "copy", autospec=True, side_effect=Encoder.copy) as copy:
        yield
    memories = [each for call in copy.call_args_list for each in call.args[1:3]]
    assert memories
    assert not any(isinstance(each, HostMemory) for each in memories)


def doubling(device, dtype="float32", **options):
    graph = sl.Graph(device)
    x = graph.input("x", (graph.symbol("n", 0, example=2), 3), dtype)
    return graph.compile(x + x, **options)


def test_one_program_feeds_another_without_the_host(device, storage):
    first, second = doubling(device, storage=storage), doubling(device)
    x = device.tensor(X)
    with no_host_transfer():
        kept = [second.on_device(x=first.on_device(x)), second.on_device(x)]
    assert [(type(each), each.storage) for each in kept] == [(sl.Tensor, "buffer")] * 2
    assert [each.tolist() for each in kept] == [(4 * X).tolist(), (2 * X).tolist()]
    np.testing.assert_array_equal(first(x), 2 * X, strict=True)
    np.testing.assert_array_equal(first.on_device(X).numpy(), 2 * X, strict=True)


@pytest.mark.parametrize("held", ["buffer", "texture", "texture2d"])
def test_any_view_in_any_storage_is_taken(device, held):
    program, x = doubling(device), device.tensor(X, held)
    views = [x, x[1:], x[:2], x[::2], x[:3].T, x[1].expand(4, 3), x[:0]]
    with no_host_transfer():
        results = [program.on_device(each) for each in views]
    for view, result in zip(views, results, strict=True):
        np.testing.assert_array_equal(result.numpy(), 2 * view.numpy(), strict=True)


def test_an_image_is_taken_as_its_texels(graph, device):
    texels = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    program = graph.compile(-graph.input("x", texels.shape))
    np.testing.assert_array_equal(program(device.image(texels, "rgba32f")), -texels)


@pytest.mark.parametrize("held", ["buffer", "texture2d"])
def test_float32_is_rounded_on_the_device_as_on_the_host(any_device, held):
    graph = sl.Graph(any_device)
    program = graph.compile(graph.input("x", 5, "bfloat16"))
    values = np.float32([1 + 2**-8, 1 + 3 * 2**-8, 3.4e38, -0.0, np.nan])
    x = any_device.tensor(values, held)
    with no_host_transfer():
        got = program.on_device(x)
    assert got.numpy().tobytes() == values.astype(bfloat16).tobytes() == program(values).tobytes()


def test_wrong_tensors_are_refused(device, narrow_device):
    program = doubling(device)
    for tensor, message in [
        (narrow_device.tensor(X), "'x' is a tensor of another device"),
        (device.tensor(X, dtype="int32"), "'x' takes float32, not int32"),
        (device.tensor(X.T), "Dimension 1 of 'x' must be 3"),
        (device.tensor(X[0]), "'x' takes the shape"),
    ]:
        with pytest.raises(sl.ArgumentError, match=message):
            program(tensor)


def test_other_tensors_replay_the_same_recording(device):
    program = doubling(device)
    calls = [program, program.on_device]
    for call in calls:
        call(device.tensor(X))
    with mock.patch.object(Recording, "__init__", side_effect=AssertionError):
        for call in calls:
            assert call(device.tensor(X + 1, "texture")).tolist() == (2 * X + 2).tolist()


def test_a_fault_is_raised_before_the_states_change(graph, device):
    total = graph.state("total", 1)
    graph.assign(total, total + graph.input("x", 1) + 1)
    program = graph.compile(total.index_select(0, graph.input("index", 1, "int64")))
    table = device.tensor([2.0])
    with pytest.raises(sl.IndexOutOfRangeError, match="index 7"):
        program.on_device(table.index_select(0, device.tensor([7])), [0])
    assert program.on_device(table.index_select(0, device.tensor([0])), [0]).tolist() == [3]
    with pytest.raises(sl.IndexOutOfRangeError, match="index 5"):
        program.on_device(table, device.tensor([5]))
    assert program.on_device(program.states["total"], [0]).tolist() == [13]
    device.wait()


def test_callbacks_and_profiles_work_between_device_tensors(graph, device):
    x, y = graph.input("x", ()), graph.input("y", ())
    (z,) = graph.callback("sum", lambda *given: np.add(*given), (x, y), [((), "float32")])
    program = graph.compile({"all": [-z, x, x], "size": 3})
    pair = device.tensor([1.0, 2.0])
    got = program.on_device(tuple(pair))
    assert ([each.item() for each in got["all"]], got["size"]) == ([-3, 1, 1], 3)
    assert got["all"][1].memory is not got["all"][2].memory
    assert program.callbacks_run == ["sum"]
    assert len(program.profile().launches) == len(program.profile(5.0, pair[0]).launches) == 1


def test_threads_get_their_own_results(device):
    program = doubling(device)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda n: program.on_device(device.tensor(X + n)), range(40)))
    assert [each[0, 0].item() for each in results] == list(range(0, 80, 2))
