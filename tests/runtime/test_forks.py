"""A forked child is told to open its own device, never hangs, and leaves its parent's alone."""

import os
import subprocess
import sys
import textwrap

import pytest

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

OPENING = """
import gc, os, signal, sys, threading, warnings
import pytest
import shaderloom as sl
from shaderloom.eager import chosen_device

warnings.simplefilter("ignore", DeprecationWarning)

def doubling(device):
    graph = sl.Graph(device)
    return graph.compile(graph.input("x", graph.symbol("n", 1, 4)) * 2)

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(30)
        work()
        sys.exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7

def refused(*calls):
    for call in calls:
        with pytest.raises(sl.DeviceError, match="(?i)forked.*open a device in the child"):
            call()

device = chosen_device(None)
program, x = doubling(device), device.tensor([1.0])
assert program([1.0]) == 2
"""

CLOSING = """
assert (program([3.0]), (x + 1).item()) == (6, 2)
"""


def run(code):
    command = [sys.executable, "-c", OPENING + textwrap.dedent(code) + CLOSING]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}
    ended = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_child_refuses_what_it_inherited_and_opens_its_own():
    run("""
        pending = x * 5

        def use():
            refused(
                lambda: program([1.0]),
                lambda: program([1.0, 2.0]),
                lambda: x + 1,
                lambda: x.write([7.0]),
                lambda: device.tensor([1.0]),
                lambda: sl.Graph(device),
                program.profile,
                x.numpy,
                device.wait,
            )
            assert "parent" in repr(device) and repr(x) and device.stats
            if device.name.startswith("llvmpipe"):
                assert doubling(chosen_device(None))([4.0]) == 8
            else:
                refused(sl.Device)

        def drop():
            global device, program, x, pending
            program.close()
            device.close()
            del device, program, x, pending
            gc.collect()

        in_child(use)
        in_child(drop)
        assert pending.item() == 5

        # This one is destroyed only with its last array.
        with sl.Device() as closed:
            array = closed.host_memory(4).array
        in_child(lambda: None)
        array[:] = 1
    """)


def test_locks_that_were_held_at_the_fork():
    run("""
        holding, forked = threading.Event(), threading.Event()

        def hold():
            with program._lock, device._lock:
                holding.set()
                forked.wait()

        def use():
            refused(lambda: program([1.0]), x.numpy, sl.Device)
            program.close()

        threading.Thread(target=hold, daemon=True).start()
        holding.wait()
        try:
            in_child(use)
        finally:
            forked.set()
    """)
