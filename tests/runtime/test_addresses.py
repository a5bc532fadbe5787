"""Buffer device addresses. A software driver forgives a missing barrier, so these count them."""

import numpy as np
import pytest

import shaderloom as sl
from shaderloom.testing.validation import open_device

REFERENCES = """
    #extension GL_EXT_buffer_reference : require
    layout(buffer_reference, buffer_reference_align = 4) readonly buffer In { float v[]; };
    layout(buffer_reference, buffer_reference_align = 4) writeonly buffer Out { float v[]; };
    #define I gl_GlobalInvocationID.x
"""
DOUBLE = f"""{REFERENCES}
    layout(push_constant) uniform Push {{ In x; Out y; }};
    void main() {{ y.v[I] = 2 * x.v[I]; }}
"""
CAST = f"""{REFERENCES}
    #extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
    layout(push_constant) uniform Push {{ uint64_t x; uint64_t y; }};
    void main() {{ Out(y).v[I] = 2 * In(x).v[I]; }}
"""
UNIFORM = f"""{REFERENCES}
    struct Pair {{ In both[2]; }};
    layout(binding = 0) uniform Operands {{ Pair pair; Out y; }} operands;
    void main() {{ operands.y.v[I] = operands.pair.both[0].v[I] - operands.pair.both[1].v[I]; }}
"""
GATHER = f"""{REFERENCES}
    layout(binding = 0) readonly buffer Table {{ In table[]; }};
    layout(binding = 1) writeonly buffer Y {{ float y[]; }};
    void main() {{ y[I] = table[I].v[0]; }}
"""
SCATTER = f"""{REFERENCES}
    layout(binding = 0) readonly buffer Table {{ Out table[]; }};
    layout(binding = 1) readonly buffer X {{ float x[]; }};
    void main() {{ table[I].v[0] = x[I]; }}
"""
STORE = f"""{REFERENCES}
    layout(binding = 0) writeonly buffer Table {{ In table[]; }};
    layout(push_constant) uniform Push {{ In x; }};
    void main() {{ table[0] = x; }}
"""
LIST = """
    #extension GL_EXT_buffer_reference : require
    layout(buffer_reference) buffer Node;
    layout(buffer_reference, buffer_reference_align = 8) readonly buffer Node {
      Node next; float value; bool last;
    };
    layout(binding = 0) writeonly buffer Y { float y[]; };
    layout(push_constant) uniform Push { Node head; };
    void main() { y[0] = head.next.next.value; }
"""


@pytest.fixture
def dev(own_device):
    if "bufferDeviceAddress" not in own_device.capabilities.features:
        pytest.skip("The device lacks bufferDeviceAddress.")
    return own_device


@pytest.fixture(params=[DOUBLE, CAST], ids=["reference", "uint64"])
def double(request, dev, shader):
    if lacking := dev.capabilities.lacks((kernel := shader(request.param)).needs):
        pytest.skip(f"The device lacks {lacking}.")
    return kernel


def barriers(device, kernel, groups=1, **arguments):
    before = device.stats.barriers
    device.dispatch(kernel, groups, **arguments)
    return device.stats.barriers - before


def table_of(device, *tensors):
    return device.tensor([each.address for each in tensors], dtype="uint64")


def faulty(device):
    return device.tensor([1.0]).index_select(0, device.tensor([9]))


def recorded(device, *dispatches):
    recording = device.recording()
    for kernel, arguments in dispatches:
        recording.launch(*device.bind(kernel, 1, arguments))
    return recording.finish()


def test_reflection_says_how_far_a_shader_reaches(shader):
    reaches = [shader(each).interface.reach for each in (DOUBLE, CAST, GATHER, SCATTER, LIST)]
    assert reaches == ["arguments", "writes_any", "reads_any", "writes_any", "reads_any"]
    (head,) = shader(LIST).interface.push_constants
    assert [each.name for each in head.referent.layouts[0]] == ["next", "value", "last"]
    assert not head.referent.writes


def test_tensors_give_their_addresses_and_are_ordered(dev, double, times):
    x, other = dev.tensor([1.0, 2.0]), dev.tensor([5.0, 6.0])
    a, b, c, d = (dev.empty(2) for _ in range(4))
    dev.wait()
    assert barriers(dev, double, 2, x=x, y=a) == 0
    assert barriers(dev, double, 2, x=other, y=b.memory) == 0
    assert barriers(dev, double, 2, x=a, y=c) == 1
    assert barriers(dev, double, 2, x=x, y=a) == 1
    before = dev.stats.barriers
    times(dev, a, d)
    assert dev.stats.barriers == before + 1
    assert [each.tolist() for each in (b, c, d)] == [[10, 12], [4, 8], [4, 8]]


