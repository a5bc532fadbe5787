"""Families that take a GLSL file as it is."""

import codecs
import subprocess

import numpy as np
import pytest

from kernel_projects import FILL, edit, library_files, write_project
from shaderloom.build import build_project, render_variant, watching
from shaderloom.build.debugging import debug_module
from shaderloom.core.errors import BuildError, SourceError
from shaderloom.variants import load_project
from spirv_lines import bodies, sources_of, traced_lines

HEAD = "#version 450\nlayout(binding = 0) buffer Y { float y[]; };\n"
VENDORED = {
    "project/variants/k.yaml": """\
        k:
          glsl: k.comp
          include: [../vendor/shaders, ../vendor/common]
          axes: {SCALE: [2, 3]}
        """,
    "vendor/shaders/k.comp": """\
        /* A notice, as {{ such files }} start with. {% raw %} {#
           #version 100 */
        #version 450
        #extension GL_GOOGLE_include_directive : require
        #include "types.h"
        #include <types.h>
        #if SCALE > 100
        #include "absent.h"
        #endif
        layout(binding = 0) buffer Y { float y[]; };
        void main() {
          float table[1][2] = {{1, 2}};
          y[0] = table[0][1];
        #include "step.h"
        #include "step.h"
        #line 700 "generator.py"
          y[1] = half_of(4.0);
        }""",
    "vendor/shaders/step.h": "y[0] *= SCALE; // No line end follows.",
    "vendor/common/types.h": """\
        #if !defined(TYPES_H)
        #define TYPES_H
        #include "more/half.h"
        #endif
        """,
    "vendor/common/more/half.h": """\
        #ifndef HALF_H
        #define HALF_H
        #include "../types.h"
        float half_of(float x) { return x / 2; }
        #endif
        """,
}


@pytest.fixture
def vendored(tmp_path):
    return write_project(tmp_path, VENDORED) / "project"


@pytest.fixture
def results(device):
    """What each variant of a library writes."""

    def run(built, count=2):
        found = {}
        for kernel in built.registry:
            y = device.tensor(np.zeros(count, np.float32))
            device.dispatch(kernel, 1, y=y)
            found[kernel.name] = y.tolist()
        return found

    return run


def test_includes_mean_what_they_do_to_the_preprocessor(vendored, compiler, results):
    built = build_project(vendored, compiler=compiler, validate=True)
    assert results(built) == {"k_SCALE2": [8, 2], "k_SCALE3": [18, 2]}


def test_the_module_is_the_one_that_glslc_makes_with_flags(vendored):
    command = ["glslc", "--target-env=vulkan1.1", "-DSCALE=3", "-I../common", "k.comp", "-o", "-"]
    folder = vendored.parent / "vendor/shaders"
    expected = subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout
    kernel = build_project(vendored, compiler="glslc").registry.lookup("k_SCALE3")
    assert kernel.spirv() == expected


MACROS = [
    ("axes: {V: [-2, 1e-5, 0x10]}", "y[0] = 1-V;", [3, np.float32(1 - 1e-5), -15]),
    ("axes: {V: [-.inf, .inf]}", "y[0] = V > 0 ? 1 : 2;", [2, 1]),
    ("axes: {V: [true, false, on, off]}", "#ifdef V\ny[0] = 1;\n#endif", [1, 0, 1, 0]),
    ("axes: {V: [true, false]}", "#if V\ny[0] = 1;\n#endif", [1, 0]),
    ("axes: {V: [true, false]}", "#ifndef V\n#define V 1\n#endif\ny[0] = V;", [1, 0]),
    ("axes: {V: [on, off]}", "#ifndef V\n#define V true\n#endif\nif (V) y[0] = 1;", [1, 0]),
    ("axes: {dtype: [int, f32], T: {same_as: dtype}}", "y[0] = T(7) / dtype(2);", [3, 3.5]),
    ("defaults: {V: [1, 2, 4]}", "y[0] = vec3(V).z;", [4]),
    ('defaults: {V: "1 + // one\\n2"}', "y[0] = V;", [3]),
    ('defaults: {V: "", unused: {a: b}}', "y[0] = V 5;", [5]),
    ("defaults: {V: 1}\n  axes: {r: {a: , b: {V: ~}}}", "#ifdef V\ny[0] = 1;\n#endif", [1, 0]),
    ("defaults: {AB: 6}", "#define JOIN(a, b) a##b\ny[0] = JOIN(A, B);", [6]),
    ("axes: {T: [8, 64]}\n  defaults: {W: (T > 32)}", "#if W\ny[0] = 1;\n#endif", [0, 1]),
    ("defaults: {C: 5, B: [C, 1], A: vec2(B).x}", "y[0] = A;", [5]),
    ("axes: {AB: [6]}\n  defaults: {V: 'A##B', no: [{a: b}]}", "y[0] = V;", [6]),
    ("defaults: {A: A, B: C, C: B}", "float A = 2, B = 3;\ny[0] = A * B;", [6]),
]


