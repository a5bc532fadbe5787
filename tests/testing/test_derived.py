"""With a `launch` block, a reference is all that a test needs, and it catches what is wrong."""

import re

import pytest

from kernel_projects import capabilities
from shaderloom.build import build_project
from shaderloom.testing.calls import Call, CallFinder
from shaderloom.testing.runner import launcher_of

# All read one run of a project, which takes half a minute.
pytestmark = pytest.mark.exhaustive

HEADER = """
    {% import "lib/sl.glsl" as sl %}
    {{ sl.header(dtype) }}
    #include "lib/math.glsl"
"""
BIAS_GELU = """
    {{ sl.workgroup("group_size", 64) }}
    layout(push_constant) uniform Arguments { uint n; uint columns; float alpha; };
    {{ sl.input("x", dtype, storage) }}
    {{ sl.input("bias", dtype, storage) }}
    {{ sl.output("out", dtype, storage) }}
    void main() {
        uint i = gl_GlobalInvocationID.x;
        if ({{ stop }}) return;
        vec4 b;
        for (uint j = 0; j < 4; j++) b[j] = bias_load({{ index }});
        vec4 x = x_load4(i);
        out_store4(i, {{ result }});
    }
"""
ROWS = """
    {{ sl.workgroup("group_size", 32) }}
    layout(push_constant) uniform Arguments {
        uint columns;
        {{ sl.shape("x") }}
        {{ sl.strides("x") }}
    };
    {{ sl.input("x", dtype) }}
    {{ sl.output("out", dtype) }}
    {% if peak %}{{ sl.output("peak", peak_dtype) }}{% endif %}
    {{ sl.indexer("x") }}
    {{ sl.reduction("group_sum", "float", "a + b") }}
    {{ sl.reduction("group_max", "float", "max(a, b)") }}
    void main() {
        uint row = gl_WorkGroupID.x;
        float sum = 0.0, most = -SL_INF;
        for (uint c = gl_LocalInvocationID.x; c < {{ end }}; c += group_size) {
            float x = x_load({{ index }});
            sum = {{ add }};
            most = max(most, x);
        }
        sum = group_sum(sum);
        most = group_max(most);
        if (gl_LocalInvocationID.x != 0) return;
        out_store(row, sum);
        {% if peak %}peak_store(row, {{ peak }});{% endif %}
    }
"""
MATMUL = """
    layout(local_size_x = 8, local_size_y = 4) in;
    layout(push_constant) uniform Arguments { uint m; uint n; uint k; };
    {{ sl.input("a", dtype) }}
    {{ sl.input("b", dtype) }}
    {{ sl.output("out", dtype) }}
    void main() {
        uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
        if (column >= n || row >= m) return;
        float sum = 0.0;
        for (uint i = 0; i < {{ end }}; i++) sum += a_load(row * k + i) * b_load({{ index }});
        out_store(row * n + column, sum);
    }
"""
IN_PLACE = """
    #version 450
    layout(local_size_x = 64) in;
    layout(constant_id = 0) const bool has_w = true;
    layout(binding = 0) buffer Y { float y[]; };
    layout(binding = 1) readonly buffer W { float w[]; };
    layout(push_constant) uniform Arguments {
        float gain; uint hidden_size; uint y_size; {{ members }}
    };
    void main() {
        uint i = gl_GlobalInvocationID.x;
        if (i < y_size) { {{ body }}; }
    }
"""
VARIANTS = """
    bias_gelu:
      template: bias_gelu.glsl
      defaults: &gelu
        stop: 4 * i >= n
        index: (4 * i + j) % columns
        result: alpha * sl_gelu(x + b)
      axes: {dtype: [float32, float16, bfloat16], storage: [buffer, texture]}
      constants: {logical_dtype: {held_by: dtype}}
      launch: &gelu_launch
        inputs: {x: [..., columns], bias: [columns]}
        outputs: {out: [..., columns]}
        values: {n: out.size}
        threads: (n + 3) // 4
        when: columns > 0
      test: {reference: "reference.py:bias_gelu"}

    gelu:
      template: bias_gelu.glsl
      defaults: {<<: *gelu, dtype: float32, storage: buffer}
      axes:
        way:
          whole_vectors: &whole {index: 4 * i % columns + j}
          aligned: {<<: *whole, launch: {when: columns % 4 == 0}}
          overrun: {stop: 4 * i > n}
          short_grid: {launch: {threads: "max(n // 4, 1)"}}
          imprecise: {result: 1.00001 * alpha * sl_gelu(x + b)}
          tanh: {result: alpha * sl_gelu_tanh(x + b)}
          nan: {result: "sl_select(sl_isnan(x), 0.0, alpha * sl_gelu(x + b))"}
          scale: {result: alpha * x, test: {reference: "reference.py:scale"}}
          zero:
            result: "sl_select(sl_equal(x, 0.0), 0.0, alpha * x)"
            test: {reference: "reference.py:scale"}
          round: {result: sl_round(x), test: {reference: "reference.py:to_even"}}
          ties:
            result: "sl_copysign(sl_floor(sl_abs(x) + 0.5), x)"
            test: {reference: "reference.py:to_even"}
          never: {launch: {when: columns * columns == 1234321}}
          stated: {launch: {when: columns * columns == 1234321}, test: {sizes: {columns: 1111}}}
          shaped: {test: {shapes: [[2, 5], {x: [0, 3]}, {x: [4], bias: 4, out: 4}]}}
          elsewhere: {launch: {when: columns > 0 and device.subgroup_size == 3}}
          size_name: {test: {sizes: {colums: 4}}}
          size_as_argument: {test: {arguments: {columns: 4}}}
          shape: {test: {reference: "reference.py:row_sum"}}
          parameter: {test: {reference: "reference.py:misnamed"}}
      launch: *gelu_launch
      test: {reference: "reference.py:bias_gelu"}

    rows:
      template: rows.glsl
      defaults:
        {end: columns, index: x_index(row * columns + c), add: sum + x, peak: null,
         peak_dtype: float32}
      axes:
        way:
          sum: {}
          two: &two
            peak: most
            launch: {outputs: {out: [...], peak: {shape: [...], dtype: float32}}}
            test: {reference: "reference.py:sum_and_max"}
          second_output: {<<: *two, peak: abs(most)}
          strict: {<<: *two, test: {reference: "reference.py:sum_and_max", special: true}}
          one_returned: {<<: *two, test: {reference: "reference.py:row_sum"}}
          one_pass: {end: "min(columns, group_size)"}
          dense: {index: row * columns + c}
          nan: {add: "sum + (sl_isnan(x) ? 0.0 : x)"}
          narrow_sum: {add: "uintBitsToFloat(floatBitsToUint(sum + x) & 0xffffe000u)"}
          written: {test: {cases: "reference.py:written"}}
        dtype: [float32, float16]
      constants: {logical_dtype: {held_by: dtype}}
      launch:
        inputs: {x: [..., columns]}
        outputs: {out: [...]}
        groups: out.size
      test: {reference: "reference.py:row_sum"}

    matmul:
      template: matmul.glsl
      defaults: {end: k, index: i * n + column}
      axes:
        way:
          right: {}
          square: {index: i * k + column, launch: {when: n == k and m % 16 == 0}}
          narrow: {launch: {when: n % k == 0 and k == 12 and m == 2}}
          large: {launch: {when: out.size >= 20000}}
          mixed_up: {index: i * k + column}
          tail: {end: "(k > 32 ? k - k % 4 : k)"}
          grid: {launch: {threads: [m, n]}}
        dtype: [float32, float16]
      constants: {logical_dtype: {held_by: dtype}}
      launch:
        inputs: {a: [m, k], b: [k, n]}
        outputs: {out: [m, n]}
        threads: [n, m]
      test: {reference: "reference.py:matmul"}

    update:
      template: in_place.glsl
      defaults: {members: "", body: "y[i] = gain * y[i] + (has_w ? w[i % hidden_size] : 0.5)"}
      axes:
        way:
          right: {}
          unwrapped: {body: "y[i] = gain * y[i] + (has_w ? w[i] : 0.5)"}
          always_reads: {body: "y[i] = gain * y[i] + w[i % hidden_size]"}
          no_gain: {body: "y[i] = y[i] + (has_w ? w[i % hidden_size] : 0.5)"}
          view: &view
            members: int y_strides[1]; uint y_offset;
            body: >
              uint at = y_offset + i * y_strides[0];
              y[at] = gain * y[at] + (has_w ? w[i % hidden_size] : 0.5)
          spills: {<<: *view, body: "uint at = y_offset + i * y_strides[0];
            y[at] = gain * y[at] + (has_w ? w[i % hidden_size] : 0.5); if (y_offset > 0) y[0] = 1",
            launch: {when: "y.strides[-1] > 0"}}
          integer: {members: int mode;}
          given_integer: {members: int mode;, test: {arguments: {mode: [1, 2]}}}
      launch:
        inputs: {y: [..., hidden_size], w: {shape: [hidden_size], optional: true}}
        outputs: {y: }
        arguments: {gain: 1.0}
        values: {has_w: w.given}
        threads: y.size
      test: {reference: "reference.py:update"}
"""
REFERENCE = """
    import math

    import numpy as np
    from shaderloom.testing import Case

    def bias_gelu(x, bias, alpha):
        h = x + bias
        return alpha * (0.5 * h * (1 + np.vectorize(math.erf, "d")(h / math.sqrt(2))))

    def scale(x, alpha): return alpha * x
    def to_even(x): return np.round(x)
    def misnamed(x, bais): return x
    def row_sum(x): return x.sum(-1)
    def sum_and_max(x): return x.sum(-1), x.max(-1)
    def matmul(left, right): return left @ right

    def update(y, w, gain):
        y *= gain
        y += 0.5 if w is None else w

    def written(trial):
        x = np.arange(15).reshape(3, 5).astype(trial.dtype.numpy)
        yield Case({"x": x}, x.sum(1))
"""