def test_readonly_counts_unless_it_is_cast_away(dev, shader):
    x, a, b = dev.tensor([1.0]), dev.empty(1), dev.empty(1)
    dev.wait()
    assert [barriers(dev, shader(DOUBLE), x=x, y=y) for y in (a, b)] == [0, 0]
    cast = shader(DOUBLE.replace("y.v[I] =", "Out(x).v[I] ="))
    assert cast.interface.push_constants[0].referent.writes


def test_a_launch_keeps_what_it_addresses(dev, double):
    y = dev.empty(2)
    launch = dev.prepare(double, 2, {"x": dev.tensor([1.0, 2.0]), "y": y})
    others = [dev.tensor([7.0, 7.0]) for _ in range(4)]
    assert (len(launch.addressed), launch.addressed[1]) == (2, y.memory)
    dev.launch(launch, [])
    assert (y.tolist(), others[0].tolist()) == ([2, 4], [7, 7])


def test_a_recording_orders_its_addresses(dev, shader):
    x, a, b, c = dev.tensor([1.0]), dev.empty(1), dev.empty(1), dev.empty(1)
    counts = []
    for last in (x, a):
        pairs = [(x, a), (x, b), (last, c)]
        with recorded(dev, *[(shader(DOUBLE), {"x": x, "y": y}) for x, y in pairs]) as recording:
            before = dev.stats.barriers
            recording.run()
            counts.append(dev.stats.barriers - before)
    assert (counts[1] - counts[0], c.item()) == (1, 4)


def test_uniform_blocks_hold_addresses_in_structs_and_arrays(dev, shader):
    p, q, y, z = dev.tensor([5.0]), dev.tensor([3.0]), dev.empty(1), dev.empty(1)
    dev.wait()
    assert barriers(dev, shader(UNIFORM), operands={"pair": {"both": [p, q]}, "y": y}) == 0
    assert barriers(dev, shader(UNIFORM), pair={"both": (y, q)}, y=z) == 1
    assert (y.item(), z.item()) == (2, -1)


def test_an_integer_address_is_traced_to_its_tensor(dev, shader):
    x, y, z = dev.tensor([1.0, 2.0, 3.0]), dev.empty(1), dev.empty(1)
    dev.wait()
    assert barriers(dev, shader(DOUBLE), x=x[2:].address, y=y.address) == 0
    assert barriers(dev, shader(DOUBLE), x=y, y=z) == 1
    assert (x[2:].address - x.address, z.item()) == (8, 12)
    with pytest.raises(sl.ArgumentError, match="in no tensor of this device"):
        dev.dispatch(shader(DOUBLE), 1, x=dev.empty(1).address, y=y)


def test_a_table_of_addresses_is_ordered_with_all_that_it_may_point_to(dev, shader, times):
    x, a, b, y, z = dev.tensor([1.0, 2.0]), *(dev.empty(n) for n in (2, 2, 2, 2))
    table = table_of(dev, a, b[1:])
    dev.wait()
    times(dev, x, a), times(dev, x, b)
    assert barriers(dev, shader(GATHER), 2, table=table, y=y) == 1
    before = dev.stats.barriers
    times(dev, x, a, 10.0)
    assert dev.stats.barriers == before + 1
    assert barriers(dev, shader(SCATTER), 2, table=table, x=x) == 1
    times(dev, b, z)
    assert dev.stats.barriers == before + 3
    assert (y.tolist(), a.tolist(), z.tolist()) == ([2, 4], [1, 20], [4, 4])


def test_a_recording_is_ordered_with_addresses_that_are_taken_later(dev, shader):
    x, a, y, table = dev.tensor([3.0]), dev.empty(1), dev.empty(1), dev.empty(1, "uint64")
    first, second = (shader(DOUBLE), {"x": x, "y": a}), (shader(GATHER), {"table": table, "y": y})
    runs, counts = [recorded(dev, first), recorded(dev, first, second)], []
    table.write([a.address])
    for recording in runs:
        before = dev.stats.barriers
        recording.run()
        counts.append(dev.stats.barriers - before)
    assert (counts[1] - counts[0], y.item()) == (1, 6)


