"""Ctrl-C at any line leaves the device, and a program, usable and right."""

import gc
import itertools
import linecache
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.runtime import recording
from shaderloom.testing.validation import open_device

PACKAGE = str(Path(sl.__file__).parent)
UNBROKEN = ("with ", "try:", "pass\n")
RAMP = np.arange(8, dtype=np.float32)


def interrupted(call, count):
    """Raise at the `count`th line of the package that `call` runs. Return whether it got there."""
    lines, reached = itertools.count(1), []

    def trace(frame, event, _):
        file = frame.f_code.co_filename
        if not file.startswith(PACKAGE):
            return None
        # Python handles no signal at `pass`, or between a `with` block and the release of its lock.
        text = linecache.getline(file, frame.f_lineno).lstrip()
        if event == "line" and not text.startswith(UNBROKEN) and next(lines) == count:
            reached.append(True)
            raise KeyboardInterrupt
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    assert not reached, "The interrupt was swallowed."
    return False


@pytest.fixture(params=["some", pytest.param("all", marks=pytest.mark.exhaustive)])
def sweep(request):
    """Interrupt `call` ever later, and `check` after each time from another thread."""

    def run(call, check, step=1, step_of_all=1):
        with ThreadPoolExecutor(1) as other:
            for count in itertools.count(1, step if request.param == "some" else step_of_all):
                ended = not interrupted(call, count)
                other.submit(check).result(timeout=60)
                if ended:
                    assert count > 50
                    return

    return run


@pytest.fixture
def device():
    with open_device() as device:
        yield device


def test_eager_calls(device, storage, sweep):
    total, index = device.tensor(RAMP, storage), device.tensor([7, 0], storage, "int32")
    waiting = []

    def call():
        x = device.tensor(RAMP, storage)
        assert ((x * 2)[index] + 1).tolist() == [15, 1]

    def check():
        # Work that was given before the interrupt, and not yet submitted, is not lost.
        assert [each.tolist() for each in waiting] == [(RAMP * 2).tolist()] * len(waiting)
        call()
        waiting[:] = [total * 2]

    check()
    held = device.stats.used_bytes
    sweep(call, check, step=13)
    gc.collect()
    device.wait()
    assert device.stats.used_bytes == held


def test_large_allocations(device, sweep):
    def call():
        return [device.device_memory(size << 20) for size in (2, 3, 70)]

    def check():
        spans = sorted(each.span for each in (*call(), *call()))
        assert all(end <= start for (_, end), (start, _) in itertools.pairwise(spans))

    sweep(call, check)
    assert device.stats.used_bytes == 0


def test_new_pipelines(device, kernels, sweep):
    out, kernel, numbers = device.empty(4, "uint32"), kernels.lookup("constants"), itertools.count()
    number = 0

    def run():
        device.dispatch(kernel, 1, out=out, number=number, real=0.0, flag=True, local_size_x=2)
        assert out.tolist() == [number, 0, 1, 2]

    def call():
        nonlocal number
        number = next(numbers)
        run()

    run()
    sweep(call, run, step=151, step_of_all=3)


def test_a_fault_outlasts_an_interrupt(device, sweep):
    x, index = device.tensor(RAMP), device.tensor([9], dtype="int32")
    bad = [x[index]]

    def check():
        assert x[index - 2].tolist() == [7]
        with pytest.raises(IndexError, match="index 9"):
            bad[0].numpy()
        bad[0] = x[index]

    sweep(x.numpy, check)


def test_an_interrupted_call_leaves_its_fault_to_no_other(device, sweep):
    graph = sl.Graph(device)
    program = graph.compile(graph.constant(RAMP)[graph.input("index", 1, "int32")])

    def call():
        with pytest.raises(IndexError, match="index 9"):
            program([9])

    def check():
        assert program([3]).tolist() == [3]
        device.wait()

    sweep(call, check, step=3)


def counting(device):
    """A program whose two states must stay equal, though one is written early and in place."""
    graph = sl.Graph(device)
    x = graph.input("x", graph.symbol("n", 1, 4096))
    early, late = graph.state("early", 1), graph.state("late", 1)
    graph.assign(early, early.index_copy(0, graph.constant([0]), late + 1))
    for _ in range(6):
        x = x + 1
    graph.assign(late, late + 1)
    return graph.compile(x, fuse=False)


def check_counting(program, size):
    assert program.states["early"].item() == (before := program.states["late"].item())
    assert program(np.full(size, size, np.float32)).tolist() == [size + 6] * size
    assert program.states["late"].item() == before + 1


def test_a_warm_program(device, sweep):
    program = counting(device)
    check_counting(program, 8)
    sweep(lambda: program(RAMP), lambda: check_counting(program, 8))


def test_a_program_between_device_tensors(device, sweep):
    program, x = counting(device), device.tensor(RAMP)[::2]

    def check():
        assert program.on_device(x).tolist() == (RAMP[::2] + 6).tolist()
        check_counting(program, 4)

    check()
    sweep(lambda: program.on_device(x), check, step=5)


def test_a_program_at_new_sizes(device, sweep, monkeypatch):
    monkeypatch.setattr(recording, "_LONG", 4)
    program, sizes = counting(device), [1]

    def call():
        sizes[0] += 1
        program(np.zeros(sizes[0], np.float32))

    sweep(call, lambda: check_counting(program, sizes[0]), step=11)


def test_a_profile_leaves_the_states(device, sweep):
    program = counting(device)

    def check():
        assert [each.item() for each in program.states.values()] == [0, 0]

    sweep(lambda: program.profile(RAMP), check, step=61, step_of_all=3)


def test_compiling(device, sweep):
    def call():
        graph = sl.Graph(device)
        program = graph.compile(graph.input("x", 8) * graph.constant(RAMP).neg() + 1)
        assert program(RAMP).tolist() == (1 - RAMP * RAMP).tolist()

    def call_and_make():
        try:
            call()
        finally:
            assert sl.ops.arange(2).tolist() == [0, 1]

    call_and_make()
    sweep(call_and_make, call, step=499, step_of_all=23)


def test_recording_leaves_no_values_of_sizes_and_no_graph_current(device, sweep):
    graph = sl.Graph(device)
    n, m = graph.symbol("n", 1, 8), graph.symbol("m", 1, 8)
    x, doubled = graph.input("x", n), sl.operator("interrupts::doubled")(lambda x: x + x)

    def call():
        try:
            doubled(x)
        finally:
            # With the examples left in force, later compiles would take equal values for one size.
            assert n != m
            assert sl.ops.arange(2).tolist() == [0, 1]

    call()
    sweep(call, lambda: None, step=7)


def test_opening_and_closing(driver, sweep):
    def call():
        with open_device() as device:
            assert device.tensor([1.0]).item() == 1

    sweep(call, call, step=1999, step_of_all=101)
