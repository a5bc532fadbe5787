{# Rows of int8, or of int4 plus 8, two a byte, low half first. x_load and x_load4 decode them. #}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/buffer.glsl" as buffer %}
{% import "lib/storage/any_dtype.glsl" as any_dtype %}

{% macro input() %}
{{ buffer.declare("x", dtypes.uint8, "readonly") }}
{{ any_dtype.input("scales") }}
{{ any_dtype.input("zero_points") }}
{{ sl.constant("has_zero_points", false) }}
{{ sl.constant("bits", 8) }}
// How many elements share a scale.
{{ sl.constant("scale_run", 1) }}

float x_load(uint i) {
    uint at = (i - uint(x_offset)) / scale_run + uint(first_slice) * (uint(step) / scale_run);
    uint word = x_[i / (32 / bits)];
    int shift = int(i % (32 / bits) * bits);
    int code = bits == 8 ? bitfieldExtract(int(word), shift, 8) : int(word >> shift & 15u) - 8;
    return (float(code) - (has_zero_points ? zero_points_load(at) : 0.0)) * scales_load(at);
}
vec4 x_load4(uint t) {
    return vec4(x_load(4 * t), x_load(4 * t + 1), x_load(4 * t + 2), x_load(4 * t + 3));
}
{% endmacro %}
