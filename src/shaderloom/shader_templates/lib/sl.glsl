{#
  The standard macros: {% import "lib/sl.glsl" as sl %}.
  An operand is flat memory, whatever its storage. Element i is lane i % 4 of texel i / 4.
#}
{% import "lib/storage/buffer.glsl" as buffer %}
{% import "lib/storage/texture.glsl" as texture %}

{# The range and the literal suffix of each integer type. GLSL would wrap a value outside it. #}
{% set INTEGERS = {
    "int": (-0x80000000, 0x7fffffff, ""),
    "uint": (0, 0xffffffff, "u"),
    "int64_t": (-0x8000000000000000, 0x7fffffffffffffff, "l"),
    "uint64_t": (0, 0xffffffffffffffff, "ul"),
} %}
{# GLSL has no literals for these, but the compiler folds the quotients. #}
{% set NONFINITE = {"inf": "1.0 / 0.0", "-inf": "-1.0 / 0.0", "nan": "0.0 / 0.0"} %}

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
{{ constant("logical_dtype", dtype) }}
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

{#
  Declares a specialization constant with the next id. A dtype stands for its code. Any other
  string is a GLSL expression, and needs `type`.
#}
{% macro constant(name, default, type=none) %}
{% if default is boolean %}
    {% set type, text = type or "bool", "true" if default else "false" %}
{% elif default is float or (default is integer and type == "float") %}
    {% set type, text = type or "float", default | float | string %}
    {% set text = NONFINITE.get(text, text) %}
{% elif default is integer %}
    {% set type = type or ("int" if default < 0 else "uint") %}
    {% set least, most, suffix = INTEGERS[type] if type in INTEGERS else (default, default, "") %}
    {% if not least <= default <= most %}
        {{ fail("The default of '%s' is %d, outside the range of %s." % (name, default, type)) }}
    {% endif %}
    {% set text = default ~ suffix %}
{% elif default is not string %}
    {{ fail("The default of '%s' is '%s', not a bool, a number or a dtype." % (name, default)) }}
{% elif default in dtypes %}
    {% set type, text = type or "uint", dtypes[default].code %}
{% elif type %}
    {% set text = default %}
{% else %}
    {{ fail("The default of '%s' is the GLSL text '%s', so it needs a type." % (name, default)) }}
{% endif %}
layout(constant_id = {{ next_constant_id() }}) const {{ type }} {{ name }} = {{ text }};
{%- endmacro %}

{# Makes the workgroup's size along `axis` the specialization constant NAME. #}
{% macro workgroup(name, default, axis="x") %}
{% do check_positive("default", name, default) %}
{% if axis not in ("x", "y", "z") %}
{{ fail("The axis of '%s' is '%s', not x, y or z." % (name, axis)) }}
{% endif %}
{% set id = next_constant_id() %}
layout(local_size_{{ axis }} = {{ default }}, local_size_{{ axis }}_id = {{ id }}) in;
layout(constant_id = {{ id }}) const uint {{ name }} = {{ default }};
{%- endmacro %}

{% macro check_positive(what, name, value) %}
{% if value is not integer or value < 1 %}
{{ fail("The %s of '%s' is '%s', not a positive integer." % (what, name, value)) }}
{% endif %}
{% endmacro %}

{% macro check_storage(name, storage) %}
{% if storage not in ("buffer", "texture", "texture2d") %}
{{ fail("The storage of '%s' is '%s', not buffer, texture or texture2d." % (name, storage)) }}
{% endif %}
{% endmacro %}
