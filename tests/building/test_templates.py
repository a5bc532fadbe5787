import pytest

from kernel_projects import write_project
from shaderloom.build import build_project, render_variant
from shaderloom.core.errors import BuildError, SourceError

FAMILY = """\
    k:
      template: k.glsl
      defaults: {items: [1], scale: 2}
      axes: {dtype: half, op: {neg: {body: -x}, twice: {body: x + x, scale: 3}}}
      constants: {unroll: 1}
    """


@pytest.fixture
def render(tmp_path):
    def render(text, **others):
        files = {f"shader_templates/{n}.glsl": t for n, t in {"k": text, **others}.items()}
        write_project(tmp_path, {"variants/k.yaml": FAMILY, **files})
        return render_variant(tmp_path, "k_float16_neg_unroll1")

    return render


def test_variables_and_globals_reach_imported_macros(render):
    macros = """\
        {% macro declare(name) %}
        {{ "head " if once("head") else "" }}{{ name -}}
        {{ next_binding() }}{{ dtypes.int8.itemsize }}
        {%- endmacro %}"""
    text = """\
        {% import "m.glsl" as m %}
        {{ m.declare("a") }} {{ m.declare("b") }} {{ next_constant_id() }}
        {{ op }} {{ body }} {{ dtype }} {{ dtype.widened.scalar }}
        {% for name, row in rows("k", "op").items() %}
          {% if loop.first %}{% continue %}{% endif %}
        {{ name }}: {{ row.body }} {{ row.scale }} {{ row["items"] }}
        {% endfor %}"""
    assert render(text, m=macros) == "head a01 b11 0\nneg -x float16 float32\ntwice: x + x 3 [1]\n"


def test_no_state_passes_from_one_module_to_the_next(tmp_path):
    files = {
        "variants/k.yaml": "k: {template: k.glsl, defaults: {seen: []}, axes: {n: [1, 2, 3]}}",
        "shader_templates/m.glsl": "{% set seen = [] %}{% set first = next_binding() %}",
        "shader_templates/k.glsl": """\
            {% import "m.glsl" as m %}
            {% do seen.append(n) %}{% do m.seen.append(n) %}
            #version 450
            void main() { int a = {{ seen | length }}{{ m.seen | length }}{{ next_binding() }}; }
            """,
    }
    result = build_project(write_project(tmp_path, files))
    assert (result.variants, result.modules, result.compiled) == (3, 1, 1)


def test_an_include_counts_once_and_not_in_comments(render):
    text = '#include "a.glsl"\n// #include "x"\n/*\n#include "y"\n*/\n  #include <b.glsl> // b\n'
    glsl = render(text, a='#include "b.glsl"\nA', b='#include "a.glsl"\nB')
    assert [line for line in glsl.split("\n") if line in ("A", "B")] == ["B", "A"]


def test_an_include_under_a_false_condition_can_be_included_later(tmp_path):
    files = {
        "variants/k.yaml": "k: {template: k.glsl}",
        "shader_templates/a.glsl": "int one() { return 1; }",
        "shader_templates/k.glsl": """\
            #version 450
            #if 0
            #include "a.glsl"
            #else
            #include "a.glsl"
            #endif
            #include "a.glsl"
            void main() { one(); }
            """,
    }
    assert build_project(write_project(tmp_path, files)).modules == 1


DOUBLING = (
    "{% set s = namespace(t='x') %}{% for _ in range(99) %}{% set s.t = s.t OP s.t %}{% endfor %}"
)


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("{{ bodyy }}", "'bodyy' is undefined. Did you mean 'body'"),
        ("{{ unroll }}", "'unroll' is a constant"),
        ("{{ fail('no good') }}", "no good"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{% endfor %}", "unknown tag"),
        ("{{ rows('k', 'opp') }}", "Did you mean 'op'"),
        ("{{ dtype.__class__ }}", "unsafe"),
        ("{{ [1, 2] | random }}", "No filter named 'random'"),
        ("{% import 'kk.glsl' as k %}", "Did you mean 'k.glsl'"),
        (
            "{% import 'lib/sl.glsl' as sl %}{{ sl.ouput('x', dtype) }}",
            "lib/sl.glsl has no macro or variable 'ouput'. Did you mean 'output'",
        ),
        ("{% include '../variants/k.yaml' %}", "there is no"),
        ('#include "../variants/k.yaml"', "there is no"),
        ("#include k.glsl", "needs a file in quotes"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "without end"),
        ("{{ 'x' * 10 ** 12 }}", "16 MiB"),
        ("{{ 'x' | center(10000000000) }}", "16 MiB"),
        ("{{ 'x'.ljust(10 ** 10) }}", "16 MiB"),
        ("{{ ('x\\n' * 9999) | indent(99999) }}", "16 MiB"),
        ("{{ '%10000000000s' % 1 }}", "16 MiB"),
        ("{{ '%*s' | format(10 ** 10, 1) }}", "16 MiB"),
        ("{{ '{:>10000000000}'.format(1) }}", "16 MiB"),
        ("{{ range(99999) | join('x' * 99999) }}", "16 MiB"),
        ("{{ ('x' * 99999).join(['y'] * 99999) }}", "16 MiB"),
        ("{{ ('x' * 99999) | replace('x', 'y' * 99999) }}", "16 MiB"),
        ("{% for i in range(99) %}{% do items.append('x' * 10 ** 7) %}{% endfor %}", "256 MiB"),
        ("{{ 9 ** (9 ** 9) }}", "4096 bits"),
        (DOUBLING.replace("OP", "~"), "16 MiB"),
        (DOUBLING.replace("OP", "+"), "16 MiB"),
        ("{% for i in range(99999) %}{% for j in range(99999) %}{% endfor %}{% endfor %}", "loop"),
    ],
)
def test_a_template_fault_is_named_at_its_line(render, line, says):
    with pytest.raises(SourceError, match=r"k\.glsl:2: ") as caught:
        render(f"#version 450\n{line}\n")
    assert says in str(caught.value)


def test_a_fault_in_a_macro_names_the_call_too(render):
    with pytest.raises(SourceError, match=r"m\.glsl:2: no\n  called from .*k\.glsl:3"):
        render(
            '{% import "m.glsl" as m %}\n\n{{ m.f() }}',
            m="{% macro f() %}\n{{ fail('no') }}{% endmacro %}",
        )


def test_includes_nest_only_so_deep(render):
    chain = {f"i{depth}": f'#include "i{depth + 1}.glsl"' for depth in range(40)}
    with pytest.raises(SourceError, match=r"i31\.glsl:1: .* limit of 32"):
        render('#include "i0.glsl"', **chain)


def test_a_missing_template_is_blamed_on_the_variant_file(tmp_path):
    files = {"variants/k.yaml": "\nk: {template: kk.glsl}", "shader_templates/k.glsl": ""}
    with pytest.raises(BuildError, match=r"k\.yaml:2: there is no 'kk.glsl'.*mean 'k.glsl'"):
        build_project(write_project(tmp_path, files))