def test_an_address_that_a_shader_stores_is_ordered_too(dev, shader, times):
    x, a, y, table = dev.tensor([3.0]), dev.empty(1), dev.empty(1), dev.empty(1, "uint64")
    dev.dispatch(shader(STORE), 1, table=table, x=a)
    dev.wait()
    times(dev, x, a)
    assert barriers(dev, shader(GATHER), table=table, y=y) == 1
    assert (y.item(), table.item()) == (6, a.address)


def test_a_linked_list_is_followed(dev, shader):
    node, y = np.dtype([("next", "u8"), ("value", "f4"), ("last", "u4")]), dev.empty(1)
    nodes = [dev.tensor((0, 7.0, True), dtype=node)]
    for value in (2.0, 1.0):
        nodes.append(dev.tensor((nodes[-1].address, value, False), dtype=node))
    dev.dispatch(shader(LIST), 1, head=nodes[-1], y=y)
    assert y.item() == 7
    wrong = dev.empty((), [("next", "u4"), ("value", "f4"), ("last", "u8")])
    with pytest.raises(sl.ArgumentError, match=r"'head' of k has 'next' as uint64"):
        dev.dispatch(shader(LIST), 1, head=wrong, y=y)


def test_addresses_keep_all_their_bits(any_device):
    values = [2**64 - 256, 2**63 + 1, 5]
    assert any_device.tensor(values, dtype="uint64").tolist() == values
    assert any_device.tensor(np.array(values, np.uint64)).tolist() == values
    for wrong in ([-1], np.array([-1])):
        with pytest.raises(sl.ArgumentError, match="does not fit in uint64"):
            any_device.tensor(wrong, dtype=np.uint64)
    with pytest.raises(sl.UnsupportedError, match="Operators take no uint64"):
        any_device.empty(2, "uint64") + 1


@pytest.mark.parametrize("is_recorded", [False, True])
def test_faults_follow_addresses(dev, shader, is_recorded):
    x, a, b, c, untouched = faulty(dev), *(dev.tensor([0.0]) for _ in range(4))
    for each in [
        (shader(DOUBLE), {"x": x, "y": a}),
        (shader(GATHER), {"table": (table := table_of(dev, a)), "y": b}),
        (shader(SCATTER), {"table": (table := table_of(dev, c)), "x": b}),
    ]:
        if is_recorded:
            recorded(dev, each).run()
        else:
            dev.dispatch(each[0], 1, **each[1])
    assert (untouched.item(), table.item()) == (0, c.address)
    for each in (a, b, c):
        with pytest.raises(IndexError, match="index 9"):
            each.numpy()


def test_what_has_no_fitting_address_is_refused(dev, device, shader):
    y = dev.empty(4)
    for x, says in [
        (dev.empty(4, "int32"), "'x' of k is declared with float32, and the tensor is int32"),
        (y[1:], "takes a dense tensor"),
        (dev.empty(4, storage="texture"), "takes a buffer, not a texture"),
        (device.empty(4), "another device"),
        ([1.0], "takes a tensor, an address or None, not a list"),
        (-1, "in no tensor"),
    ]:
        with pytest.raises(sl.ArgumentError, match=says):
            dev.dispatch(shader(DOUBLE), 1, x=x, y=y)
    with pytest.raises(sl.ArgumentError, match="16 bytes or more, not 8"):
        dev.dispatch(shader(LIST), 1, head=dev.device_memory(8), y=y)
    with pytest.raises(sl.ArgumentError, match="Only a buffer has an address"):
        _ = dev.empty(4, storage="texture").address


def test_graphs_and_launch_blocks_refuse_addresses(device, shader):
    graph = sl.Graph(device)
    with pytest.raises(sl.UnsupportedError, match="k uses buffer device addresses"):
        graph.dispatch(shader(DOUBLE), 1, x=graph.input("x", 1), y=graph.empty(1))
    with pytest.raises(sl.Error, match=r"k\.yaml:1: .*uses buffer device addresses"):
        shader(GATHER, "launch: {inputs: {table: [n]}, outputs: {y: [n]}, threads: n}")


def test_a_device_without_addresses_refuses_by_name(shader):
    with open_device(disable=["bufferDeviceAddress"]) as device:
        x = device.tensor([1.0])
        with pytest.raises(sl.UnsupportedError, match="lacks bufferDeviceAddress"):
            device.dispatch(shader(DOUBLE), 1, x=x, y=x)
        with pytest.raises(sl.UnsupportedError, match="lacks bufferDeviceAddress"):
            _ = x.address
