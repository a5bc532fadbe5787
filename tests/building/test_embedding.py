import json
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from kernel_projects import FILL, edit, library_files, python_environment, write_project
from shaderloom import standard
from shaderloom.build import build_project
from shaderloom.build.compiler import find_compiler
from shaderloom.build.embedding.push_structs import push_structs
from shaderloom.core.errors import ArgumentError, BuildError
from shaderloom.registry.interface import Interface, Member

EXAMPLES = Path(__file__).parents[2] / "examples"
STRICT_C = ("cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror")
AWKWARD = 'a"*/\\\n??/ é'
PROBE = {
    "variants/k.yaml": f"""\
        k:
          template: k.glsl
          priority: -2
          vulkan: 1.2
          axes: {{label: [plain, {json.dumps(AWKWARD)}]}}
          constants: {{shift: -3, alpha: [-0.0, 1e39], flag: on, big: 4294967296}}
        """,
    "shader_templates/k.glsl": """\
        #version 450
        #extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
        layout(local_size_x = 8) in;
        layout(constant_id = 1) const int shift = 5;
        layout(constant_id = 2) const float alpha = 1;
        layout(constant_id = 3) const bool flag = false;
        layout(constant_id = 4) const int64_t big = 0;
        layout(push_constant) uniform Push { uint n; ivec2 sizes[3]; };
        layout(binding = 2) uniform Box { vec4 low; } box;
        layout(binding = 3, rgba16f) writeonly uniform image3D out_;
        void main() { if (flag) imageStore(out_, ivec3(shift, n, big), alpha * box.low); }
        """,
}
READER = r"""
#include <assert.h>
#include <stdio.h>
#include "probe.h"
#include "kernels.h"
int main(void) {
    const char *wanted[] = {"alpha=1e+39", "flag=true", NULL}, *absent[] = {"alpha=2", NULL};
    const shaderloom_kernel *k = probe_lookup("k", wanted);
    const shaderloom_interface *r = k->reflected;
    assert(probe_count() == 4 && kernels_count() == 4 && k == probe_at(1) && !probe_at(4));
    assert(probe_lookup(k->name, NULL) == k && probe_lookup("k", NULL) == probe_at(0));
    assert(!probe_lookup("k", absent) && !probe_lookup("fill", NULL) && !probe_lookup(NULL, NULL));
    assert(k->priority == -2 && k->workgroup_size[0] == 8 && k->api_version == 0x402000);
    assert(k->constants[0].bits.u32 == (uint32_t)-3 && r->constants[0].bits.u32 == 5);
    assert(k->constants[1].bits.u32 == 0x7f800000 && k->constants[2].bits.u32 == 1);
    assert(probe_at(0)->constants[1].bits.u32 == 0x80000000);
    assert(k->constants[3].size == 8 && k->constants[3].bits.u64 == (uint64_t)1 << 32);
    assert(r->push_bytes == 32 && r->push_constants[1].offset == 8);
    assert(r->push_constants[1].shape[0] == 3 && r->push_constants[1].strides[0] == 8);
    assert(r->binding_count == 2 && r->bindings[0].descriptor_type == 6);
    assert(r->bindings[1].descriptor_type == 3 && !r->bindings[1].reads && r->bindings[1].writes);
    printf("%s|%s|%s|", probe_at(3)->selectors[0], k->features[0], r->bindings[0].members[0].name);
    printf("%s|%s|", r->bindings[1].name, r->bindings[1].image_format);
    fwrite(k->code, 1, k->code_size, stdout);
    return 0;
}
"""
LAYOUTS = {
    "variants/k.yaml": """\
        k: {template: k.glsl, axes: {layout: [std430, std140, scalar]}, constants: {size: [1, 2]}}
        count: {template: k.glsl, axes: {layout: std430}}
        """,
    "shader_templates/k.glsl": """\
        #version 450
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        #extension GL_EXT_scalar_block_layout : require
        #extension GL_EXT_buffer_reference : require
        layout(constant_id = 1) const int size = 1;
        layout(buffer_reference) buffer Out { float value; };
        struct Span { u8vec2 ends; float16_t step; };
        struct Light { vec3 color; Span spans[2]; };
        struct Tail { double wide; float narrow; };
        layout(push_constant, {{ layout }}) uniform Push {
            int8_t tiny; int64_t big; float few[3]; mat3 turn; layout(row_major) mat2x3 rows;
            Light lights[2]; Out target; Tail tails[2]; bool N;
        };
        void main() { target.value = few[size]; }
        """,
}
# Each member's name in C, and its name and index in the reflected interface.
PLACES = {
    "tiny": "tiny",
    "big": "big",
    "few[2]": "few 2",
    "turn[2][1]": "turn 2 1",
    "rows[2][1]": "rows 1 2",
    "lights[1].color[2]": "lights.color 1 2",
    "lights[1].spans[1].ends[1]": "lights.spans.ends 1 1 1",
    "lights[0].spans[1].step": "lights.spans.step 0 1",
    "target": "target",
    "tails[1].narrow": "tails.narrow 1",
    "N": "N",
}
APPLICATION = {
    "CMakeLists.txt": """\
        cmake_minimum_required(VERSION 3.20)
        project(application LANGUAGES C)
        find_package(Shaderloom REQUIRED)
        find_package(Shaderloom REQUIRED)
        shaderloom_add_library(my-kernels PROJECT "my kernels" ONLY "*unroll1")
        add_executable(count count.c)
        target_link_libraries(count PRIVATE my-kernels)
        """,
    "count.c": """\
        #include <stdio.h>
        #include "my_kernels.h"
        int main(void) {
            printf("%d %d", (int)my_kernels_count(), (int)sizeof(my_kernels_push_fill));
        }
        """,
}