def test_values_become_macros(tmp_path, results):
    for n, (keys, body, _) in enumerate(MACROS):
        family = f"k{n}:\n  glsl: k{n}.comp\n  {keys}\n"
        shader = f"{HEAD}void main() {{\n{body}\n}}"
        write_project(tmp_path, {f"variants/k{n}.yaml": family, f"k{n}.comp": shader})
    values, found = results(build_project(tmp_path), 1), {}
    for variant in load_project(tmp_path).variants:
        found.setdefault(variant.family, []).extend(values[variant.name])
    assert found == {f"k{n}": expected for n, (_, _, expected) in enumerate(MACROS)}


GAIN = HEAD + "#ifndef GAIN\n#define GAIN 1\n#endif\nvoid main() { y[0] = GAIN; }\n"


def gain_project(folder, keys, shader=GAIN):
    files = {"variants/k.yaml": f"k:\n  glsl: k.comp\n  {keys}\n", "k.comp": shader}
    return write_project(folder, files | {"other.comp": GAIN.replace("GAIN", "OTHER")})


@pytest.mark.parametrize(
    "keys",
    [
        "axes: {GAINN: [3, 4]}",
        "axes: {dtype: [f32], GAINN: {same_as: dtype}}",
        "axes: {pair: [{GAINN: 3, label: a}]}",
        "axes: {row: {a: {GAINN: 3}}}",
        "defaults: {GAINN: 3}",
    ],
)
@pytest.mark.parametrize("rest", ["", "#define JOIN(a, b) a##b\n"])
def test_a_misspelt_define_is_refused(tmp_path, keys, rest):
    message = r"k\.yaml:3: nothing uses 'GAINN'.* Did you mean 'GAIN'"
    with pytest.raises(BuildError, match=message):
        build_project(gain_project(tmp_path, keys, GAIN + rest))


def test_an_axis_that_the_shader_stops_using_is_refused(tmp_path):
    build_project(gain_project(tmp_path, "axes: {GAIN: [3, 4]}"))
    (tmp_path / "k.comp").write_text(HEAD + "void main() { y[0] = 1; } // GAIN")
    with pytest.raises(BuildError, match="nothing uses 'GAIN'"):
        build_project(tmp_path)


@pytest.mark.parametrize(
    "keys",
    [
        "axes: {dtype: [f32], storage: [buffer], label: {a: , b: }}",
        "axes: {size: [s], GAIN: {follows: size, values: {s: [2]}}}",
        "axes: {pair: [{GAIN: 3, label: a}]}\n  defaults: {SHARED: 1}",
        "axes: {step: [2]}\n  launch: {outputs: {y: [4]}, groups: 4 // step}",
        "axes: {file: {a: , b: {glsl: other.comp}}, OTHER: [2]}",
    ],
)
def test_an_axis_may_serve_something_else(tmp_path, keys):
    first = load_project(gain_project(tmp_path, keys)).variants[0].name
    assert build_project(tmp_path, only=first).variants == 1


