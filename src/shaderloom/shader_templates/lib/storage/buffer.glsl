{# Accessors for buffers. One binding is declared twice: by element and by vec4. #}

{% set VIEWS = {
    "float32": ("float", "vec4"),
    "float16": ("float16_t", "f16vec4"),
    "bfloat16": ("uint16_t", "uvec2"),
    "int64": ("int64_t", "i64vec4"),
    "int32": ("int", "ivec4"),
    "uint32": ("uint", "uvec4"),
    "int16": ("int16_t", "i16vec4"),
    "uint16": ("uint16_t", "u16vec4"),
} %}

{# `raw` adds views of the raw bits: NAME_uvec4s as uvec4s, and NAME_uvec2s as uvec2s. #}
{% macro declare(name, dtype, access, raw=false) %}
{% set layout = "layout(std430, binding = %d) %s buffer" % (next_binding(), access) %}
{% if dtype.itemsize == 1 %}
{{ layout }} {{ name }}_words { uint {{ name }}_[]; };
{% else %}
{{ layout }} {{ name }}_by_element { {{ VIEWS[dtype][0] }} {{ name }}_[]; };
{{ layout }} {{ name }}_by_texel { {{ VIEWS[dtype][1] }} {{ name }}_texels[]; };
{% endif %}
{% if raw %}
{{ layout }} {{ name }}_by_uvec2 { uvec2 {{ name }}_uvec2s[]; };
{{ layout }} {{ name }}_by_uvec4 { uvec4 {{ name }}_uvec4s[]; };
{% endif %}
{% endmacro %}

{% macro loads(name, dtype, T, T4) %}
{% if dtype.itemsize == 1 %}
{% set word = "int" if dtype.kind == "int" else "uint" %}
int {{ name }}_load(uint i) {
    return int(bitfieldExtract({{ word }}({{ name }}_[i / 4]), int(i % 4) * 8, 8));
}
ivec4 {{ name }}_load4(uint t) { return sl_unpack_bytes({{ word }}({{ name }}_[t])); }
{% elif dtype == "bfloat16" %}
float {{ name }}_load(uint i) { return uintBitsToFloat(uint({{ name }}_[i]) << 16); }
vec4 {{ name }}_load4(uint t) { return sl_unpack_bfloat16({{ name }}_texels[t]); }
{% elif dtype == "uint16" %}
int {{ name }}_load(uint i) { return int(uint({{ name }}_[i])); }
ivec4 {{ name }}_load4(uint t) { return ivec4(uvec4({{ name }}_texels[t])); }
{% else %}
{{ T }} {{ name }}_load(uint i) { return {{ T }}({{ name }}_[i]); }
{{ T4 }} {{ name }}_load4(uint t) { return {{ T4 }}({{ name }}_texels[t]); }
{% endif %}
{% endmacro %}

{% macro stores(name, dtype, T, T4) %}
{% if dtype.itemsize == 1 %}
{% set byte = "ivec4(notEqual(v, ivec4(0)))" if dtype.kind == "bool" else "v" %}
void {{ name }}_store4(uint t, ivec4 v) { {{ name }}_[t] = sl_pack_bytes({{ byte }}); }
void {{ name }}_store(uint i, int value) {
    // Other invocations may own the other bytes of this word.
    ivec4 v = ivec4(value, 0, 0, 0);
    atomicAnd({{ name }}_[i / 4], ~(0xffu << i % 4 * 8));
    atomicOr({{ name }}_[i / 4], sl_pack_bytes({{ byte }}) << i % 4 * 8);
}
{% elif dtype == "bfloat16" %}
void {{ name }}_store(uint i, float v) { {{ name }}_[i] = uint16_t(sl_bfloat16_bits(vec4(v)).x); }
void {{ name }}_store4(uint t, vec4 v) { {{ name }}_texels[t] = sl_pack_bfloat16(v); }
{% elif dtype == "uint16" %}
void {{ name }}_store(uint i, int v) { {{ name }}_[i] = uint16_t(uint(v)); }
void {{ name }}_store4(uint t, ivec4 v) { {{ name }}_texels[t] = u16vec4(uvec4(v)); }
{% else %}
{% if dtype == "float16" and once("rounds float16") %}
// RoundingModeRTE, for 16-bit floats.
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4467], 4462, 16);
{% endif %}
{% set v = "SL_STORED(v)" if dtype in ("float32", "int32") else "v" %}
void {{ name }}_store(uint i, {{ T }} v) { {{ name }}_[i] = {{ VIEWS[dtype][0] }}({{ v }}); }
void {{ name }}_store4(uint t, {{ T4 }} v) {
    {{ name }}_texels[t] = {{ VIEWS[dtype][1] }}({{ v }});
}
{% endif %}
{% endmacro %}
