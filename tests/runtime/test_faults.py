"""A fault is raised to the call that caused it, and to no other."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.testing.validation import open_device

TABLE = np.int32([10, 11, 12, 13])


@pytest.fixture(scope="module")
def device():
    with open_device() as device:
        yield device


@pytest.fixture(autouse=True)
def no_fault_is_left(device):
    yield
    device.wait()


def eager(device):
    table = device.tensor(TABLE)
    return lambda index: (table[device.tensor(index)] + 1).numpy()


def compiled(device):
    graph = sl.Graph(device)
    return graph.compile(graph.constant(TABLE)[graph.input("index", 1, "int64")] + 1)


def folded(device):
    def call(index):
        graph = sl.Graph(device)
        picked = graph.constant(TABLE)[graph.constant(index)]
        return graph.compile(picked + graph.input("one", 1, "int32"))([1])

    return call


def elsewhere(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


@pytest.mark.parametrize(
    ("first", "second"),
    [(compiled, compiled), (compiled, None), (eager, eager), (eager, compiled), (folded, eager)],
)
def test_each_thread_gets_its_own_faults(device, first, second):
    calls = [first(device)]
    calls.append(second(device) if second else calls[0])

    def work(thread):
        call = calls[thread % 2]
        for step in range(10 if first is folded else 60):
            if (step + thread) % 3:
                assert call([step % 4]).tolist() == [11 + step % 4]
            else:
                with pytest.raises(sl.IndexOutOfRangeError, match=f"index {100 + thread} "):
                    call([100 + thread])
        device.wait()

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_an_unread_fault_blames_no_other_call(device):
    table = device.tensor(TABLE)
    bad = table[device.tensor([9])]
    for make in (eager, compiled, folded):
        assert make(device)([2]).tolist() == [13]
    compiled(device).profile([2])
    with device.timed():
        assert table.tolist() == TABLE.tolist()
    elsewhere(device.wait)
    with pytest.raises(sl.IndexOutOfRangeError, match="index 9"):
        bad.numpy()


def test_a_fault_goes_with_what_is_computed_from_it(device, storage):
    zero = device.tensor([0, 1], storage, "int32")
    bad = 6 // zero
    early, copied = (bad + 1)[1:].sum(), device.empty(2, "int32", storage)
    assert zero.tolist() == [0, 1]
    late = bad * 2
    device.copy(bad.memory, copied.memory)
    program, index = compiled(device), bad[:1].to("int64")
    with pytest.raises(sl.DivisionByZeroError):
        program(index)
    for each in (early, late, copied):
        with pytest.raises(sl.DivisionByZeroError):
            each.numpy()


def test_a_fault_is_not_left_in_memory_that_is_used_again(device):
    table, index = device.tensor(TABLE), device.tensor([9])
    overwritten = table[index]
    overwritten.write([5])
    table[index]
    assert (overwritten + 1).tolist() == [6]
    with pytest.raises(sl.IndexOutOfRangeError):
        device.wait()


def test_a_reader_in_another_thread_takes_nothing_from_the_caller(device):
    bad = device.tensor(TABLE)[device.tensor([9])]
    for _ in range(2):
        with pytest.raises(sl.IndexOutOfRangeError):
            elsewhere(bad.numpy)
    with pytest.raises(sl.IndexOutOfRangeError):
        device.wait()


def test_each_of_many_results_has_its_own_fault(device):
    table = device.tensor(TABLE)
    indices = [n if n % 50 == 7 else n % 4 for n in range(600)]
    results = [table[device.tensor([index])] for index in indices]
    with pytest.raises(sl.IndexOutOfRangeError, match="index 7 "):
        device.wait()
    for index, result in zip(indices[8:], results[8:], strict=True):
        if index < 4:
            assert result.item() == 10 + index
        else:
            with pytest.raises(sl.IndexOutOfRangeError, match=f"index {index} "):
                result.item()


def test_a_recording_passes_its_fault_to_what_it_wrote(device, kernels):
    table, out = device.tensor(TABLE), device.empty(2, "int32")
    launch = device.prepare(kernels.lookup("pick"), 1, {"index": 5, "count": 4, "divisor": 1})
    with device.recording() as recording:
        recording.launch(launch, [table.memory, out.memory])
        recording.finish().run()
    assert compiled(device)([0]).tolist() == [11]
    assert table.tolist() == TABLE.tolist()
    with pytest.raises(sl.IndexOutOfRangeError, match="index 5"):
        out.numpy()


def test_each_run_of_a_recording_answers_to_its_caller(device, kernels):
    table, out = device.tensor(TABLE), device.empty(2, "int32")
    launch = device.prepare(kernels.lookup("pick"), 1, {"index": 5, "count": 4, "divisor": 1})
    with device.recording() as recording, ThreadPoolExecutor(1) as other:
        recording.launch(launch, [table.memory, out.memory])
        recording.finish().run()
        other.submit(recording.run).result()
        for call in (recording.run_and_wait, device.wait, other.submit(device.wait).result):
            with pytest.raises(sl.IndexOutOfRangeError, match="index 5"):
                call()
