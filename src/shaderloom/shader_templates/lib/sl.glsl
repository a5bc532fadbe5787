{#
  The standard macros: {% import "lib/sl.glsl" as sl %}.
  An operand is flat memory, whatever its storage. Element i is component i % 4 of vec4 i / 4.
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

{# The GLSL type in which elements of `dtype` are computed, and its four-component vector. #}
{% macro scalar(dtype) -%}
{{ "float" if dtypes[dtype].kind == "float" else {"int64": "int64_t", "uint32": "uint"}.get(dtype, "int") }}
{%- endmacro %}

{% macro vector(dtype) -%}
{{ "vec4" if dtypes[dtype].kind == "float"
   else {"int64": "i64vec4", "uint32": "uvec4"}.get(dtype, "ivec4") }}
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

// SignedZeroInfNanPreserve, for 32-bit floats, where the device has it.
#pragma shaderloom optional(shaderSignedZeroInfNanPreserveFloat32)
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
{% if dtype and dtype not in ("float32", "int32") %}
// Only a 32-bit variant stands in for a narrower dtype. Here a 32-bit output keeps all its bits.
#undef SL_STORED
#define SL_STORED(v) (v)
{% endif %}

// Indices along x. The runtime sets the push constant `first_group` when it splits a dispatch.
#define SL_GROUP_INDEX (first_group + gl_WorkGroupID.x)
#define SL_THREAD_INDEX (SL_GROUP_INDEX * gl_WorkGroupSize.x + gl_LocalInvocationID.x)
{% endmacro %}

{# Declares NAME_load(element) and NAME_load4(vec4_index), which widen. #}
{% macro input(name, dtype, storage="buffer") %}
{% do check_operand(name, dtype, storage) %}
{% set dtype = dtypes[dtype] %}
{% if storage == "buffer" %}
{{ buffer.declare(name, dtype, "readonly") }}
{{ buffer.loads(name, dtype, scalar(dtype), vector(dtype)) }}
{% else %}
{{ texture.input(name, dtype, storage, scalar(dtype), vector(dtype)) }}
{% endif %}
{% endmacro %}

{#
  Declares NAME_store4(vec4_index, value), which narrows once. A buffer also gets
  NAME_store(element, value); a texture cannot, since stores to parts of a texel race.
#}
{% macro output(name, dtype, storage="buffer") %}
{% do check_operand(name, dtype, storage) %}
{% set dtype = dtypes[dtype] %}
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

{#
  Members of the push-constant block, which a family's `launch` block fills by name. Dimensions are
  outermost first and right-aligned: missing leading ones have size 1 and stride 0.
#}
{% macro shape(name, rank=4) %}
{% do check_positive("rank", name, rank), once(("sl.shape", name, rank)) %}
    uint {{ name }}_shape[{{ rank }}];
{%- endmacro %}

{% macro strides(name, rank=4) %}
{% do check_positive("rank", name, rank), once(("sl.strides", name, rank)) %}
    int {{ name }}_strides[{{ rank }}];
    uint {{ name }}_offset;
{%- endmacro %}

{# Declares NAME_index(i): the element of memory that holds row-major element i of the view. #}
{% macro indexer(name, rank=4) %}
{% for needed in ("sl.shape", "sl.strides") if once((needed, name, rank)) %}
{{ fail("The indexer of '%s' needs %s('%s', rank=%s) before it." % (name, needed, name, rank)) }}
{% endfor %}
uint {{ name }}_index(uint i) {
    // Unsigned arithmetic wraps, so negative strides work too.
    uint index = {{ name }}_offset;
{% for d in range(rank - 1, 0, -1) %}
    index += i % {{ name }}_shape[{{ d }}] * uint({{ name }}_strides[{{ d }}]);
    i /= {{ name }}_shape[{{ d }}];
{% endfor %}
    return index + i * uint({{ name }}_strides[0]);
}
{% endmacro %}

{#
  Declares NAME(value), which combines the values of the whole workgroup and gives the result to
  every invocation. `combine` is an associative and commutative expression of a and b.
#}
{% macro reduction(name, type, combine) %}
{# Older compilers would silently take a size that is declared later to be 1. #}
{% for key in ("x", "y", "z", "x_id", "y_id", "z_id") %}
#define local_size_{{ key }} declare_the_workgroup_size_before_the_reduction
{% endfor %}
shared {{ type }} {{ name }}_shared[gl_WorkGroupSize.x * gl_WorkGroupSize.y * gl_WorkGroupSize.z];

{{ type }} {{ name }}_combine({{ type }} a, {{ type }} b) {
    return (
{{ combine }}
    );
}

// About sqrt(size) invocations each combine a share, then all combine those partial results.
// Each round has its own part of the array, so a later call needs no barrier before it.
{{ type }} {{ name }}({{ type }} sl_value) {
    const uint sl_size = gl_WorkGroupSize.x * gl_WorkGroupSize.y * gl_WorkGroupSize.z;
    const uint sl_shares = sl_size > 256u ? 32u : sl_size > 64u ? 16u : sl_size > 8u ? 8u : sl_size;
    uint sl_id = gl_LocalInvocationIndex;
    if (sl_id >= sl_shares) {{ name }}_shared[sl_id] = sl_value;
    barrier();
    if (sl_id < sl_shares) {
        [[unroll]] for (uint sl_i = sl_shares; sl_i < sl_size; sl_i += sl_shares) {
            if (sl_size % sl_shares != 0u && sl_i + sl_id >= sl_size) continue;
            sl_value = {{ name }}_combine(sl_value, {{ name }}_shared[sl_i + sl_id]);
        }
        {{ name }}_shared[sl_id] = sl_value;
    }
    barrier();
    sl_value = {{ name }}_shared[0];
    [[unroll]] for (uint sl_i = 1u; sl_i < sl_shares; sl_i++) {
        sl_value = {{ name }}_combine(sl_value, {{ name }}_shared[sl_i]);
    }
    return sl_value;
}
{% endmacro %}

{% macro check_positive(what, name, value) %}
{% if value is not integer or value < 1 %}
{{ fail("The %s of '%s' is '%s', not a positive integer." % (what, name, value)) }}
{% endif %}
{% endmacro %}

{% macro check_operand(name, dtype, storage) %}
{% if dtype not in dtypes %}
{{ fail("The dtype of '%s' is '%s', not one of %s." % (name, dtype, dtypes | join(", "))) }}
{% endif %}
{% if storage not in ("buffer", "texture", "texture2d") %}
{{ fail("The storage of '%s' is '%s', not buffer, texture or texture2d." % (name, storage)) }}
{% endif %}
{% endmacro %}
