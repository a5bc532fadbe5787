{#
  A buffer whose dtype is the specialization constant NAME_dtype, for small operands such as scales
  and masks, which would otherwise multiply the modules. NAME_load(i) gives a float.
  A texture must hold float32.
#}
{% import "lib/sl.glsl" as sl %}

{% macro input(name, storage="buffer") %}
{{ sl.constant(name ~ "_dtype", dtypes.float32) }}
{{ from_words(name) if storage == "buffer" else sl.input(name, dtypes.float32, storage) }}
{%- endmacro %}

{% macro from_words(name) %}
layout(std430, binding = {{ next_binding() }}) readonly buffer {{ name }}_words {
    uint {{ name }}_[];
};
float {{ name }}_load(uint i) {
    if ({{ name }}_dtype == {{ dtypes.float32.code }}) return uintBitsToFloat({{ name }}_[i]);
    if ({{ name }}_dtype == {{ dtypes.int32.code }}) return float(int({{ name }}_[i]));
    if ({{ name }}_dtype == SL_FLOAT16) return unpackHalf2x16({{ name }}_[i / 2] >> i % 2 * 16).x;
    if ({{ name }}_dtype == SL_BFLOAT16) {
        return uintBitsToFloat({{ name }}_[i / 2] >> i % 2 * 16 << 16);
    }
    return float(bitfieldExtract(int({{ name }}_[i / 4]), int(i % 4) * 8, 8));
}
vec4 {{ name }}_load4(uint t) {
    if ({{ name }}_dtype == {{ dtypes.bool.code }}) return vec4(sl_unpack_bytes({{ name }}_[t]));
    if ({{ name }}_dtype == SL_BFLOAT16) {
        return sl_unpack_bfloat16(uvec2({{ name }}_[2 * t], {{ name }}_[2 * t + 1]));
    }
    if ({{ name }}_dtype == SL_FLOAT16) {
        return vec4(unpackHalf2x16({{ name }}_[2 * t]), unpackHalf2x16({{ name }}_[2 * t + 1]));
    }
    return vec4({{ name }}_load(4 * t), {{ name }}_load(4 * t + 1),
                {{ name }}_load(4 * t + 2), {{ name }}_load(4 * t + 3));
}
{% endmacro %}
