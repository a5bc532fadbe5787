"""The template language and its helpers. Nothing here is compiled."""

import pytest

from shaderloom.build.executorch.lines import LineError
from shaderloom.build.executorch.template import Template


def render(text, warnings=None, **parameters):
    said = [] if warnings is None else warnings
    return Template(text, lambda message, line: said.append(message)).render(parameters).getvalue()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a ${N} $b ${N > 1}", "a 2 $b True\n"),
        ("${'$' + chr(123)}N}", "${N}\n"),
        ("{\n  $for i in range(N):\n    x${i}\n      y\n}", "{\n  x0\n    y\n  x1\n    y\n}\n"),
        ("$if N == 1:\n\ta\n$elif N == 2:\n\tb\n$else:\n\tc\n", "b\n"),
        ("$if N == 1:\n  a\n\nb\n", "\nb\n"),
        ("$if N == 1:\n  a\n\n\n", ""),
        ("$if N == 1:\n  a\n    \nb\n", "b\n"),
        ("$M = N + 1\n$# note\n${M}", "3\n"),
        ("$print('x', file=OUT_STREAM)\ny", "x\ny\n"),
        ("#define A \\\n  ${N} \\\n  b", "#define A \\\n  2 \\\n  b\n"),
        ("a\n// NOLINTNEXTLINE\nb", "a\nb\n"),
        ("", ""),
        # From here on, ExecuTorch's generator fails or loses text.
        ("int GLINT; // NOLINT", "int GLINT; // NOLINT\n"),
        ("$S = 'US$'\n${S}", "US$\n"),
        ("$if N == 1:\n  a\n \n  b\nc", "c\n"),
        ("$if N == 1:\n  a\n\n$else:  # why\n  b", "b\n"),
        ('f("${N}\\n\\""); // C:\\new', 'f("2\\n\\""); // C:\\new\n'),
        ("${macro_define('N')}", "#define N 2\n"),
    ],
)
def test_lines(text, expected):
    warnings = []
    assert render(text, warnings, N=2) == expected
    assert not warnings


@pytest.mark.parametrize(
    ("text", "expected"),
    [('f("a\\\\n");', 'f("a\\n");\n'), ("a;\\nb;", "a;\nb;\n"), ("$M = $N\n${M}", "2\n")],
)
def test_what_only_this_format_could_mean_is_accepted_with_a_warning(text, expected):
    warnings = []
    assert render(text, warnings, N=2) == expected
    assert len(warnings) == 1


@pytest.mark.parametrize(
    ("call", "expected"),
    [
        ("buffer_scalar_type('bool'), buffer_scalar_type('x9')", "uint8_t x9_t"),
        ("buffer_gvec_type('half', 3), buffer_gvec_type('half', 1)", "f16vec3 float16_t"),
        ("gvec_type('uint8', 2), gvec_type('half', 1)", "uvec2 float"),
        ("texel_load_type('int8', 'BUFFER'), texel_load_type('int8', 'texture3d')", "i8vec4 ivec4"),
        (
            "IMAGE_T[2]['bool'], SAMPLER_T[3]['int'], IMAGE_FORMAT['double']",
            "uimage2D isampler3D rgba32f",
        ),
        ("get_pos[2]('p'), define_active_storage_type('buffer')", "p.xy #define USING_BUFFER"),
        (
            "*(get_higher_precision_dtype(a, 'uint8') for a in ('int8', 'bool', 'half'))",
            "int16 uint8 half",
        ),
        (
            "layout_declare_spec_const(C, 'int', 'a'), C[0]",
            "layout(constant_id = 3) const int a = 0; 4",
        ),
        ("define_required_extensions('texture3d', 'half')", ""),
        (
            "define_required_extensions(['half']) == define_required_extensions('buffer', 'half')",
            "True",
        ),
    ],
)
def test_helpers(call, expected):
    assert render(f"$print({call}, file=OUT_STREAM)").strip() == expected


def test_a_64_bit_vector_is_narrow_with_a_warning():
    warnings = []
    assert render("${buffer_gvec_type('double', 4)}", warnings) == "vec4\n"
    assert "32-bit components" in warnings[0]


def test_no_state_passes_between_outputs():
    template = Template("$L.append(1)\n$B[0] += 1\n${L} ${B}", print)
    parameters = {"L": []}
    assert [template.render(parameters).getvalue() for _ in range(2)] == ["[1] [1]\n"] * 2


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("a\nb\n${DTYP}", 3, "Did you mean 'DTYPE'"),
        ("a\n${DTYPE", 2, "no closing"),
        ("a\n${1 +}", 2, "not a Python expression"),
        ("$if True:\nb", 2, "indented further"),
        ("a\n$if True:\n", 2, "no indented lines"),
        ("a\nb\n$else:\n  c", 3, "not valid Python"),
        ("\n${texel_type('flaot')}", 2, "Did you mean 'float'"),
        ("$def f():\n  ${1 / 0}\n$f()", 2, "ZeroDivisionError"),
        ("$raise SystemExit", 1, "SystemExit"),
        ("$while True:\n  $pass", 1, "limit"),
        ("$while True:\n  ${'x' * 99999}", 2, "limit"),
    ],
)
def test_errors_name_the_line(text, line, words):
    with pytest.raises(LineError, match=words) as caught:
        render(text, DTYPE="float")
    assert caught.value.line == line