def test_line_numbers_count_in_each_file(tmp_path, results):
    body = """\
#define HERE \\
  __LINE__
void main() {
#ifdef NEVER
#include "a.h"
#endif
  y[0] = HERE;
#include "a.h"
  y[2] = __LINE__ + V;
}"""
    family = "k: {glsl: k.comp, defaults: {V: 0}}"
    files = {"variants/k.yaml": family, "k.comp": HEAD + body, "a.h": "// One.\ny[1] = HERE;\n"}
    project = write_project(tmp_path, files)
    assert results(build_project(project), 3) == {"k": [9, 2, 11]}


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("vendor/common/more/half.h", "x / 2", "z / 2", r"more/half\.h:4: 'z' : undeclared"),
        ("vendor/shaders/k.comp", "half_of", "third_of", r"k\.comp:17: 'third_of'"),
        ("vendor/shaders/k.comp", "> 100", "> 2", r"(?s)1 variant .*k\.comp:8: .* 'absent\.h' in"),
        ("vendor/shaders/k.comp", "<types.h>", "<typos.h>", r"k\.comp:6: .*mean 'types\.h'"),
        ("vendor/shaders/step.h", "y[0]", '#include "step.h"\ny[0]', r"step\.h:1: .*without end"),
        ("vendor/shaders/step.h", "y[0] *=", "int", r"(?s)step\.h:1: .*file defines SCALE here"),
        ("vendor/shaders/step.h", " *=", "\xa0*=", r"(?s)step\.h:1: .*NO-BREAK SPACE"),
        ("project/variants/k.yaml", "k.comp", "step.h", r"step\.h: .* start with #version"),
        ("project/variants/k.yaml", "k.comp", "k.cmop", r"k\.yaml:2: .*mean 'k\.comp'"),
        ("project/variants/k.yaml", "r/shaders", "r/shader", r"shader \(no such folder\)"),
        ("project/variants/k.yaml", "SCALE", "scale", r"k\.yaml:1: .*tests the macro SCALE"),
        ("project/variants/k.yaml", "[2, 3]", "['2 /*']", r"k\.yaml:1: 'SCALE' cannot be a macro"),
    ],
)
def test_errors_name_the_file_and_the_line(vendored, file, old, new, message):
    edit(vendored.parent / file, old, new)
    with pytest.raises(BuildError, match=message):
        build_project(vendored)


def test_a_build_follows_files_outside_the_project(vendored, results):
    vendor = vendored.parent / "vendor"
    assert build_project(vendored).compiled == 2
    write_project(vendor, {"shaders/unused.h": "?"})
    assert build_project(vendored).compiled == 0
    edit(vendor / "common/more/half.h", "x / 2", "x / 4")
    assert results(build_project(vendored))["k_SCALE2"] == [8, 1]
    # A new file that an include finds first.
    write_project(vendor, {"shaders/types.h": "#define TYPES_H\n#define half_of(x) 7"})
    assert results(build_project(vendored))["k_SCALE2"] == [8, 7]
    (vendor / "shaders/step.h").unlink()
    with pytest.raises(BuildError, match=r"no file 'step\.h'"):
        build_project(vendored)


def test_watching_and_depfiles_follow_them_too(vendored, tmp_path):
    rules = []
    for _ in "built", "up to date":
        build_project(vendored, depfile=tmp_path / "k.d")
        rules.append((tmp_path / "k.d").read_text())
    assert rules[0] == rules[1]
    for name in "shaders/k.comp", "common/more/half.h", "shaders":
        assert f"vendor/{name}:" in rules[0]

    states = [watching._state(vendored, [])]
    for name in "common/more/half.h", "common/absent.h":
        write_project(tmp_path / "vendor", {name: "// Changed."})
        states.append(watching._state(vendored, []))
    assert len({*states, watching._state(vendored, [])}) == 3


def test_a_linked_folder_is_left_by_its_real_parent(vendored, results):
    (vendored / "link").symlink_to(vendored.parent / "vendor/shaders")
    edit(
        vendored / "variants/k.yaml", "../vendor/shaders, ../vendor/common", "link, link/../common"
    )
    write_project(vendored, {"common/types.h": "#error The wrong one."})
    assert results(build_project(vendored))["k_SCALE2"] == [8, 2]


