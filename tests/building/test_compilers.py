import shutil

import pytest

from kernel_projects import FILL, edit, library_files, wrapped_compiler, write_project
from shaderloom.build import build_project
from shaderloom.core.errors import ArgumentError, BuildError, KernelLookupError

FAULTS = {
    "variants/k.yaml": """\
        k:
          template: k.glsl
          axes: {fault: [nowhere, loop, branch, macro, caller, include, last], copy: [1, 2]}
        """,
    "shader_templates/k.glsl": """\
        {% import "macros.glsl" as macros %}
        {# A comment
           of two lines. #}
        #version 450
        #include "good.glsl"
        {% if fault == "include" %}
        #include "bad.glsl"
        {% endif %}
        void main() {
          {% for i in range(5) %}
          int a{{ i }} = {{ "in_loop" if fault == "loop" and i == 3 else copy }};
          {% endfor %}
          {% if fault != "branch" %}
          int b = 0;
          {% else %}
          int b = in_branch;
          {% endif %}
          {% call macros.block("in_macro" if fault == "macro" else 0) %}
          int d = {{ "in_caller" if fault == "caller" else 0 }};
          {% endcall %}
          int e = {{ "in_last" if fault == "last" else 0 }};
        }
        """,
    "shader_templates/macros.glsl": """\
        {% macro block(value) %}
        {
          int c = {{ value }};
          {{ caller() | trim }}
        }
        {% endmacro %}
        """,
    "shader_templates/good.glsl": "int one;\nint two;\n",
    "shader_templates/bad.glsl": '#include "good.glsl"\n\nint three = in_include;',
}


def test_each_compiler_builds_a_library(project, compiler):
    seen = []
    result = build_project(project, compiler=compiler, progress=lambda *state: seen.append(state))
    kernel = result.registry.lookup("fill", value=2, unroll=4)
    assert (result.variants, result.modules, seen) == (4, 2, [(0, 2), (1, 2), (2, 2)])
    assert kernel.spirv().startswith(b"\x03\x02\x23\x07")
    assert [binding.name for binding in kernel.interface.bindings] == ["out"]


def test_every_error_is_reported_once_at_its_own_line(tmp_path, compiler):
    with pytest.raises(BuildError) as caught:
        build_project(write_project(tmp_path / "p", FAULTS), compiler=compiler)
    summary, *reports = str(caught.value).split("\n\n")
    assert summary == "12 variants failed to build."
    places = {
        "include": "bad.glsl:3",
        "loop": "k.glsl:11",
        "branch": "k.glsl:16",
        "caller": "k.glsl:19",
        "last": "k.glsl:21",
        "macro": "macros.glsl:3",
    }
    for report, (fault, place) in zip(reports, places.items(), strict=True):
        assert f"{place}: 'in_{fault}' : undeclared identifier" in report
        assert report.endswith(f"in k_{fault}_copy1, k_{fault}_copy2")


def test_a_failure_fails_again_and_keeps_the_library(project):
    before = library_files(build_project(project))
    edit(project / "shader_templates/fill.glsl", "void main() {", "void main() { oops")
    for _ in range(2):
        with pytest.raises(BuildError, match=r"(?s)fill\.glsl:8: .*fill_value1_unroll1"):
            build_project(project)
    assert library_files(project / "build") == before


@pytest.mark.parametrize(
    ("behaviour", "says"),
    [
        ("exit 1", "exited with status 1. It gave no message"),
        ("exit 0", "wrote no SPIR-V"),
        ("kill -9 $$", "stopped by signal 9"),
        ('for f in *.comp; do echo junk > "$f.spv"; done; exit 0', "not valid SPIR-V"),
        ('for f in *.comp; do echo junk > "$f.spv"; done; exit 1', "exited with status 1"),
    ],
)
def test_a_misbehaving_compiler_fails_the_build(project, tmp_path, behaviour, says):
    before = library_files(build_project(project))
    with pytest.raises(BuildError, match=says):
        build_project(project, compiler=wrapped_compiler(tmp_path, behaviour))
    assert library_files(project / "build") == before


def test_a_missing_extension_skips_only_optional_variants(tmp_path, compiler):
    files = {
        **FILL,
        "variants/new.yaml": "new: {template: new.glsl, optional: true}",
        "shader_templates/new.glsl": "#version 450\n#extension GL_EXT_future : require\n",
    }
    root = write_project(tmp_path / "p", files)
    only = ["new", "fill_value1_unroll1"]
    registry = build_project(root, compiler=compiler, only=only).registry
    assert (len(registry), list(registry.skipped)) == (1, ["new"])
    with pytest.raises(KernelLookupError, match=r"new was not built: .* lacks GL_EXT_future"):
        registry.lookup("new")

    edit(root / "variants/new.yaml", "true", "false")
    with pytest.raises(BuildError, match=r"(?s)new\.glsl:2: .*glsl.* lacks GL_EXT_future.*in new"):
        build_project(root, compiler=compiler, only=only)


def test_optional_does_not_hide_other_errors(project):
    edit(project / "variants/fill.yaml", "  axes:", "  optional: true\n  axes:")
    edit(project / "shader_templates/fill.glsl", "outer(", "outre(")
    with pytest.raises(BuildError, match="outre"):
        build_project(project)


@pytest.mark.parametrize(
    ("constant", "says"),
    [
        ("unrol: 1", "no specialization constant 'unrol'. Did you mean 'unroll'"),
        ("unroll: 1.5", "is int32, and cannot be 1.5"),
        ("unroll: 2147483648", "is int32, and cannot be 2147483648"),
        ("unroll: fast", "is int32, and cannot be 'fast'"),
    ],
)
def test_constants_must_suit_the_module(project, constant, says):
    edit(project / "variants/fill.yaml", "unroll: [1, 4]", constant)
    with pytest.raises(BuildError, match=rf"fill\.yaml:1: .*{says}"):
        build_project(project)


def test_the_compiler_is_chosen_by_argument_then_variable_then_path(project, tmp_path, monkeypatch):
    monkeypatch.setenv("SHADERLOOM_COMPILER", str(wrapped_compiler(tmp_path, "exit 7")))
    with pytest.raises(BuildError, match="status 7"):
        build_project(project)
    with pytest.raises(BuildError, match="'absent' does not exist"):
        build_project(project, compiler="absent")
    monkeypatch.delenv("SHADERLOOM_COMPILER")
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BuildError, match="apt install glslc"):
        build_project(project)


def test_a_glob_that_matches_nothing_is_an_error(project):
    with pytest.raises(ArgumentError, match="Did you mean 'fill'"):
        build_project(project, only=["fil"])


@pytest.mark.skipif(not shutil.which("spirv-val"), reason="spirv-val is not installed")
def test_validation_refuses_a_module_that_the_compiler_let_through(project):
    before = library_files(build_project(project, validate=True))
    template = project / "shader_templates/fill.glsl"
    edit(template, "450\n", "450\n#extension GL_EXT_scalar_block_layout : require\n")
    edit(
        template,
        "void main() {",
        "layout(binding = 1, scalar) buffer B { vec3 v[]; };\nvoid main() { v[0].x = 1;",
    )
    with pytest.raises(BuildError, match=r"(?s)spirv-val: .*fill_value1_unroll1"):
        build_project(project, validate=True)
    assert library_files(project / "build") == before
    edit(project / "variants/fill.yaml", "  axes:", "  requires: scalarBlockLayout\n  axes:")
    assert build_project(project, validate=True).variants == 4