def needs(*tools):
    return pytest.mark.skipif(not all(map(shutil.which, tools)), reason=f"needs {tools}")


def run(*command, cwd, **variables):
    env = python_environment(**variables)
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@needs("cc")
def test_c_holds_the_module_and_its_interface_and_names_stay_text(project, tmp_path):
    out = tmp_path / "out"
    other = build_project(project, emit="c").out
    result = build_project(write_project(tmp_path / "p", PROBE), out, emit="c", prefix="probe")
    (out / "main.c").write_text(READER)
    run(*STRICT_C, f"-I{other}", "main.c", "probe.c", other / "kernels.c", cwd=out)
    texts = f"label={AWKWARD}|shaderInt64|low|out|rgba16f|".encode()
    assert run("./a.out", cwd=out) == texts + result.registry.kernels()[0].spirv()


def assert_compiles(folder, lines):
    """As C and as C++, and for a 32-bit target, which aligns 64-bit values otherwise."""
    (folder / "checks.c").write_text("\n".join([*lines, ""]))
    command = [*STRICT_C, "-fsyntax-only", "-ffreestanding", "checks.c"]
    run(*command, cwd=folder)
    if platform.machine() == "x86_64":
        run(*command, "-m32", cwd=folder)
    if shutil.which("c++"):
        run("c++", "-xc++", "-std=c++20", *command[2:], cwd=folder)


def lies_at(struct, member, offset):
    return f"extern char holds[offsetof({struct}, {member}) == {offset} ? 1 : -1];"