@pytest.fixture(scope="module")
def run(write_project, run_pytest):
    templates = {"bias_gelu": BIAS_GELU, "rows": ROWS, "matmul": MATMUL}
    files = {f"shader_templates/{name}.glsl": HEADER + text for name, text in templates.items()}
    files |= {
        "shader_templates/in_place.glsl": IN_PLACE,
        "variants/all.yaml": VARIANTS,
        "reference.py": REFERENCE,
    }
    # Checks would double the time, and find an overrun before the guards do.
    return run_pytest(write_project(files), SHADERLOOM_CHECKED="0")


def test_what_passes_also_passes_checked(run, run_pytest):
    passed = {name: each for name, each in run.outcomes.items() if each == "passed"}
    again = run_pytest(run.root, *(f"--variant={name}" for name in passed), SHADERLOOM_CHECKED="1")
    assert passed.items() <= again.outcomes.items(), again.output


def variants(run, prefix):
    """Those that the device can run."""
    names = [name for name in run.outcomes if re.fullmatch(f"{prefix}(_b?float.*)?", name)]
    names = [name for name in names if " lacks " not in run.messages[name]]
    assert names, run.output
    return names


@pytest.mark.parametrize(
    "prefix",
    [
        *("bias_gelu", "gelu_aligned", "gelu_scale", "gelu_round", "gelu_stated", "gelu_shaped"),
        *("rows_sum", "rows_two", "rows_written", "matmul_right", "matmul_square"),
        *("matmul_narrow", "matmul_large"),
        *("update_right", "update_view", "update_given_integer"),
    ],
)
def test_a_right_kernel_passes(run, prefix):
    for name in variants(run, prefix):
        assert run.outcomes[name] == "passed", run.messages[name]


