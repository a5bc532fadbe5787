{#
  The standard macros: {% import "lib/sl.glsl" as sl %}.
  An operand is flat memory, whatever its storage. Element i is lane i % 4 of texel i / 4.
#}
{% import "lib/storage/buffer.glsl" as buffer %}
{% import "lib/storage/texture.glsl" as texture %}

{# The GLSL type in which elements of `dtype` are computed, and its four-lane vector. #}
{% macro scalar(dtype) -%}
{{ "float" if dtype.kind == "float" else {"int64": "int64_t", "uint32": "uint"}.get(dtype, "int") }}
{%- endmacro %}

{% macro vector(dtype) -%}
{{ "vec4" if dtype.kind == "float" else {"int64": "i64vec4", "uint32": "uvec4"}.get(dtype, "ivec4") }}
{%- endmacro %}

{#
  Opens a shader. With a dtype, it declares the specialization constant `logical_dtype`,
  and outputs of that dtype round as the logical one does.
#}
{% macro header(dtype=none) %}
#version 450
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#extension GL_EXT_spirv_intrinsics : require

// SignedZeroInfNanPreserve, for 32-bit floats.
spirv_execution_mode(extensions = ["SPV_KHR_float_controls"], capabilities = [4466], 4461, 32);

const uint SL_FLOAT16 = {{ dtypes.float16.code }};
const uint SL_BFLOAT16 = {{ dtypes.bfloat16.code }};
const uint SL_INT16 = {{ dtypes.int16.code }};
{% if dtype %}
layout(constant_id = {{ next_constant_id() }}) const uint logical_dtype = {{ dtype.code }};
#define SL_LOGICAL_DTYPE logical_dtype
{% else %}
#define SL_LOGICAL_DTYPE {{ dtypes.float32.code }}u
{% endif %}
#include "lib/rounding.glsl"
{% endmacro %}

{# Declares NAME_load(element) and NAME_load4(texel), which widen. #}
{% macro input(name, dtype, storage="buffer") %}
{% do check_storage(name, storage) %}
{% if storage == "buffer" %}
{{ buffer.declare(name, dtype, "readonly") }}
{{ buffer.loads(name, dtype, scalar(dtype), vector(dtype)) }}
{% else %}
{{ texture.input(name, dtype, storage, scalar(dtype), vector(dtype)) }}
{% endif %}
{% endmacro %}

{#
  Declares NAME_store4(texel, value), which narrows once. A buffer also gets
  NAME_store(element, value); a texture cannot, since stores to parts of a texel race.
#}
{% macro output(name, dtype, storage="buffer") %}
{% do check_storage(name, storage) %}
{% if storage == "buffer" %}
{{ buffer.declare(name, dtype, "" if dtype.itemsize == 1 else "writeonly") }}
{{ buffer.stores(name, dtype, scalar(dtype), vector(dtype)) }}
{% else %}
{{ texture.output(name, dtype, storage, vector(dtype)) }}
{% endif %}
{% endmacro %}

{% macro check_storage(name, storage) %}
{% if storage not in ("buffer", "texture", "texture2d") %}
{{ fail("The storage of '%s' is '%s', not buffer, texture or texture2d." % (name, storage)) }}
{% endif %}
{% endmacro %}