@needs("cc")
def test_push_structs_lie_as_the_shaders_blocks_do(tmp_path):
    result = build_project(write_project(tmp_path, LAYOUTS), emit="c", prefix="own")
    build_project(tmp_path, tmp_path / "other", emit="c", prefix="own_k")
    lines = ["#define N 3", '#include "build/own.h"', '#include "other/own_k.h"']
    lines += ["extern char kept[N];", "#undef N"]
    for kernel in result.registry.kernels():
        struct = "own_push_count" if kernel.family == "count" else f"own_push_{kernel.name}"
        members = {member.name: member for member in kernel.interface.push_constants}
        for place, reflected in PLACES.items():
            name, *index = reflected.split()
            steps = zip(map(int, index), members[name].strides, strict=True)
            if (kernel.axes["layout"], name) == ("scalar", "tails.narrow"):
                place = "tails_narrow_1"  # N lies in the padding of the last element.
            offset = members[name].offset + sum(at * stride for at, stride in steps)
            lines.append(lies_at(struct, place, offset))
        size = kernel.interface.push_bytes
        lines.append(f"extern char holds[sizeof({struct}) == {size + -size % 8} ? 1 : -1];")
    assert len(lines) == 5 + 7 * (len(PLACES) + 1)
    assert_compiles(tmp_path, lines)
    header = (result.out / "own.h").read_text()
    assert header.count("typedef struct own_push_") == 4
    for declared in ("int8_t tiny;", "int64_t big;", "double wide;", "uint64_t target;"):
        assert f" {declared}" in header


@needs("cc")
def test_any_name_gives_a_member_or_a_struct_of_its_own(tmp_path):
    names = {
        "class": "class_2",
        "class_": "class_",
        "errno": "errno_",
        "uint32_t": "uint32_t_",
        "__LINE__": "LINE_",
        "größe": "gr_e",
        "grüße": "gr_e_2",
        "2d": "member2d",
        AWKWARD: "a_",
        "box.new": "box.new_",
        "box": "box_2",
        "..": "member.member.member",
        "padding": "padding",
    }
    members = tuple(Member(name, "uint32", 8 * at) for at, name in enumerate(names))
    kernels = [SimpleNamespace(name="v", interface=Interface(push_constants=members))]
    lines = ["#include <stddef.h>", "#include <stdint.h>"]
    lines.append(push_structs("p", {"a.b": kernels, "a_b": kernels, "é": kernels}))
    for struct in ("p_push_a_b", "p_push_a_b_2", "p_push_"):
        lines += [lies_at(struct, name, 8 * at) for at, name in enumerate(names.values())]
    assert_compiles(tmp_path, lines)


def test_c_is_the_same_everywhere_and_is_mended(project, tmp_path):
    expected = library_files(build_project(project, emit="c"))
    elsewhere = write_project(tmp_path / "elsewhere", FILL)
    assert library_files(build_project(elsewhere, emit="c")) == expected
    (project / "build/kernels.c").write_bytes(expected["kernels.c"][:-9])
    (project / "build/kernels.h").unlink()
    assert library_files(build_project(project, emit="c")) == expected


def test_someone_elses_c_file_is_not_overwritten(project, tmp_path):
    out = write_project(tmp_path / "out", {"kernels.c": "int mine;"})
    with pytest.raises(BuildError, match=r"kernels\.c was not written by shaderloom"):
        build_project(project, out, emit="c")
    assert library_files(out) == {"kernels.c": b"int mine;"}


@pytest.mark.parametrize("prefix", ["../up", "a;b", "1st", "", "a\n"])
def test_a_prefix_is_a_c_name(project, prefix):
    with pytest.raises(ArgumentError, match="cannot be the prefix"):
        build_project(project, emit="c", prefix=prefix)


@needs("make")
def test_make_follows_the_depfile(tmp_path):
    project = write_project(tmp_path / "a $b #c", FILL)
    (tmp_path / "Makefile").write_text(f"{tmp_path}/out/manifest.json:\n\ttrue\ninclude k.d\n")

    def is_stale():
        status = subprocess.run(["make", "--question"], cwd=tmp_path).returncode
        assert status in (0, 1)
        return bool(status)

    for change in (
        lambda: edit(project / "shader_templates/own/inner.glsl", "1.0", "1.00"),
        lambda: write_project(project, {"variants/new.yaml": ""}),
        (project / "variants/new.yaml").unlink,
    ):
        build_project(project, tmp_path / "out", depfile=tmp_path / "k.d")
        assert not is_stale()
        change()
        assert is_stale()


