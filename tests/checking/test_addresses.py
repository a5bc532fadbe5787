"""An access by device address must stay in the tensor that its reference points into."""

import numpy as np
import pytest

import shaderloom as sl

REFERENCE = "layout(buffer_reference, buffer_reference_align = 4) buffer Floats { float v[]; };\n"
BODIES = {
    "given": REFERENCE
    + """layout(binding = 2) uniform Operands { Floats z; };
    void main() {
        y[I] = z.v[I];
        if (I == 5) z.v[k] = z.v[5]; // here
    }""",
    "indexed": """layout(buffer_reference, buffer_reference_align = 4) buffer One { float v; };
    layout(binding = 2) uniform Operands { One z; One next; };
    void main() { y[I] = z[I + k].v + next.v; }""",
    "listed": REFERENCE
    + """layout(binding = 2) readonly buffer Table { Floats table[]; };
    void main() { y[I] = table[I % table.length()].v[k]; }""",
}


@pytest.fixture(scope="module")
def kernels(build_kernels, checked):
    if not {"bufferDeviceAddress", "shaderInt64"} <= checked.capabilities.features:
        pytest.skip("the device lacks bufferDeviceAddress or shaderInt64")
    return build_kernels(BODIES, ["GL_EXT_buffer_reference2"])


@pytest.mark.parametrize("k", [64, -1, 10**8])
def test_it_may_not_reach_a_neighbour(checked, kernels, k):
    tensors = [checked.tensor(np.full(64, n, "f4")) for n in range(3)]
    for n, each in enumerate(tensors):
        assert kernels.run(checked, "given", 5, z=each).tolist() == [n] * 64
    with pytest.raises(sl.CheckError) as raised:
        kernels.run(checked, "given", k, z=tensors[1])
    found = f"writes 'z' out of bounds: the offset is {4 * k} bytes, and the size is 256"
    assert found in str(raised.value)
    assert kernels.place("given") in str(raised.value)
    assert (tensors[0].tolist(), tensors[2].tolist()) == ([0] * 64, [2] * 64)


def test_arithmetic_on_a_reference(checked, kernels):
    z, after = (checked.tensor(np.ones(64, "f4")) for _ in range(2))
    assert kernels.run(checked, "indexed", z=z, next=after).tolist() == [2] * 64
    with pytest.raises(sl.CheckError, match=r"as z\) out of bounds: the offset is 256 bytes"):
        kernels.run(checked, "indexed", 1, z=z, next=after)


def test_a_null_reference(checked, kernels):
    with pytest.raises(sl.CheckError, match=r"reads 'z' out of bounds: no tensor has the address"):
        kernels.run(checked, "given", z=None)


def test_addresses_in_a_table_may_be_taken_after_recording(checked, kernels):
    table, y = checked.empty(8, "int64"), checked.empty(64)
    arguments = {"x": y, "y": y, "k": 2, "table": table.memory}
    with checked.recording() as recording:
        recording.launch(*checked.bind(kernels.registry.lookup("listed"), 1, arguments))
        recording.finish()
        tensors = [checked.tensor(np.full(3, n, "f4")) for n in range(8)]
        table.write([each.address for each in tensors])
        recording.run_and_wait()
    assert y.tolist() == list(range(8)) * 8
    with pytest.raises(sl.CheckError, match="the offset is 12 bytes, and the size is 12"):
        kernels.run(checked, "listed", 3, table=table.memory)
