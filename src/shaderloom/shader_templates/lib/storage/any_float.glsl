{#
  Buffers of floats or booleans, accessed by vec4, whose physical dtype is the specialization
  constant NAME_dtype. They need no 16-bit storage, so one module serves every mixture of dtypes.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/buffer.glsl" as buffer %}

{% macro declare(name, access) %}
{{ sl.constant(name ~ "_dtype", dtypes.float32) }}
{{ buffer.declare(name, dtypes.bool, access, raw=true) }}
{% endmacro %}

{% macro input(name) %}
{{ declare(name, "readonly") }}
vec4 {{ name }}_load4(uint t) {
    if ({{ name }}_dtype == {{ dtypes.float32.code }}) return uintBitsToFloat({{ name }}_uvec4s[t]);
    if ({{ name }}_dtype == {{ dtypes.bool.code }}) return vec4(sl_unpack_bytes({{ name }}_[t]));
    uvec2 pair = {{ name }}_uvec2s[t];
    if ({{ name }}_dtype == SL_BFLOAT16) return sl_unpack_bfloat16(pair);
    return vec4(unpackHalf2x16(pair.x), unpackHalf2x16(pair.y));
}
float {{ name }}_load(uint i) { return {{ name }}_load4(i / 4)[i % 4]; }
{% endmacro %}

{# The value must already be rounded to the dtype. #}
{% macro output(name) %}
{{ declare(name, "writeonly") }}
void {{ name }}_store4(uint t, vec4 v) {
    if ({{ name }}_dtype == {{ dtypes.float32.code }}) {{ name }}_uvec4s[t] = floatBitsToUint(v);
    if ({{ name }}_dtype == {{ dtypes.bool.code }}) {{ name }}_[t] = sl_pack_bytes(ivec4(v));
    if ({{ name }}_dtype == SL_BFLOAT16) {{ name }}_uvec2s[t] = sl_pack_bfloat16(v);
    if ({{ name }}_dtype == SL_FLOAT16) {
        {{ name }}_uvec2s[t] = uvec2(packHalf2x16(v.xy), packHalf2x16(v.zw));
    }
}
{% endmacro %}
