{# Cooperative matrices of the device's own sizes, which the launcher sets. #}
{% import "lib/sl.glsl" as sl %}

{% macro declare(dtype) %}
{% set element = "bfloat16_t" if dtype == "bfloat16" else "float16_t" %}
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
{% if dtype == "bfloat16" %}
#extension GL_EXT_bfloat16 : require
{% else %}
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
{% endif %}

{% for size in "mnk" %}
{{ sl.constant("matrix_" ~ size, 16) }}
{% endfor %}
#define MatrixA coopmat<{{ element }}, gl_ScopeSubgroup, matrix_m, matrix_k, gl_MatrixUseA>
#define MatrixB coopmat<{{ element }}, gl_ScopeSubgroup, matrix_k, matrix_n, gl_MatrixUseB>
#define MatrixC coopmat<float, gl_ScopeSubgroup, matrix_m, matrix_n, gl_MatrixUseAccumulator>
#define ROW_MAJOR gl_CooperativeMatrixLayoutRowMajor
#define COLUMN_MAJOR gl_CooperativeMatrixLayoutColumnMajor

// Packs four floats as the matrices' 16-bit element type.
uvec2 pack_elements(vec4 v) {
{% if dtype == "bfloat16" %}
    return sl_pack_bfloat16(v);
{% else %}
    return uvec2(packFloat2x16(f16vec2(v.xy)), packFloat2x16(f16vec2(v.zw)));
{% endif %}
}
{% endmacro %}
