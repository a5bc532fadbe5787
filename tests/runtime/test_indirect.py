"""Dispatches whose workgroup counts are on the device."""

import numpy as np
import pytest

import shaderloom as sl

TALLY = """
    layout(binding = 0) buffer Seen { uint seen[]; };
    layout(push_constant) uniform Push { uint first_group; };
    void main() {
      atomicAdd(seen[0], 1 + first_group);
      if (gl_WorkGroupID == uvec3(0)) for (int i = 0; i < 3; i++) seen[1 + i] = gl_NumWorkGroups[i];
    }
"""
GROW = """
    layout(binding = 0) buffer Counts { uint counts[]; };
    void main() { counts[0] += 1; }
"""


@pytest.fixture
def tally(shader):
    return shader(TALLY)


def zeros(device):
    return device.tensor(np.zeros(4, np.uint32))


def test_the_device_reads_the_counts(any_device, tally):
    table = any_device.tensor([[9, 9, 9], [4, 3, 2], [5, 0, 1]], dtype="int32")
    mapped = any_device.host_memory(12)
    mapped.array.view(np.uint32)[:] = 2, 1, 3
    for groups, wanted in [(table[1], [24, 4, 3, 2]), (table[2], [0] * 4), (mapped, [6, 2, 1, 3])]:
        any_device.dispatch(tally, groups, seen=(seen := zeros(any_device)))
        assert seen.tolist() == wanted


def test_counts_are_ordered_with_their_writers_and_never_read_back(own_device, tally, shader):
    device, grow = own_device, shader(GROW)
    counts = device.tensor([1, 1, 1], dtype="uint32")
    first, second, third = (zeros(device) for _ in range(3))
    device.wait()
    before = device.stats

    def barriers(kernel, groups, **arguments):
        earlier = device.stats.barriers
        device.dispatch(kernel, groups, **arguments)
        return device.stats.barriers - earlier

    assert barriers(grow, 1, counts=counts) == 0
    assert barriers(tally, counts, seen=first) == 1
    assert barriers(tally, counts, seen=second) == 0
    assert barriers(grow, 1, counts=counts) == 1
    assert barriers(tally, counts, seen=third) == 1
    assert device.stats.submits == before.submits
    assert [each.tolist()[0] for each in (first, second, third)] == [2, 2, 3]


def test_an_ordinary_barrier_does_not_stand_in_for_the_first_indirect_one(
    own_device, tally, shader
):
    device, counts = own_device, own_device.tensor([1, 1, 1], dtype="uint32")
    seen, other = zeros(device), zeros(device)
    for _ in range(2):
        device.wait()
        device.dispatch(shader(GROW), 1, counts=counts)
        for _ in range(2):
            device.dispatch(tally, 1, seen=other)
        before = device.stats.barriers
        device.dispatch(tally, counts, seen=seen)
        assert device.stats.barriers == before + 1
    assert seen.tolist()[0] == 2 + 3


@pytest.mark.parametrize("profile", [False, True])
def test_each_run_of_a_recording_reads_the_counts_anew(device, tally, shader, profile):
    counts, seen = device.tensor([0, 2, 1], dtype="uint32"), zeros(device)
    with device.recording(profile) as recording:
        recording.launch(device.prepare(shader(GROW), 1), [counts.memory])
        recording.launch(device.prepare(tally, counts), [seen.memory])
        recording.finish()
        for _ in range(3):
            recording.run()
    assert seen.tolist() == [2 + 4 + 6, 3, 2, 1]


def test_a_launch_keeps_its_counts(device, tally):
    launch, seen = device.prepare(tally, device.tensor([3, 1, 1], dtype="int32")), zeros(device)
    others = [device.tensor([7, 1, 1], dtype="int32") for _ in range(4)]
    device.launch(launch, [seen.memory])
    assert (seen.tolist()[0], others[0].tolist()[0]) == (3, 7)


@pytest.mark.parametrize("recorded", [False, True])
def test_a_fault_in_the_counts_reaches_the_result(own_device, tally, recorded):
    device, seen = own_device, zeros(own_device)
    counts = device.tensor([1, 1], dtype="int32").index_select(0, device.tensor([0, 1, 9]))
    launch = device.prepare(tally, counts)
    if recorded:
        recording = device.recording()
        recording.launch(launch, [seen.memory])
        recording.finish().run()
    else:
        device.launch(launch, [seen.memory])
    with pytest.raises(IndexError, match="index 9"):
        seen.numpy()


def test_wrong_counts_are_refused(device, narrow_device, tally):
    seen, six = zeros(device), device.tensor([1] * 6, dtype="int32")
    before = device.stats
    for groups, says in [
        (device.empty(3, "int64"), r"three uint32 or int32.*\(3,\) of int64"),
        (device.empty(3), "of float32"),
        (six[0], r"is \(\) of int32"),
        (six, r"is \(6,\) of int32"),
        (six[::2], "side by side"),
        ((six[0], 1), "one tensor of all three"),
        (device.empty(3, "int32", "texture"), "takes a buffer"),
        (device.device_memory(8), "12 bytes or more"),
        (narrow_device.empty(3, "int32"), "another device"),
    ]:
        with pytest.raises(sl.ArgumentError, match=says):
            device.dispatch(tally, groups, seen=seen)
    assert device.stats.dispatches == before.dispatches


def test_a_graph_refuses_counts_on_the_device(device, tally):
    graph = sl.Graph(device)
    for groups in (graph.input("counts", 3, "int32"), device.tensor([1, 1, 1], dtype="int32")):
        with pytest.raises(sl.UnsupportedError, match="A tensor of counts is for Device"):
            graph.dispatch(tally, groups, seen=graph.empty(4, "uint32"))
