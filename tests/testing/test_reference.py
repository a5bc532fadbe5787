"""A `reference` alone tests axpy however it is written, and catches it when it is broken."""

import re
import shlex
import subprocess
import sys

import pytest

from kernel_projects import python_environment
from shaderloom.core.dtypes import float16

PLAIN = """
    #version 450
    {% if dtype == "float16" and storage == "buffer" %}
    #extension GL_EXT_shader_16bit_storage : require
    {% if native %}
    #extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
    {% endif %}
    {% endif %}
    layout(local_size_x = {{ width }}, local_size_y = {{ height }}) in;
    layout(constant_id = 0) const int unroll = 1;
    {% if uniform %}
    layout(binding = 2) uniform Arguments { float alpha; {{ count }} };
    {% else %}
    layout(push_constant) uniform Arguments { float alpha; {{ count }} } arguments;
    #define alpha arguments.alpha
    {% endif %}
    {% if storage == "buffer" %}
    {% set held = {"float": "float16_t", "vec4": "f16vec4"}[T] if dtype == "float16" else T %}
    layout(binding = 0) buffer X { {{ held }} x[]; };
    layout(binding = 1) buffer Out { {{ held }} out_[]; };
    {% else %}
    layout(binding = 0) uniform sampler3D x;
    layout(binding = 1, {{ dtype.image_format }}) uniform image3D out_;
    {% endif %}

    void main() {
        for (int k = 0; k < unroll; ++k) {
            ivec3 p = ivec3(gl_GlobalInvocationID) * ivec3(unroll, 1, 1) + ivec3(k, 0, 0);
            int i = p.x;
            if ({{ stop }}) return;
    {% if storage == "texture" %}
            imageStore(out_, p, alpha * texelFetch(x, p, 0) + imageLoad(out_, p));
    {% elif native %}
            out_[i] = {{ held }}(alpha) * x[i] + out_[i];
    {% else %}
            {{ T }} value = alpha * {{ T }}(x[i]) + {{ T }}(out_[i]);
            {{ extra }}
            out_[i] = {{ held }}(value);
    {% endif %}
        }
    }
"""
MACROS = """
    {% import "lib/sl.glsl" as sl %}
    {{ sl.header(dtype) }}
    layout(local_size_x = 32) in;
    layout(push_constant) uniform Arguments { float alpha; uint numel; };
    {{ sl.input("x", dtype, storage) }}
    {{ sl.output("out", dtype, storage) }}
    void main() {
        uint i = gl_GlobalInvocationID.x;
        {{ body }}
    }
"""
VARIANTS = """
    good:
      template: plain.glsl
      defaults: &plain
        {width: 64, height: 1, T: float, count: uint n;, stop: i >= arguments.n, extra: "",
         native: false, uniform: false, storage: buffer}
      axes:
        style:
          scalars: {}
          vectors: {T: vec4, stop: i * 4 >= arguments.n}
          counted_vectors: {T: vec4}
          measured: {count: "", stop: i >= out_.length()}
          measured_vectors: {count: "", T: vec4, stop: i >= x.length()}
          unbounded: {count: "", stop: "false"}
          one_a_group: {count: "", stop: "false", width: 1}
          camel_case: {count: int numElements;, stop: i >= arguments.numElements}
          qualified: {count: int batch_size;, stop: i >= arguments.batch_size}
          one_each: {count: int x_size; int out_size;, stop: i >= arguments.out_size}
          uniform_block: {uniform: true, stop: i >= n}
          native: {native: true}
          texels: {storage: texture, stop: i * 4 >= arguments.n}
          counted_texels: {storage: texture}
          unbounded_texels: {storage: texture, count: "", stop: "false"}
          extent:
            {storage: texture, count: ivec3 size;, stop: "any(greaterThanEqual(p, arguments.size))"}
          image_size:
            storage: texture
            width: 8
            height: 8
            stop: any(greaterThanEqual(p, imageSize(out_)))
        dtype: [float32, float16]
      constants:
        unroll: [1, 4]
      test:
        reference: reference.py:axpy

    good_macros:
      template: macros.glsl
      axes:
        style:
          by_texel: {body: "if (i * 4 < numel) out_store4(i, alpha * x_load4(i));"}
          by_element: {body: "if (i < numel) out_store(i, alpha * x_load(i));"}
          grid_stride:
            body: >
              for (; i * 4 < numel; i += gl_NumWorkGroups.x * 32) out_store4(i, alpha * x_load4(i));
          shaped:
            body: if (i * 4 < numel) out_store4(i, alpha * x_load4(i));
            test: {shapes: [0, [], [3, 5], [2, 3, 8]], arguments: {alpha: [0.1, -0.0]}}
        dtype: [float32, float16, bfloat16]
        storage: [buffer, texture]
      constants:
        logical_dtype: {held_by: dtype}
      exclude: [{style: by_element, storage: texture}]
      test:
        reference: beside.py:scale

    broken:
      template: plain.glsl
      defaults: {<<: *plain, dtype: float32}
      axes:
        fault:
          value: {extra: "if (i == 62) value = 42.0;"}
          nan: {extra: "if (isnan(value)) value = 0.0;"}
          nan_unseen: {extra: "if (isnan(value)) value = 0.0;", test: {special: false}}
          precision: {extra: "value *= 1.00001;"}
          precision_allowed: {extra: "value *= 1.00001;", test: {rtol: 1e-4, special: false}}
          tail: {stop: i >= arguments.n / 2 * 2}
          # The checks would find these before the guards do.
          overrun: {stop: i > arguments.n, test: &guards {checked: false}}
          vector_overrun: {T: vec4, stop: i * 4 > arguments.n, test: *guards}
          no_bounds: {stop: "false", test: *guards}
          input: {extra: "x[i] = 7.0;"}
          padding:
            extra: "if (isnan(x[arguments.n])) value = 0.0;"
            test: {special: false, checked: false}
          tile: {test: {per_invocation: 2 * unroll}}
          integer: {count: uint n; int mode;}
          qualified: &wraps
            count: uint n; uint hidden_size;
            test: {reference: "reference.py:wrapped"}
          only_qualified: {<<: *wraps, count: uint hidden_size;, stop: i >= arguments.hidden_size}
          measured: {<<: *wraps, count: uint hidden_size;, stop: i >= x.length()}
          untaken: {count: uint n; uint hidden_size;}
          two_counts: {count: uint n; uint size;, test: {reference: "reference.py:by_size"}}
          stated:
            <<: *wraps
            test: {reference: "reference.py:wrapped", arguments: {hidden_size: 5}}
          sizes: {test: {sizes: {n: 4}}}
          argument: {test: {arguments: {alhpa: 1}}}
          parameter: {test: {reference: "reference.py:misnamed"}}
          function: {test: {reference: "reference.py:axpi"}}
          file: {test: {reference: "refrence.py:axpy"}}
          raises: {test: {reference: "reference.py:raises"}}
      test:
        reference: reference.py:axpy

    broken_macros:
      template: macros.glsl
      defaults: {dtype: float32}
      axes:
        fault:
          missed: {body: "if (i * 4 + 4 <= numel) out_store4(i, alpha * x_load4(i));"}
          overrun: {body: "if (i * 4 <= numel) out_store4(i, alpha * x_load4(i));", test: *guards}
          zero:
            body: >
              if (i * 4 >= numel) return;
              bvec4 zero = equal(floatBitsToUint(x_load4(i)) << 1, uvec4(0));
              out_store4(i, mix(alpha * x_load4(i), vec4(0), zero));
        storage: [buffer, texture]
      test:
        reference: beside.py:scale

    unrounded:
      template: macros.glsl
      defaults: {storage: buffer, body: "if (i < numel) out_[i] = alpha * x_load(i);"}
      axes: {dtype: [float32]}
      constants: {logical_dtype: [float16]}
      test:
        reference: beside.py:scale
"""
REFERENCE = """
    def axpy(alpha, x, out):
        return alpha * x + out

    def wrapped(alpha, x, out, hidden_size):
        return alpha * x[[i % hidden_size for i in range(len(x))]] + out

    def by_size(alpha, x, out, size):
        return wrapped(alpha, x, out, size)

    def misnamed(alpha, xs):
        return xs

    def raises(x):
        return 1 // 0
"""


