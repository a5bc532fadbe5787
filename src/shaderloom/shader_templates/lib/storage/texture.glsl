{# Accessors for textures. Texels are numbered row by row, whatever the extent. #}

{#
  What a store hands to imageStore. Drivers round float16 toward zero there, and may clamp integers,
  so the value is made exact first.
#}
{% set NARROWED = {
    "float32": "SL_STORED(v)",
    "float16": "sl_round_float16(v)",
    "bfloat16": "sl_bfloat16_bits(v)",
    "int32": "SL_STORED(v)",
    "uint32": "v",
    "int16": "bitfieldExtract(v, 0, 16)",
    "uint16": "uvec4(v) & 0xffffu",
    "int8": "bitfieldExtract(v, 0, 8)",
    "uint8": "uvec4(v) & 0xffu",
    "bool": "uvec4(notEqual(v, ivec4(0)))",
} %}

{% macro type(kind, dtype, storage) -%}
{% set format = dtype.image_format %}
{{ "u" if format.endswith("ui") else "i" if format.endswith("i") else "" }}
{{- kind }}{{ "2D" if storage == "texture2d" else "3D" }}
{%- endmacro %}

{% macro input(name, dtype, storage, T, T4) %}
#include "lib/storage/texels.glsl"
layout(binding = {{ next_binding() }}) uniform {{ type("sampler", dtype, storage) }} {{ name }}_;
#define {{ name }}_fetch(t) texelFetch({{ name }}_, sl_texel(t, textureSize({{ name }}_, 0)), 0)
{{ T4 }} {{ name }}_load4(uint t) {
{% if dtype == "int64" %}
    ivec4 low = ivec4({{ name }}_fetch(2 * t)), high = ivec4({{ name }}_fetch(2 * t + 1));
    return i64vec4(
        packInt2x32(low.xy), packInt2x32(low.zw), packInt2x32(high.xy), packInt2x32(high.zw));
{% elif dtype == "bfloat16" %}
    return uintBitsToFloat({{ name }}_fetch(t) << 16);
{% else %}
    return {{ T4 }}({{ name }}_fetch(t));
{% endif %}
}
{{ T }} {{ name }}_load(uint i) {
    {{ T4 }} v = {{ name }}_load4(i / 4);
    return (i & 2) == 0 ? ((i & 1) == 0 ? v.x : v.y) : ((i & 1) == 0 ? v.z : v.w);
}
{% endmacro %}

{% macro output(name, dtype, storage, T4) %}
#include "lib/storage/texels.glsl"
layout({{ dtype.image_format }}, binding = {{ next_binding() }})
writeonly uniform {{ type("image", dtype, storage) }} {{ name }}_;
#define {{ name }}_put(t, v) imageStore({{ name }}_, sl_texel(t, imageSize({{ name }}_)), v)
void {{ name }}_store4(uint t, {{ T4 }} v) {
{% if dtype == "int64" %}
    {{ name }}_put(2 * t, uvec4(unpackInt2x32(v.x), unpackInt2x32(v.y)));
    {{ name }}_put(2 * t + 1, uvec4(unpackInt2x32(v.z), unpackInt2x32(v.w)));
{% else %}
    {{ name }}_put(t, {{ NARROWED[dtype] }});
{% endif %}
}
{% endmacro %}
