{#
  A quantized embedding table: int8, or int4 with a bias of 8, packed two to a byte with the low
  nibble first. x_load and x_load4 dequantize it.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/buffer.glsl" as buffer %}
{% import "lib/storage/any_dtype.glsl" as any_dtype %}

{% macro input(side) %}
{{ buffer.declare("x", dtypes.uint8, "readonly") }}
{{ any_dtype.input("scales", side) }}
{{ any_dtype.input("zero_points", side) }}
{{ sl.constant("has_zero_points", false) }}
{{ sl.constant("bits", 8) }}
// The quantization group size.
{{ sl.constant("scale_group_size", 1) }}

float x_load(uint i) {
    uint at = (i - uint(x_offset)) / scale_group_size
            + uint(first_slice) * (uint(step) / scale_group_size);
    uint word = x_[i / (32 / bits)];
    int shift = int(i % (32 / bits) * bits);
    int code = bits == 8 ? bitfieldExtract(int(word), shift, 8) : int(word >> shift & 15u) - 8;
    return (float(code) - (has_zero_points ? zero_points_load(at) : 0.0)) * scales_load(at);
}
vec4 x_load4(uint t) {
    return vec4(x_load(4 * t), x_load(4 * t + 1), x_load(4 * t + 2), x_load(4 * t + 3));
}
{% endmacro %}
