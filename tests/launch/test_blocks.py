"""What the build says of a `launch` block, and what it keeps of one."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import shaderloom as sl
from kernel_projects import write_project
from shaderloom.build import build_project
from shaderloom.cli import main
from shaderloom.core import expressions

SHADER = """\
#version 450
layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments { uint n; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Out { float out_[]; };
void main() { if (gl_GlobalInvocationID.x < n) out_[gl_GlobalInvocationID.x] = x[0]; }
"""
FAMILY = """\
first:
  template: first.glsl
  launch:
    inputs: {x: [..., columns]}
    outputs: {out: [..., columns]}
    values: {n: out.size}
    threads: n
    when: columns > 0
"""


def project(folder, family=FAMILY):
    return write_project(folder, {"variants/k.yaml": family, "shader_templates/first.glsl": SHADER})


@pytest.mark.parametrize(
    ("old", "new", "line", "message"),
    [
        ("threads: n", "threads: (n + 3) / 4", 7, "write // to round down"),
        ("threads: n", "threads: n +", 7, "is not an expression"),
        ("threads: n", "threads: __import__('os')", 7, "there is no function '__import__'"),
        ("threads: n", "threads: n.real.imag", 7, "beyond arithmetic on integers"),
        ("threads: n", "threads: colums", 7, "Did you mean 'columns'"),
        ("threads: n", "threads: x", 7, "Did you mean 'x.size'"),
        ("threads: n", "threads: x.storage", 7, "cannot be evaluated"),
        ("threads: n", "threads: [n, 1, 1, 1]", 7, "one to three counts"),
        ("threads: n", "thread: n", 7, "Did you mean 'threads'"),
        ("    threads: n\n", "", 4, "needs `threads` or `groups`"),
        ("when: columns > 0", "groups: 1", 8, "not both"),
        ("columns > 0", "columns > 0 && n > 0", 8, "Write `and`"),
        ("columns > 0", "device.subgroups > 0", 8, "device.subgroup_size"),
        ("columns > 0", "device.kind != 'gpu'", 8, "never 'gpu'. It is one of .*discrete"),
        ("values: {n: out.size}", "arguments: {nn: 4}", 6, "Did you mean 'n'"),
        ("{out: [..., columns]}", "{out: {optional: true}}", 5, "cannot be optional"),
        ("{x: [..., columns]}", "{x: {shape: [..., columns], view: true}}", 4, "its offset"),
        ("{n: out.size}", "{n: n + 1}", 6, "depends on itself"),
        ("{n: out.size}", "{n: out.size, m: 1}", 6, "'m' is not a push constant"),
        ("{n: out.size}", "{n: max(out.size, 1)}", 6, "put it in quotes"),
        ("{n: out.size}", "{n: 0.5}", 6, "declares 'n' as an integer"),
        ("inputs: {x:", "inputs: {y:", 4, "'y' is not a binding of the shader"),
        ("    inputs: {x: [..., columns]}\n", "", 4, "the binding 'x' is under neither"),
        ("outputs: {out:", "outputs: {x: , out:", 5, "read-only in the shader"),
        ("{x: [..., columns]}", "{x: [..., columns, ...]}", 4, "more than once"),
        ("{x: [..., columns]}", "{x: [columns]}", 5, "has `...`, and no input does"),
        ("{x: [..., columns]}", "{x: {dtype: int64}}", 4, "int64 here, and float32 in the shader"),
    ],
)
def test_a_mistake_is_a_build_error_with_file_and_line(tmp_path, old, new, line, message):
    assert old in FAMILY
    with pytest.raises(sl.Error, match=rf"(?s)k\.yaml:{line}\b.*({message})"):
        build_project(project(tmp_path, FAMILY.replace(old, new)))


def test_show_prints_the_block_from_the_manifest(tmp_path, capsys):
    out = build_project(project(tmp_path)).out
    assert main(["show", "first", str(out)]) == 0
    rows = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    for row in ("input x [..., columns]", "value n out.size", "threads n", "when columns > 0"):
        assert row in rows


def test_a_changed_block_is_built_again(tmp_path, device):
    x = device.tensor([3.0, 4.0])
    assert sl.load(project(tmp_path)).first(x).shape == (2,)
    changed = FAMILY.replace("out: [..., columns]", "out: [..., 2 * columns]")
    assert sl.load(project(tmp_path, changed)).first(x).tolist() == [3] * 4


TEXTS = st.recursive(
    st.sampled_from(["a", "b", "0", "1", "-3", "7"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            [f"({{}} {op} {{}})" for op in ("+", "-", "*", "//", "%", "<", "==", "and", "or")]
            + ["{} - {} * {}", "min({}, {})", "({} if {} else {})", "(not {})", "({} < {} <= {})"]
        ),
        inner,
        inner,
        inner,
    ),
    max_leaves=12,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(TEXTS, st.integers(-9, 9), st.integers(0, 99))
def test_expressions_mean_what_python_means(text, a, b):
    def outcome(evaluate):
        try:
            return evaluate({"a": a, "b": b})
        except ZeroDivisionError:
            return None

    data = expressions.parse(text)
    expected = outcome(lambda names: eval(text, names))
    for each in (data, expressions.parse(expressions.spelled(data))):
        assert outcome(expressions.compiled(each)) == expected
