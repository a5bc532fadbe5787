"""GLSL's nested initializers in a template."""

import pytest

from kernel_projects import write_project
from shaderloom.build import build_project
from shaderloom.core.errors import BuildError

ADVICE = "For GLSL's nested braces write `{ {`"
BRACES = [
    "float a[1][2] = {{1, 2}};",
    "float a[1][1] = {{1}};",
    "float a[2][2] = {{1, 2}, {3, 4}};",
    "float a[1][2] = {{ 1.0f, 2.0f }};",
    "float a[2][1] = {\n{1},\n{2}}; float b[2][1] = {{1},\n{2}\n};",
    "float a[1][2] = {{\n1,\n2\n}};",
    "float a[1][1][2] = {{{1, 2}}};",
    "float x = 1; float a[1][2] = {{x, x}};",
    "float x = 1; float a[1][1] = {{x}};",
    "vec2 a[1][2] = {{vec2(1, 2), vec2(3)}};",
    "mat2 m = {{1, 0}, {0, 1}};",
    "#define TABLE {{1, 2}}\nfloat a[1][2] = TABLE;",
]
OTHER_MISTAKES = [
    "int a = {{ m }};",
    "int a[2] = {{ table }};",
    "int a = {{ [n, 1] | max }} + b;",
    "int a = {{ range(1, n }};",
    "{% raw %}float a[1][2] = {{1, b}};{% endraw %}",
]


def project_of(root, bodies):
    for n, body in enumerate(bodies):
        family = f"k{n}: {{template: k{n}.glsl, defaults: {{n: 2}}}}"
        shader = f"#version 450\nvoid main() {{\n{body}\n}}\n"
        write_project(root, {f"variants/k{n}.yaml": family, f"shader_templates/k{n}.glsl": shader})
    return root


def test_the_error_names_the_braces_and_the_way_out(tmp_path):
    bodies = [*BRACES, *OTHER_MISTAKES]
    with pytest.raises(BuildError, match=f"{len(bodies)} variants failed") as error:
        build_project(project_of(tmp_path, bodies))
    reports = str(error.value).split("\n\n")
    advised = {bodies[int(report.rpartition("in k")[2])] for report in reports if ADVICE in report}
    assert advised == set(BRACES)


def test_the_ways_out_build(tmp_path):
    bodies = ["float a[1][2] = { {1, 2}};", "{% raw %}float a[1][2] = {{1, 2}};{% endraw %}"]
    built = build_project(project_of(tmp_path, bodies))
    assert (built.variants, built.modules) == (2, 1)
