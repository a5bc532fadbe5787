"""Families that take a ready module, and the default of a workgroup size."""

import re
import subprocess
from array import array

import numpy as np
import pytest

import shaderloom as sl
from kernel_projects import write_project
from shaderloom.build import build_project, render_variant
from shaderloom.build.debugging import debug_module
from shaderloom.build.workgroups import with_named_defaults
from shaderloom.core.errors import BuildError
from shaderloom.core.instructions import assemble, parse

BLOCK = """\
#version 450
layout(local_size_x_id = 0) in;
layout(constant_id = 0) const uint BLOCK = 32;
layout(binding = 0) buffer Y { uint y[]; };
void main() { y[gl_GlobalInvocationID.x] = BLOCK; }
"""


def compiled(text, *flags, stage="compute"):
    command = ["glslc", f"-fshader-stage={stage}", *flags, "-", "-o", "-"]
    return subprocess.run(command, input=text.encode(), capture_output=True, check=True).stdout


@pytest.fixture(scope="module")
def code():
    return compiled(BLOCK)


def ready(root, content, keys=""):
    return write_project(
        root, {"variants/k.yaml": f"k: {{spirv: k.spv, {keys}}}", "k.spv": content}
    )


def written(device, kernel, **constants):
    """How many invocations ran, and what they saw."""
    y = device.tensor(np.zeros(64, np.uint32))
    device.dispatch(kernel, 1, **{kernel.interface.bindings[0].name: y}, **constants)
    return np.count_nonzero(y.numpy()), y.numpy().max()


def without(code, opcodes):
    header, instructions = parse(code)
    return assemble(header, [each for each in instructions if each.op not in opcodes])


def big_endian(code):
    words = array("I", code)
    words.byteswap()
    return words.tobytes()


@pytest.mark.parametrize("vulkan", [1.1, 1.3])
def test_a_workgroup_size_takes_the_default_of_its_named_constant(
    tmp_path, device, compiler, vulkan
):
    files = {
        "variants/k.yaml": f"""\
            k:
              template: k.glsl
              vulkan: {vulkan}
              launch: {{inputs: {{y: [n]}}, outputs: {{y: }}, threads: n}}
            """,
        "shader_templates/k.glsl": BLOCK,
    }
    project = write_project(tmp_path, files)
    built = build_project(project, compiler=compiler, validate=True, emit="c")
    kernel = built.registry.lookup("k")
    assert kernel.needs.workgroup_size == kernel.interface.workgroup_size == (32, 1, 1)
    assert "{32, 1, 1}" in (built.out / "kernels.c").read_text()
    # A C program gives the driver the module and no value.
    assert {words[2] for op, words in parse(kernel.spirv())[1] if op == 50} == {32}
    if device.capabilities.lacks(kernel.needs):
        pytest.skip(f"the device lacks Vulkan {vulkan}")
    assert written(device, kernel) == (32, 32)
    assert written(device, kernel, BLOCK=8) == (8, 8)
    y = device.tensor(np.zeros(64, np.uint32))
    assert sl.load(built.registry).k(y).tolist() == [32] * 64


@pytest.mark.parametrize(
    ("old", "new", "size"),
    [
        ("local_size_x_id = 0", "local_size_y_id = 0, local_size_z_id = 1", (1, 32, 1)),
        ("local_size_x_id = 0", "local_size_x = 8, local_size_x_id = 0", (32, 1, 1)),
        ("uint BLOCK", "int BLOCK", (32, 1, 1)),
    ],
)
def test_other_ways_to_share_an_id(tmp_path, old, new, size):
    files = {"variants/k.yaml": "k: {glsl: k.comp}", "k.comp": BLOCK.replace(old, new)}
    kernel = build_project(write_project(tmp_path, files)).registry.lookup("k")
    assert kernel.needs.workgroup_size == size


@pytest.mark.parametrize(("old", "new"), [("x_id = 0", "x_id = 1"), ("= 32", "= 0"), ("32", "1")])
def test_a_module_with_no_default_to_share_keeps_its_bytes(old, new):
    code = compiled(BLOCK.replace(old, new))
    assert with_named_defaults(code) == code


