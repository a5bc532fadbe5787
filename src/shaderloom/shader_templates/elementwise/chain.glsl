{#
  Several rows of `unary` and `binary` in one pass, over a few broadcast, strided inputs.
  The steps are specialization constants, so a new chain needs no compiler. Each step reads up to
  three registers (the inputs, then the scalars, then the earlier steps) and rounds to its dtype.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/any_float.glsl" as any_float %}
{% import "elementwise/strided.glsl" as strided %}
{{ sl.header() }}

layout(local_size_x = 128) in;

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    uint zero;
    uint sizes[{{ max_rank }}];
{% for i in range(bound_inputs) %}
    int x{{ i }}_offset;
    int x{{ i }}_strides[{{ max_rank }}];
{% endfor %}
};

{{ strided.layout() }}
{% for i in range(bound_inputs) %}
{{ any_float.input("x%d" % i) if storage == "buffer" else sl.input("x%d" % i, dtype, storage) }}
{{ strided.reader("x%d" % i, "vec4", false) }}
{% endfor %}
{{ any_float.output("out") if storage == "buffer" else sl.output("out", dtype, storage) }}

{{ sl.constant("inputs", 1) }}
{{ sl.constant("steps", 1) }}
// Mesa unrolls the steps, and so frees their registers, only if it unrolls the lanes too.
// With that hint, NVIDIA's driver runs some chains a third slower.
{{ sl.constant("unrolls_lanes", false) }}
{% for i in range(max_scalars) %}
{{ sl.constant("scalar" ~ i ~ "_bits", 0) }}
{% endfor %}
// A step's bytes, lowest first: three register numbers, then the code of its dtype.
{% for i in range(max_steps) %}
{{ sl.constant("step" ~ i, 0) }}
{% endfor %}

// The math library follows the dtype of the present step.
uint logical_dtype;
float rounded(float x) {
    if (logical_dtype == SL_FLOAT16) return sl_round_float16(vec4(x)).x;
    if (logical_dtype == SL_BFLOAT16) return sl_round_bfloat16(vec4(x)).x;
    return logical_dtype == {{ dtypes.bool.code }} ? float((floatBitsToUint(x) << 1) != 0) : x;
}
#undef SL_LOGICAL_DTYPE
#define SL_LOGICAL_DTYPE logical_dtype
#define sl_round_logical rounded
#define sl_round_if(condition, x) ((condition) ? rounded(x) : (x))
#include "lib/math/scalar.glsl"

{#
  NAME_steps has a bit for each step that applies the row. Testing it against 0 lets a driver drop
  the unused rows before it unrolls the steps.
#}
{% macro branch(name, arguments, T, expression) %}
    if ({{ name }}_steps != 0 && ({{ name }}_steps >> step & 1) != 0) {
{% for argument in arguments %}
        {{ T }} {{ argument }} = {{ T }}(arguments[{{ loop.index0 }}]);
{% endfor %}
        return float({{ expression }});
    }
{% endmacro %}
{% set chained = [("where", ["condition", "a", "b"], "float",
                   "sl_select(condition != 0.0, a, b)")] %}
{% for family in ("unary", "binary") %}
{% for name, row in rows(family, "op").items()
   if row.chains and (row.operands | length) + (row.scalars | length) <= 3 %}
{# A row without a float form serves booleans. #}
{% do chained.append((family ~ "_" ~ name, row.operands + (row.scalars | list),
                      "float" if row.float else "int", row.float or row.int)) %}
{% endfor %}
{% endfor %}
{% for row in chained %}
{{ sl.constant(row[0] ~ "_steps", 0) }}
{% endfor %}

// A step that applies no row is a cast.
float apply(uint step, vec3 arguments) {
{% for row in chained %}
{{ branch(*row) }}
{%- endfor %}
    return arguments.x;
}

// Variables and selects, since a driver may move an array to memory before it unrolls the steps.
{% set first_step = max_inputs + max_scalars %}
uvec4 {% for i in range(bound_inputs) %}input{{ i }}{{ ";" if loop.last else ", " }}{% endfor +%}
uvec4 {% for i in range(max_steps - 1) %}result{{ i }}{{ ";" if loop.last else ", " }}{% endfor +%}

uvec4 read_register(uint number) {
    uvec4 bits = input0;
{% for i in range(1, bound_inputs) %}
    if (inputs > {{ i }}) bits = number == {{ i }} ? input{{ i }} : bits;
{% endfor %}
{% for i in range(max_scalars) %}
    bits = number == {{ max_inputs + i }} ? uvec4(scalar{{ i }}_bits) : bits;
{% endfor %}
{% for i in range(max_steps - 1) %}
    if (steps > {{ i + 1 }}) bits = number == {{ first_step + i }} ? result{{ i }} : bits;
{% endfor %}
    return bits;
}

void main() {
    uint t = SL_THREAD_INDEX;
    if (t > (count - 1) / 4) return;

{% for i in range(bound_inputs) %}
    if (inputs > {{ i }}) input{{ i }} = floatBitsToUint(x{{ i }}_read(t));
{% endfor %}
    vec4 result;
    [[unroll]] for (uint step = 0; step < steps; step++) {
        uint code = step0;
{% for i in range(1, max_steps) %}
        code = step == {{ i }} ? step{{ i }} : code;
{% endfor %}
        logical_dtype = code >> 24;
        // `zero` is always 0. It stops a driver from fusing steps or folding x - x.
        vec4 p = uintBitsToFloat(read_register(code & 0xff) ^ zero);
        vec4 q = uintBitsToFloat(read_register(code >> 8 & 0xff) | zero);
        vec4 r = uintBitsToFloat(read_register(code >> 16 & 0xff) + zero);
{% for condition, hint in (("unrolls_lanes", "[[unroll]] "), ("!unrolls_lanes", "")) %}
        if ({{ condition }})
        {{ hint }}for (uint lane = 0; lane < 4; lane++) {
            result[lane] = rounded(apply(step, vec3(p[lane], q[lane], r[lane])));
        }
{% endfor %}
{% for i in range(max_steps - 1) %}
        if (step == {{ i }}) result{{ i }} = floatBitsToUint(result);
{% endfor %}
    }
    out_store4(t, result);
}
