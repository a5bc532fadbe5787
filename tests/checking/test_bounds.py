"""A checked device raises an index out of bounds, and says where it was."""

import shutil
import subprocess

import numpy as np
import pytest

import shaderloom as sl
from kernel_projects import write_project
from shaderloom.build import build_project
from shaderloom.build.compiler import find_compiler
from shaderloom.testing.validation import open_device

ONE = "void main() {{\n y[I] = x[I];\n if (I == 5) {} // here\n}}"
BODIES = {
    "store": ONE.format("y[k] = 5.0;"),
    "load": ONE.format("y[I] += 0.0 * x[uint(k)];"),
    "in_shared": "shared float s[64];\n" + ONE.format("s[k] = 1.0;"),
    "local": ONE.format("{ float a[64]; a[k] = 5.0; y[I] = a[63]; }"),
    "global": "float g[64];\n" + ONE.format("{ g[k] = 5.0; y[I] = g[63]; }"),
    "inner": "shared float s[2][64];\n" + ONE.format("s[0][k] = 1.0;"),
    "member": "struct S { int n; float v[64]; };\n" + ONE.format("{ S s; s.v[k] = 1.0; }"),
    "component": ONE.format("y[I] = (vec4(5.0) + x[0])[k - 60];"),
    "table": "const float T[4] = float[](5.0, 2.0, 3.0, 5.0);\n" + ONE.format("y[I] = T[k - 60];"),
    "atomic": "shared uint s[64];\n" + ONE.format("atomicAdd(s[k], 1u);"),
    "sized": "layout(constant_id = 0) const uint N = 32;\nshared float s[2 * N];\n"
    + ONE.format("s[k] = 1.0;"),
    "called": """
        void put(int at) {
            y[at] = 0.0; // here
        }
        void main() {
            y[I] = x[I];
            if (I == 0) put(0);
            if (I == 5) put(k);
        }
    """,
    "image": """
        layout(rgba32f, binding = 2) uniform image3D stored;
        layout(binding = 3) uniform sampler2D sampled;
        void main() {
            if (I != 5) return;
            if (k == 1) imageStore(stored, ivec3(2, 0, 0), vec4(1.0));
            if (k == 2) y[0] = imageLoad(stored, ivec3(0, 0, -1)).x;
            if (k == 3) y[0] = texelFetch(sampled, ivec2(0, 1), 0).x;
            if (k == 4) y[0] = texelFetchOffset(sampled, ivec2(1, 0), 0, ivec2(1, 0)).x;
            if (k == 5) y[0] = texelFetch(sampled, ivec2(0, 0), k).x;
            y[1] = texture(sampled, vec2(9.0)).x + imageLoad(stored, ivec3(1, 0, 0)).x;
        }
    """,
    "endless": "void main() { for (int n = 0; n < k; n++) y[I] += x[1]; }",
}
FOUND = {
    "store": "writes 'y' out of bounds: the index is 64, and the length is 64",
    "load": "reads 'x' out of bounds: the index is 64, and the length is 64",
    "in_shared": "writes shared 's' out of bounds: the index is 64, and the length is 64",
    "local": "writes 'a' out of bounds: the index is 64,",
    "global": "writes 'g' out of bounds: the index is 64,",
    "inner": "writes shared 's[]' out of bounds: the index is 64,",
    "member": "writes 's.v' out of bounds: the index is 64,",
    "component": "out of bounds: the index is 4, and the length is 4",
    "table": "out of bounds: the index is 4, and the length is 4",
    "atomic": "atomically writes shared 's' out of bounds",
    "sized": "the index is 64, and the length is 64",
}


@pytest.fixture(scope="module")
def kernels(build_kernels):
    return build_kernels(BODIES)


def message_of(call, *args, **kwargs):
    with pytest.raises(sl.CheckError) as raised:
        call(*args, **kwargs)
    return str(raised.value)


@pytest.mark.parametrize("name", FOUND)
def test_the_last_index_passes_and_the_next_is_found(checked, kernels, name):
    assert kernels.run(checked, name, 63)[:63].tolist() == list(range(63))
    message = message_of(kernels.run, checked, name, 64)
    assert FOUND[name] in message
    assert f"at {kernels.root}/{kernels.place(name)}" in message
    assert "invocation 5 of workgroup (0, 0, 0)" in message


def test_negative_and_huge_indices_harm_nothing(checked, kernels):
    assert "index is -1," in message_of(kernels.run, checked, "store", -1)
    assert "index is 4294967295 (-1 as an int)" in message_of(kernels.run, checked, "load", -1)
    assert "index is 1000000000," in message_of(kernels.run, checked, "store", 10**9)
    assert (checked.tensor([1.0]) + 1).item() == 2


def test_an_empty_tensor_has_no_first_element(checked, kernels):
    assert "the length is 0" in message_of(kernels.run, checked, "store", size=0)


def test_a_saved_program_that_was_replaced(checked, build_kernels, tmp_path):
    for factor in (2, 100):
        kernel = build_kernels({"k": f"void main() {{ y[I] = {factor} * x[I]; }}"}).registry
        with sl.Graph(checked) as graph:
            x, y = graph.input("x", (64,)), graph.empty((64,))
            graph.dispatch(kernel.lookup("k"), 1, x=x, y=y, k=0)
            graph.compile(y).save(tmp_path / "program")
        assert sl.Program.load(tmp_path / "program", checked)(np.ones(64, "f4"))[0] == factor