@pytest.mark.parametrize(
    "change",
    [bytes, big_endian, lambda code: without(code, (3, 4, 5, 6))],
    ids=["as it is", "big-endian", "stripped"],
)
def test_a_ready_module_runs(tmp_path, device, code, change):
    project = ready(tmp_path, change(code))
    kernel = build_project(project, validate=True).registry.lookup("k")
    assert kernel.needs.workgroup_size == (32, 1, 1)
    assert written(device, kernel) == (32, 32)
    assert debug_module(project, "k") == kernel.spirv()


@pytest.mark.parametrize("name", ["f", "compute_the_answer"])
def test_the_entry_point_may_have_any_name(tmp_path, device, name):
    (tmp_path / "k.comp").write_text(BLOCK)
    command = ["glslangValidator", "-V", "-e", name, "--source-entrypoint", "main", "k.comp"]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    project = ready(tmp_path, (tmp_path / "comp.spv").read_bytes())
    assert written(device, build_project(project).registry.lookup("k")) == (32, 32)


def test_rows_pick_files_and_constants_specialize(tmp_path, device, code):
    files = {
        "variants/k.yaml": """\
            k:
              include: modules
              axes: {file: {a: {spirv: a.spv}, b: {spirv: b.spv}}}
              constants: {BLOCK: [4, 16]}
            """,
        "modules/a.spv": code,
        "modules/b.spv": code,
    }
    project = write_project(tmp_path, files)
    assert build_project(project).modules == 1
    doubled = compiled(BLOCK.replace("= BLOCK;", "= 2 * BLOCK;"))
    built = build_project(write_project(project, {"modules/b.spv": doubled}))
    assert {kernel.name: written(device, kernel) for kernel in built.registry} == {
        "k_a_BLOCK4": (4, 4),
        "k_a_BLOCK16": (16, 16),
        "k_b_BLOCK4": (4, 8),
        "k_b_BLOCK16": (16, 32),
    }
    with pytest.raises(sl.Error, match="--disassembly"):
        render_variant(project, "k_a_BLOCK4")


def test_a_newer_module_needs_a_newer_vulkan_and_keeps_its_bytes(tmp_path):
    code = compiled(BLOCK.replace("_id = 0) in", " = 8) in"), "--target-env=vulkan1.2")
    kernel = build_project(ready(tmp_path, code)).registry.lookup("k")
    assert (kernel.needs.vulkan, kernel.spirv()) == ((1, 2), code)


def two_entry_points(code):
    header, instructions = parse(code)
    return assemble(header, [each for each in instructions for _ in range(1 + (each.op == 15))])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda code: b"", "is empty"),
        (lambda code: BLOCK.encode(), "not binary SPIR-V: it starts with b'#version 450"),
        (lambda code: code[:-2], "damaged: it is cut short"),
        (lambda code: code[:20] + bytes(4) + code[24:], "damaged: an instruction has no length"),
        (lambda code: code[:-4], "spirv-val refuses this"),
        (lambda code: without(code, (61,)), "spirv-val refuses this"),
        (lambda code: code[:5] + b"\x09" + code[6:], "SPIR-V 1.9"),
        (two_entry_points, "this has main, main"),
        (lambda code: compiled("#version 450\nvoid main() {}", stage="vert"), "a vertex shader"),
    ],
)
def test_what_is_no_kernel_is_refused(tmp_path, code, change, message):
    with pytest.raises(BuildError, match=rf"k\.spv: .*{re.escape(message)}"):
        build_project(ready(tmp_path, change(code)))


def test_a_module_under_the_wrong_key_or_constant_is_refused(tmp_path, code):
    with pytest.raises(BuildError, match=r"k\.spv declares no .* Did you mean 'BLOCK'"):
        build_project(ready(tmp_path, code, "constants: {BLOK: 4}"))
    write_project(tmp_path, {"variants/k.yaml": "k: {glsl: k.spv}"})
    with pytest.raises(BuildError, match="Name it with `spirv:`"):
        build_project(tmp_path)
