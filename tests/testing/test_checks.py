"""Tests fail a kernel whose answers are right by luck, and shrink a case that fails."""

import json
import re

import pytest

from kernel_projects import run_python
from shaderloom.testing.shrinking import Resizable, shrink

PLAIN = """
    #version 450
    #extension GL_EXT_debug_printf : enable
    layout(local_size_x = 64) in;
    layout(constant_id = 0) const bool fast = false;
    layout(binding = 0) readonly buffer X { float x[]; };
    layout(binding = 1) writeonly buffer Y { float y[]; };
    layout(push_constant) uniform Arguments { uint n; };
    shared float s[64];
    void main() {
        uint i = gl_GlobalInvocationID.x, lane = gl_LocalInvocationID.x;
        float v = i < n ? x[i] : 0.0;
        {{ mistake }}
        if (i < n) y[i] = fast ? v + v : 2.0 * v;
    }
"""
MACROS = """
    {% import "lib/sl.glsl" as sl %}
    {{ sl.header(dtypes.float32) }}
    #extension GL_EXT_debug_printf : enable
    layout(local_size_x = 64) in;
    layout(push_constant) uniform Arguments { uint n; };
    {{ sl.input("x", "float32", storage) }}
    {{ sl.output("y", "float32", storage) }}
    void main() {
        uint i = gl_GlobalInvocationID.x;
        if (4 * i >= n) return;
        vec4 v = x_load4(i);
        {{ mistake }}
        y_store4(i, 2.0 * v);
    }
"""
FAMILIES = """
    .mistakes: &mistakes
      beyond: {mistake: "if (i == 0) y[n + 2048] = 1.0;"}
      before: {mistake: "if (i == 0) y[int(i) - 1] = 1.0;"}
      by_one: {mistake: "if (i == n) y[i] = 1.0;"}
      read: {mistake: "if (x[i + 100000] == 12345.0) v = 0.0;"}
      overrun: {mistake: "s[lane + 1] = v;"}
      race: {mistake: "s[lane] = 0.0; if (s[lane ^ 1] == 12345.0) v = 0.0;"}
      late: {mistake: "if (i == 37 && i < n) v += 1.0;"}
      right: {mistake: "s[lane] = 0.0; barrier(); if (s[lane ^ 1] == 12345.0) v = 0.0;"}
    unlaunched:
      template: plain.glsl
      axes: {op: *mistakes}
      test: {reference: "reference.py:double", special: false}
    launched: &launched
      template: plain.glsl
      axes: {op: *mistakes}
      launch:
        inputs: {x: [...]}
        outputs: {y: [...]}
        values: {n: y.size, fast: "device.kind == 'virtual'"}
        threads: n
      test: {reference: "reference.py:double", special: false}
    written:
      <<: *launched
      axes: {op: {late: {mistake: "if (i == 37 && i < n) v += 1.0;"}}}
      test: {cases: "reference.py:cases"}
    excused:
      <<: *launched
      axes: {op: {race: {mistake: "s[0] = 0.0;"}}}
      test: {reference: "reference.py:double", checked: false}
    macros:
      template: macros.glsl
      axes:
        op:
          beyond: {mistake: "if (i == 0) y_store4(n + 2048, v);"}
          read: {mistake: "if (x_load(i + 100000) == 12345.0) v = vec4(0.0);"}
          prints: {mistake: 'if (i == 0) debugPrintfEXT("n is %u", n);', storage: buffer}
        storage: [buffer, texture]
      launch: {inputs: {x: [n]}, outputs: {y: [n]}, threads: (n + 3) // 4}
      test: {reference: "reference.py:double"}
"""
REFERENCE = """
    from shaderloom.testing import Case

    def double(x): return 2 * x

    def cases(trial):
        for size in trial.sizes(64):
            x = trial.values(size, special=False)
            yield Case({"x": x}, 2 * x)
"""
SWIGLU_FAMILY = """
    swiglu:
      template: k.glsl
      axes:
        op:
          right: {gate: a}
          drops_nan: {gate: "sl_select(sl_isnan(a), 1.0, a)", storage: buffer}
          drops_inf: {gate: "sl_select(sl_isinf(a), 1.0, a)", storage: buffer}
        storage: [buffer, texture]
      test: {reference: "reference.py:swiglu"}
"""
SWIGLU = """
    {% import "lib/sl.glsl" as sl %}
    {{ sl.header(dtypes.float32) }}
    #include "lib/math.glsl"
    layout(local_size_x = 64) in;
    layout(push_constant) uniform Arguments { uint n; };
    {{ sl.input("a", "float32", storage) }}
    {{ sl.input("b", "float32", storage) }}
    {{ sl.output("out", "float32", storage) }}
    void main() {
        uint i = gl_GlobalInvocationID.x;
        if (4 * i >= n) return;
        vec4 a = a_load4(i);
        out_store4(i, sl_silu({{ gate }}) * b_load4(i));
    }
"""
SWIGLU_REFERENCE = """
    import numpy as np

    def swiglu(a, b): return a / (1 + np.exp(-a)) * b
"""
DIM_FAMILY = """
    dim:
      template: k.glsl
      axes:
        op:
          half: {gain: 0.501}
          exact: {gain: 0.501, test: {ulp: 0}}
          more: {gain: 0.52}
      launch: {inputs: {x: [h, w, 4]}, outputs: {y: [h, w, 4]}, threads: [w, h]}
      test: {reference: "reference.py:dim", sizes: {h: 9, w: 20}}
"""
DIM = """
    #version 450
    layout(rgba8, binding = 0) readonly uniform image2D x;
    layout(rgba8, binding = 1) writeonly uniform image2D y;
    void main() {
        ivec2 at = ivec2(gl_GlobalInvocationID.xy);
        imageStore(y, at, {{ gain }} * imageLoad(x, at));
    }
"""
FOUND = {
    "beyond": r"writes 'y' out of bounds: the index is \d+",
    "before": "writes 'y' out of bounds: the index is -1,",
    "by_one": r"writes 'y' out of bounds: the index is (\d+), and the length is \1",
    "read": r"reads 'x' out of bounds: the index is 100\d\d\d",
    "overrun": "writes shared 's' out of bounds: the index is 64",
    "race": r"has a race in shared 's': it \w+ s\[\d+\]",
}