def test_files_as_windows_saves_them(vendored, tmp_path):
    expected = library_files(build_project(vendored))
    saved = {"k.comp": (codecs.BOM_UTF8, "utf-8"), "step.h": (codecs.BOM_UTF16_LE, "utf-16-le")}
    for name, (mark, encoding) in saved.items():
        path = tmp_path / "vendor/shaders" / name
        path.write_bytes(mark + path.read_text().replace("\n", "\r\n").encode(encoding))
    edit(vendored / "variants/k.yaml", "../vendor/common", "..\\vendor\\common\\")
    edit(tmp_path / "vendor/common/types.h", "more/half.h", "more\\half.h")
    assert library_files(build_project(vendored)) == expected


def test_debug_lines_are_those_of_the_files(vendored):
    code = debug_module(vendored, "k_SCALE2")
    lines = traced_lines(code)
    assert lines["../vendor/shaders/k.comp", 17] == "y[1] = half_of(4.0);"
    assert lines["../vendor/shaders/step.h", 1].startswith("y[0] *= SCALE;")
    assert lines["../vendor/common/more/half.h", 4].startswith("float half_of")
    assert sources_of(code)["rendered.comp"] == render_variant(vendored, "k_SCALE2")
    assert bodies(code) == bodies(build_project(vendored).registry.lookup("k_SCALE2").spirv())


def test_rows_pick_files_and_templates(tmp_path, results):
    files = {
        "variants/k.yaml": """\
            k:
              glsl: a.comp
              include: first
              axes:
                source: {a: , b: {glsl: b.comp}, c: {include: second}, d: {template: d.glsl}}
            """,
        "a.comp": HEAD + "#include <v.h>\nvoid main() { y[0] = V; }",
        "b.comp": HEAD + "void main() { y[0] = 2; }",
        "first/v.h": "#define V 1",
        "second/v.h": "#define V 3",
        "shader_templates/d.glsl": HEAD + "void main() { y[0] = {{ 2 + 2 }}; }",
    }
    built = build_project(write_project(tmp_path, files))
    assert results(built, 1) == {"k_a": [1], "k_b": [2], "k_c": [3], "k_d": [4]}
    assert built.registry.lookup("k_b").parameters == {}


def test_beside_a_template_the_keys_of_a_row_are_variables(tmp_path):
    rows = "{a: {glsl: exp(x), include: lib/math.glsl, spirv: 3}}"
    files = {
        "variants/k.yaml": f"glsl: {{template: k.glsl, axes: {{op: {rows}}}}}",
        "shader_templates/k.glsl": "{{ glsl }} {{ include }} {{ spirv }}",
    }
    project = write_project(tmp_path, files)
    assert render_variant(project, "glsl_a") == "exp(x) lib/math.glsl 3\n"
    write_project(project, {"exp(x)": ""})
    with pytest.raises(SourceError, match="Move `template` into the rows"):
        load_project(project)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("k: {template: a, glsl: b}", "`template` or `glsl`, and not both"),
        ("k: {template: a, include: b}", "`include` goes with `glsl`"),
        ("k: {include: b}", "name a plain shader with `glsl`"),
        ("k: {glsl: [a, b]}", "glsl must be text"),
        ('k: {glsl: "shaders\\add.comp"}', "control character"),
        ("glsl: a.comp", "belongs inside a family"),
    ],
)
def test_mistakes_in_the_keys(tmp_path, text, message):
    with pytest.raises(SourceError, match=rf"k\.yaml:1: .*{message}"):
        load_project(write_project(tmp_path, {"variants/k.yaml": text}))


def test_a_file_among_the_templates_needs_its_folder(tmp_path):
    project = write_project(tmp_path, FILL)
    edit(project / "variants/fill.yaml", "template:", "glsl:")
    with pytest.raises(BuildError, match=r"Write shader_templates/fill\.glsl"):
        build_project(project)