@pytest.mark.parametrize(
    ("prefix", "pattern"),
    [
        ("gelu_whole_vectors", r"case 1 \(columns=7, x of shape \(3, 7\), bias of shape \(7,\)\)"),
        ("gelu_overrun", "wrote past the end of the output 'out'"),
        ("gelu_short_grid", "never written"),
        ("gelu_imprecise", r"\d+ ULP\n"),
        ("gelu_tanh", "elements are wrong"),
        ("gelu_nan", "special values, which `special: false` leaves out"),
        ("gelu_ties", r" -?[02]\.5 "),
        ("gelu_zero", "sign of zero"),
        ("rows_second_output", "In output 'peak'"),
        ("rows_strict", "(?s)special values.*In output 'peak'"),
        ("rows_one_pass", r"columns=33,"),
        ("rows_dense", r"x a view with strides \(7, 1\) and offset 3"),
        ("rows_nan", "special values"),
        ("rows_narrow_sum", "elements are wrong"),
        ("matmul_mixed_up", r"case 1 \(m=7, k=5, n=6,"),
        ("matmul_tail", "k=33,"),
        ("matmul_grid", "never written"),
        ("update_unwrapped", r"(?s)hidden_size=7, y of shape \(3, 7\).*1 of 2 .* are wrong"),
        ("update_always_reads", "without w"),
        ("update_no_gain", r"with gain = [1-3]\.\d\d"),
        ("update_spills", "wrote outside the view 'y'"),
    ],
)
def test_a_wrong_kernel_fails_with_its_sizes(run, prefix, pattern):
    for name in variants(run, prefix):
        assert run.outcomes[name] == "failure", name
        assert re.search(pattern, run.messages[name]), run.messages[name]