@pytest.fixture(scope="module")
def run(write_project, run_pytest):
    files = {"shader_templates/plain.glsl": PLAIN, "shader_templates/macros.glsl": MACROS}
    root = write_project({**files, "variants/k.yaml": FAMILIES, "reference.py": REFERENCE})
    return run_pytest(root, "--variant-report=report.json", SHADERLOOM_CHECKED="")


@pytest.mark.parametrize("family", ["launched", "unlaunched"])
@pytest.mark.parametrize("mistake", FOUND)
def test_a_mistake_beside_right_answers_fails(run, family, mistake):
    message = run.messages[f"{family}_{mistake}"]
    assert re.search(FOUND[mistake], message), message
    assert f"at {run.root}/shader_templates/plain.glsl:12\n" in message
    assert re.search(r"in invocation \d+ of workgroup", message)


@pytest.mark.parametrize("storage", ["buffer", "texture"])
def test_a_mistake_in_a_macro_names_its_caller(run, storage):
    for mistake, access in (("beyond", "writes 'y'"), ("read", "reads 'x'")):
        message = run.messages[f"macros_{mistake}_{storage}"]
        assert access in message
        assert f"called from {run.root}/shader_templates/macros.glsl:12\n" in message


def test_the_rest_pass(run):
    passed = {name for name, outcome in run.outcomes.items() if outcome == "passed"}
    assert passed == {"launched_right", "unlaunched_right", "excused_race", "macros_prints_buffer"}


@pytest.mark.parametrize("family", ["launched", "unlaunched", "written"])
def test_a_failure_is_shrunk(run, family):
    message = run.messages[f"{family}_late"]
    shape = re.search(r"The smallest case that still fails: .*shape \((.*)\)\.\n", message)[1]
    sizes = [int(size) for size in re.findall(r"\d+", shape)]
    assert sizes in ([38], [3, 13], [2, 19]), message
    assert "1 of 3" in message


@pytest.mark.parametrize("family", ["launched", "unlaunched"])
def test_a_finding_is_shrunk(run, family):
    assert "the index is 2049, and the length is 1." in run.messages[f"{family}_beyond"]


def test_a_store_to_rgba8_may_round_either_way(write_project, run_pytest):
    files = {"variants/k.yaml": DIM_FAMILY, "shader_templates/k.glsl": DIM}
    run = run_pytest(write_project({**files, "reference.py": "def dim(x): return x // 2"}))
    assert run.outcomes == {"dim_half": "passed", "dim_exact": "failure", "dim_more": "failure"}


def test_prints_show_though_the_test_passes(run):
    assert re.search(r"macros_prints_buffer printed -+\nn is 7\nn is 1\n", run.output)


def test_a_flushed_subnormal_is_no_failure(write_project, run_pytest):
    files = {"variants/k.yaml": SWIGLU_FAMILY, "shader_templates/k.glsl": SWIGLU}
    root = write_project({**files, "reference.py": SWIGLU_REFERENCE})
    run = run_pytest(root)
    assert [run.outcomes[f"swiglu_right_{each}"] for each in ("buffer", "texture")] == [
        "passed"
    ] * 2
    # NaN and infinities are still tried.
    assert re.search(r"\bnan\b", run.messages["swiglu_drops_nan_buffer"])
    assert re.search(r"\binf\b", run.messages["swiglu_drops_inf_buffer"])


def test_checks_can_be_left_out_and_a_device_can_pass_for_another_kind(run, run_pytest):
    options = ["--variant=launched_race", "--variant-report=virtual.json"]
    again = run_pytest(run.root, *options, "--variant-device-kind=virtual", SHADERLOOM_CHECKED="0")
    assert again.outcomes == {"launched_race": "passed"}
    report = json.loads((run.root / "virtual.json").read_text())
    assert report["variants"]["launched_race"]["booleans"] == {"fast": [True]}

    def coverage(*names):
        return run_python("-m", "shaderloom", "coverage", *(run.root / n for n in names))

    assert "  launched, always false: fast" in coverage("report.json").communicate()[0]
    both = coverage("report.json", "virtual.json").communicate()[0]
    assert "  unlaunched, always false: fast" in both
    assert "  launched, always" not in both


@pytest.mark.parametrize(
    ("fails", "allows", "start", "smallest"),
    [
        (lambda n: n > 100, all, (4097,), (101,)),
        (lambda n: n > 20 and n % 4 == 3, all, (515,), (23,)),
        (lambda n: n > 100, lambda sizes: sizes[0] % 64 == 0, (1024,), (128,)),
        (lambda m, n: m > 1 and n > 64, all, (67, 129), (2, 65)),
    ],
)
def test_the_search(fails, allows, start, smallest):
    failed = []

    def attempt(sizes):
        assert allows(sizes)
        failed.extend([sizes] * fails(*sizes))
        return fails(*sizes)

    shrink(Resizable(start, lambda sizes: sizes, allows), attempt)
    assert failed[-1] == smallest