@needs("cmake", "cc")
@pytest.mark.parametrize(
    "generator",
    [
        pytest.param("Unix Makefiles", marks=[needs("make"), pytest.mark.exhaustive]),
        pytest.param("Ninja", marks=needs("ninja")),
    ],
)
def test_cmake_builds_again_only_after_a_change(tmp_path, generator):
    root = write_project(tmp_path / "application", APPLICATION)
    project = write_project(root / "my kernels", FILL)
    template = project / "shader_templates/fill.glsl"
    edit(template, "void main() {", "layout(push_constant) uniform P { float a; };\nvoid main() {")
    edit(template, "STORE(unroll, ", "STORE(unroll, a * ")
    command = f"-DSHADERLOOM_COMMAND={sys.executable};-m;shaderloom"
    run(
        "cmake",
        "-Bb",
        "-G",
        generator,
        f"-DShaderloom_DIR={standard.ROOT}/cmake",
        command,
        cwd=root,
    )

    def build():
        return b"Built 2 variants" in run("cmake", "--build", "b", cwd=root)

    assert build()
    assert not build()
    assert run("b/count", cwd=root) == b"2 4"
    assert not list(root.rglob("*shaderloom_runtime.a"))
    edit(template, "float a;", "float a, b;")
    write_project(
        project, {"variants/more.yaml": "unroll1: {template: fill.glsl, axes: {value: 7}}"}
    )
    build()
    assert run("b/count", cwd=root) == b"3 8"
    (project / "variants/more.yaml").unlink()
    assert build()
    assert run("b/count", cwd=root) == b"2 8"


def build_example(name, folder, *options):
    """With no shaderloom on PATH. The Vulkan headers may lie beside the shader compiler."""
    flags = " ".join(STRICT_C[2:])
    command = [shutil.which("cmake"), f"-S{EXAMPLES / name}", "-Bb", *options]
    command += [f"-DCMAKE_MAKE_PROGRAM={shutil.which('make')}", f"-DCMAKE_C_FLAGS={flags}"]
    path = [each for each in os.get_exec_path() if not shutil.which("shaderloom", path=each)]
    variables = {
        "PATH": os.pathsep.join(path),
        "Shaderloom_DIR": str(standard.ROOT / "cmake"),
        "VULKAN_SDK": os.environ.get("VULKAN_SDK") or str(find_compiler().path.parents[1]),
    }
    run(*command, cwd=folder, **variables)
    run("cmake", "--build", "b", cwd=folder)


@needs("cmake", "cc", "make")
@pytest.mark.exhaustive
def test_the_kernel_example(tmp_path):
    build_example("c", tmp_path, f"-DSHADERLOOM_COMMAND={sys.executable};-m;shaderloom")
    printed = run("b/scale", cwd=tmp_path)
    assert printed.startswith(b"scale_float32")
    assert printed.endswith(b": 0 wrong\n")


@needs("cmake", "cc", "make")
@pytest.mark.exhaustive
def test_the_generation_example(tmp_path):
    build_example("c_generate", tmp_path)
    export = [sys.executable, EXAMPLES / "c_generate/export.py", "model", "--length=48"]
    prompt = run(*export, cwd=tmp_path).decode().split()
    answer = run("b/generate", "model", *prompt, cwd=tmp_path)
    assert answer == b"The capital of France is Paris.\n"
    assert (tmp_path / "model/pipelines.cache").stat().st_size
    shutil.rmtree(tmp_path / "model")


@needs("cc")
@pytest.mark.exhaustive
def test_a_thousand_shaders_compile_within_a_gigabyte(tmp_path):
    result = build_project(standard.ROOT, tmp_path, emit="c")
    share = min(1, result.modules / 1000)
    assert share > 0.9
    # A child's peak starts at its parent's, so a small process stands between.
    measure = "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True); "
    measure += "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    command = [sys.executable, "-c", measure, *STRICT_C, "-O2", "-c", "kernels.c"]
    assert int(subprocess.check_output(command, cwd=tmp_path)) * 1024 < share * 1e9
    assert result.registry.kernels()[0].spirv() in (tmp_path / "kernels.o").read_bytes()
    assert_compiles(tmp_path, ['#include "kernels.h"'])