@pytest.mark.parametrize(
    ("prefix", "pattern"),
    [
        ("gelu_never", r"all.yaml:\d+: No sizes suit gelu_never.* `sizes: {columns: \[64, 100\]}`"),
        ("gelu_size_name", "name no size 'colums'. Did you mean 'columns'"),
        ("gelu_size_as_argument", "put it under `sizes`"),
        ("gelu_shape", r"returned the shape \(3,\) for 'out', and the launch makes it \(3, 7\)"),
        ("gelu_parameter", "takes 'bais'.* Did you mean 'bias'"),
        ("rows_one_returned", "Return out, peak, in that order"),
        ("update_integer", r"`arguments: {mode: \[1, 2\]}`"),
    ],
)
def test_a_mistake_says_what_to_write(run, prefix, pattern):
    for name in variants(run, prefix):
        assert run.outcomes[name] == "failure", name
        assert re.search(pattern, run.messages[name]), run.messages[name]


def test_a_variant_for_other_devices_is_skipped(run):
    assert run.outcomes["gelu_elsewhere"] == "skipped"
    assert "`device.subgroup_size == 3` is false on" in run.messages["gelu_elsewhere"]


def calls_of(run, name):
    launcher = launcher_of(build_project(run.root).registry.lookup(f"{name}_logical_float32"))
    finder = CallFinder([launcher], capabilities(maxComputeWorkGroupCount=(65535,) * 3))
    return finder.calls(Call(finder.first_sizes(), {}))


def test_each_size_meets_the_edges_of_its_own_tile(run):
    first, *others = (call.sizes for call in calls_of(run, "matmul_right_float32"))
    assert len(set(first.values())) == 3
    for name, tile in (("m", 4), ("n", 8), ("k", 32)):
        alone = {each[name] for each in (first, *others) if {**each, name: first[name]} == first}
        assert alone >= {1, tile - 1, tile, tile + 1}
    assert any(each["m"] > 4 and each["n"] > 8 and each["k"] > 8 for each in others)


def test_leading_dimensions_take_several_ranks(run):
    ranks = {len(call.sizes["..."]) for call in calls_of(run, "rows_sum_float32")}
    assert ranks == {0, 1, 2, 3}


def test_only_sizes_for_which_when_holds_are_tried(run):
    sizes = [call.sizes for call in calls_of(run, "matmul_square_float32")]
    assert all(each["n"] == each["k"] and each["m"] % 16 == 0 for each in sizes)
    assert min(len({each[name] for each in sizes}) for name in "mnk") > 3
