{#
  The GEMM epilogue: expression(activation(alpha * sums + beta * bias) * mul + add).
  The activations are the rows of the `unary` family, each behind a specialization constant.
#}
{% import "lib/sl.glsl" as sl %}
{% from "lib/storage/mixed.glsl" import main_storage, side_storage %}
{% set OPERANDS = ("bias", "mul", "add") %}

{% macro arguments() %}
    uint rows;
    uint columns;
    uint inner_batches;
    float alpha;
    float beta;
    float activation_scalars[2];
{% for name in OPERANDS %}
    uint {{ name }}_offset;  // Or the bits of a scalar.
    uint {{ name }}_stride;
{% endfor %}
{% endmacro %}

{% macro declare(dtype, storage, expression) %}
#include "lib/{{ "math/scalar" if expression == "x" else "math" }}.glsl"

// Whether columns is a multiple of 4. It always is for a texture.
{{ sl.constant("vec4_aligned", true) }}
// Whether each step rounds to the logical dtype, as separate operators would.
{{ sl.constant("rounds_steps", false) }}

// How an operand is read. BY_CHANNEL is one value for each row, like a convolution's bias.
{% for name in ("ABSENT", "SCALAR", "BY_VEC4", "BY_ELEMENT", "BY_CHANNEL") %}
{{ sl.constant(name, loop.index0) }}
{% endfor %}
{% for name in OPERANDS %}
{{ sl.input(name, dtype, side_storage(storage)) }}
{{ sl.constant(name ~ "_access", 0) }}
vec4 {{ name }}_read(uint batch, uint row, uint column) {
    if ({{ name }}_access == SCALAR) return vec4(uintBitsToFloat({{ name }}_offset));
    if ({{ name }}_access == BY_CHANNEL) {
        return vec4({{ name }}_load(
            {{ name }}_offset + (batch % inner_batches * rows + row) * {{ name }}_stride));
    }
    uint first = {{ name }}_offset + (batch * rows + row) * {{ name }}_stride;
    if ({{ name }}_access == BY_VEC4) return {{ name }}_load4((first + column) / 4);
    uvec4 at = first + min(column + uvec4(0, 1, 2, 3), columns - 1);
    return vec4({{ name }}_load(at.x), {{ name }}_load(at.y),
                {{ name }}_load(at.z), {{ name }}_load(at.w));
}
{% endfor %}
{{ sl.output("out", dtype, main_storage(storage)) }}

{% set activations = rows("unary", "op").items() | selectattr("1.float")
                                                 | rejectattr("1.result_dtype") | list %}
{% for name, row in activations %}
{{ sl.constant("applies_" ~ name, false) }}
{% endfor %}
float activate(float x) {
{% for name, row in activations %}
    if (applies_{{ name }}) {
{% for scalar in row.scalars %}
        float {{ scalar }} = activation_scalars[{{ loop.index0 }}];
{% endfor %}
        return {{ row.float }};
    }
{% endfor %}
    return x;
}

float user_expression(float x, uint row, uint column) {
    return float(
{{ expression }}
    );
}

vec4 round_step(vec4 x) { return rounds_steps ? sl_round_logical(x) : x; }

// Applies the epilogue to four adjacent columns, and stores them.
void finish(uint batch, uint row, uint column, vec4 sums) {
    precise vec4 x = alpha * sums;
    if (bias_access != ABSENT) x += beta * bias_read(batch, row, column);
    x = round_step(x);
    [[unroll]] for (uint i = 0; i < 4; i++) x[i] = activate(x[i]);
    if (mul_access != ABSENT) x = round_step(x) * mul_read(batch, row, column);
    if (add_access != ABSENT) x = round_step(x) + add_read(batch, row, column);
{% if expression != "x" %}
    x = round_step(x);
    [[unroll]] for (uint i = 0; i < 4; i++) x[i] = user_expression(x[i], row, column + i);
{% endif %}

    uint first = (batch * rows + row) * columns + column;
    if (vec4_aligned) out_store4(first / 4, x);
{% if main_storage(storage) == "buffer" %}
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (!vec4_aligned && column + i < columns) out_store(first + i, x[i]);
    }
{% endif %}
}
{% endmacro %}