@pytest.fixture(scope="module")
def run(write_project, run_pytest):
    files = {
        "shader_templates/plain.glsl": PLAIN,
        "shader_templates/macros.glsl": MACROS,
        "variants/axpy.yml": VARIANTS,
        "variants/beside.py": "def scale(x, alpha): return {'out': alpha * x}",
        "reference.py": REFERENCE,
    }
    return run_pytest(write_project(files), "--variant-seed", "3")


def test_every_way_to_write_axpy_passes(run, device):
    good = [name for name in run.outcomes if name.startswith("good")]
    assert len(good) == 103, run.output
    for name in good:
        if (
            run.outcomes[name] == "skipped"
            and device.capabilities.physical_dtype(float16) != float16
        ):
            assert "float16" in name
            assert re.search("lacks .*(16Bit|Float16)", run.messages[name])
        else:
            assert run.outcomes[name] == "passed", run.messages[name]


@pytest.mark.parametrize(
    ("name", "pattern"),
    [
        ("broken_value", r"1 of 63 float32 elements are wrong.*\n.*\n +\[62\] .* 42.0"),
        ("broken_nan", r"nan +0.0\n"),
        ("broken_precision", r"\d+ ULP\n"),
        ("broken_tail", r"1 of 1 float32 elements are wrong"),
        ("broken_overrun", r"wrote past the end of the output 'out', which has 4 elements"),
        ("broken_vector_overrun", r"wrote past the end of the output 'out'"),
        ("broken_no_bounds", r"wrote past the end of the output 'out', which has 1 elements"),
        ("broken_input", r"modified the input 'x'.* to 7.0"),
        ("broken_padding", r"elements are wrong"),
        ("broken_tile", r"(?s)shape \(127,\).*1 of 65 float32 elements are wrong"),
        ("broken_macros_missed_buffer", r"never written"),
        ("broken_macros_missed_texture", r"never written"),
        ("broken_macros_overrun_buffer", r"wrote past the end"),
        ("broken_macros_overrun_texture", r"wrote past the end"),
        ("broken_macros_zero_buffer", r"-0.0 +0.0 +sign of zero"),
        ("unrounded_float32_logical_float16", r"not rounded to float16"),
        ("broken_integer", r"axpy.yml:\d+: The test has no value for the integer 'mode'"),
        ("broken_qualified", r"cannot tell whether 'hidden_size'.*`launch`.*`arguments: {hidden_"),
        ("broken_only_qualified", r"cannot tell whether 'hidden_size'"),
        ("broken_measured", r"cannot tell whether 'hidden_size'"),
        ("broken_untaken", r"cannot tell whether 'hidden_size'"),
        ("broken_two_counts", r"cannot tell whether 'size'"),
        ("broken_stated", r"(?s)hidden_size=5.*elements are wrong"),
        ("broken_sizes", r"`sizes` needs a `launch` block"),
        ("broken_argument", r"no push constant 'alhpa'. Did you mean 'alpha'\?"),
        ("broken_parameter", r"The reference takes 'xs'.* Did you mean 'x'\?"),
        ("broken_function", r"no function 'axpi'. Did you mean 'axpy'\?"),
        ("broken_file", r"no refrence.py .* Did you mean 'reference.py'\?"),
        ("broken_raises", r'(?s)reference.py", line 14, in raises.*ZeroDivisionError'),
    ],
)
def test_a_fault_fails_and_is_explained(run, name, pattern):
    assert run.outcomes[name] == "failure"
    assert re.search(pattern, run.messages[name]), run.messages[name]


@pytest.mark.parametrize("name", ["broken_nan_unseen", "broken_precision_allowed"])
def test_the_block_can_loosen_a_test(run, name):
    assert run.outcomes[name] == "passed", run.messages[name]


def test_the_printed_command_repeats_the_failure(run):
    message = run.messages["broken_value"]
    assert re.search(r"index +x \(input\) +out \(input\) +expected +actual", message)
    for part in ("failed in case 2 (shape (63,))", "with alpha = ", "seed:    3"):
        assert part in message

    command = shlex.split(message.rpartition("repeat:")[2])
    command = [sys.executable, "-m", *command[command.index("shaderloom") :]]
    again = subprocess.run(command, env=python_environment(), capture_output=True, text=True)
    assert again.returncode == 1
    assert message in again.stdout
    assert re.search(r"1 failed, \d+ deselected", again.stdout)