def test_lines_of_a_module_that_was_compiled_elsewhere(checked, kernels, tmp_path):
    source = kernels.root / "shader_templates/store.glsl"
    shutil.copy(source, tmp_path / "k.comp")
    subprocess.run(find_compiler().command(["-g"], ["k.comp"]), cwd=tmp_path, check=True)
    write_project(tmp_path, {"variants/k.yaml": "store: {spirv: k.comp.spv}"})
    kernel, x = build_project(tmp_path).registry.lookup("store"), checked.empty(64)
    checked.dispatch(kernel, 1, x=x, y=x, k=64)
    line = kernels.place("store").rpartition(":")[2]
    assert f"k.comp:{line}    if (I == 5) y[k] = 5.0;" in message_of(checked.wait)


def test_the_call_that_led_there_is_named(checked, kernels):
    message = message_of(kernels.run, checked, "called", 64)
    assert kernels.place("called") in message
    assert "put(k);" in message.partition("called from")[2]


@pytest.mark.parametrize("vulkan", ["1.0", "1.2", "1.3"])
def test_other_versions_of_spirv(checked, build_kernels, vulkan):
    if checked.capabilities.vulkan < tuple(map(int, vulkan.split("."))):
        pytest.skip(f"the device lacks Vulkan {vulkan}")
    kernels = build_kernels(
        {k: BODIES[k] for k in ("store", "in_shared")}, keys=f"vulkan: {vulkan}"
    )
    for name in kernels.texts:
        assert FOUND[name] in message_of(kernels.run, checked, name, 64)


@pytest.mark.parametrize(
    ("k", "found"),
    [
        (1, "writes 'stored' out of bounds: the texel is (2, 0, 0), and the extent is (2, 1, 1)"),
        (2, "reads 'stored' out of bounds: the texel is (0, 0, -1)"),
        (3, "reads 'sampled' out of bounds: the texel is (0, 1), and the extent is (2, 1)"),
        (5, "reads 'sampled' out of bounds: the level is 5"),
        (4, "reads 'sampled' out of bounds: the texel is (2, 0)"),
    ],
)
def test_images(checked, kernels, k, found):
    ones = np.ones(8, "f4")
    images = {
        "stored": checked.tensor(ones, "texture"),
        "sampled": checked.tensor(ones, "texture2d"),
    }
    assert kernels.run(checked, "image", **images)[1] == 2
    assert found in message_of(kernels.run, checked, "image", k, **images)


def test_a_wait_a_recording_and_a_program_raise_it(checked, kernels):
    kernel, x, y = kernels.registry.lookup("store"), checked.empty(64), checked.empty(64)
    checked.dispatch(kernel, 1, x=x, y=y, k=64)
    assert FOUND["store"] in message_of(checked.wait)
    with checked.recording() as recording:
        recording.launch(*checked.bind(kernel, 1, {"x": x, "y": y, "k": 64}))
        assert FOUND["store"] in message_of(recording.finish().run_and_wait)
    with sl.Graph(checked) as graph:
        rows = graph.input("x", (graph.symbol("n", max=256),))
        out = graph.empty(rows.shape)
        graph.dispatch(kernel, 1, x=rows, y=out, k=70)
        program = graph.compile(out)
    assert program(np.ones(71, "f4"))[70] == 5
    assert "the index is 70, and the length is 70" in message_of(program, np.ones(70, "f4"))


def test_a_kernel_still_raises_its_own_faults(checked):
    with pytest.raises(IndexError, match="index 9 is out of range"):
        checked.tensor([1.0, 2.0])[checked.tensor([9])].numpy()


def test_the_environment_turns_checks_on(kernels, monkeypatch):
    monkeypatch.setenv("SHADERLOOM_CHECKED", "1")
    with open_device() as device, open_device(checked=False) as plain:
        assert (device.checked, plain.checked) == (True, False)
        assert FOUND["store"] in message_of(kernels.run, device, "store", 64)


def test_a_library_without_its_project(checked, build_kernels, tmp_path):
    kernels = build_kernels({"called": BODIES["called"]})
    build_project(kernels.root, tmp_path / "debug", debug=True)
    shutil.move(kernels.root / "build", tmp_path / "plain")
    shutil.rmtree(kernels.root)

    kernels.registry = sl.Registry.load(tmp_path / "plain")
    message = message_of(kernels.run, checked, "called", 64)
    assert "in put()\n  called from main()" in message
    assert "--debug" in message
    kernels.registry = sl.Registry.load(tmp_path / "debug")
    assert f"at {kernels.place('called')}" in message_of(kernels.run, checked, "called", 64)


def test_an_edited_template_gives_no_wrong_line(checked, build_kernels):
    kernels = build_kernels({"edited": ONE.format("y[k + 1] = 7.0;")})
    path = kernels.root / "shader_templates/edited.glsl"
    path.write_text(path.read_text().replace("k + 1", "k + 0"))
    assert ".glsl:" not in message_of(kernels.run, checked, "edited", 64)


def test_long_loops_give_the_right_sum_or_an_error(device, checked, kernels):
    if kernels.run(device, "endless", 70_000)[0] < 70_000:
        assert "was cut short" in message_of(kernels.run, checked, "endless", 70_000)
    else:
        assert kernels.run(checked, "endless", 70_000)[0] == 70_000
    assert kernels.run(checked, "endless", 60_000)[0] == 60_000
