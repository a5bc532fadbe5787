{#
  Between floats and integer codes, over dense buffers. Each step rounds where torch's
  quantized_decomposed operators round.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/any_dtype.glsl" as any_dtype %}
{{ sl.header(dtype) }}
#include "lib/math/division.glsl"

const uint GROUP = 128;
layout(local_size_x = GROUP) in;

{% macro affine_arguments(op) %}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    // Element i takes scale number i / scale_group_size % scale_groups.
    uint scale_group_size;
    uint scale_groups;
    // Used when there is no tensor of scales, or of zero points.
    float default_scale;
    float zero;
{% if op == "quantize" %}
    float least;
    float most;
{% endif %}
};
{{ any_dtype.input("scales") }}
{{ any_dtype.input("zero_points") }}
{{ sl.constant("has_scales", true) }}
{{ sl.constant("has_zero_points", false) }}
// The dtype in which torch would multiply.
{{ sl.constant("product_dtype", dtypes.float32) }}

uvec4 elements(uint t) { return min(4 * t + uvec4(0, 1, 2, 3), count - 1); }

void load_scales_and_zeros(uint t, out vec4 lane_scales, out vec4 zeros) {
    uvec4 at = elements(t) / scale_group_size % scale_groups;
    [[unroll]] for (uint lane = 0; lane < 4; lane++) {
        lane_scales[lane] = has_scales ? scales_load(at[lane]) : default_scale;
        zeros[lane] = has_zero_points ? zero_points_load(at[lane]) : zero;
    }
}

vec4 round_to(uint dtype, vec4 x) {
    return dtype == SL_FLOAT16 ? sl_round_float16(x)
         : dtype == SL_BFLOAT16 ? sl_round_bfloat16(x) : x;
}
{% endmacro %}

// NaN gives 0.
ivec4 to_codes(vec4 x, float least, float most) {
    bvec4 is_nan = greaterThan(floatBitsToUint(x) & 0x7fffffffu, uvec4(0x7f800000u));
    return mix(ivec4(roundEven(clamp(x, least, most))), ivec4(0), is_nan);
}

{% if op == "quantize" %}
{{ affine_arguments(op) }}
{{ sl.input("x", dtype) }}
layout(std430, binding = {{ next_binding() }}) writeonly buffer codes_words { uint codes[]; };
{{ sl.constant("byte_codes", true) }}
{{ sl.constant("inverse_dtype", dtypes.float32) }}
{{ sl.constant("sum_dtype", dtypes.float32) }}
// Whether the zero point is added after rounding, which decides where ties go.
{{ sl.constant("rounds_first", true) }}

void main() {
    uint t = SL_THREAD_INDEX;
    if (t > (count - 1) / 4) return;

    vec4 lane_scales, zeros;
    load_scales_and_zeros(t, lane_scales, zeros);
    if (has_scales) {
        [[unroll]] for (uint lane = 0; lane < 4; lane++) {
            lane_scales[lane] = sl_divide_exactly(1.0, lane_scales[lane]);
        }
        lane_scales = round_to(inverse_dtype, lane_scales);
    }
    precise vec4 scaled = round_to(product_dtype, x_load4(t) * lane_scales);
    [[unroll]] for (uint lane = 0; lane < 4; lane++) {
        if (rounds_first) scaled[lane] = sl_round(scaled[lane]);
    }
    precise vec4 shifted = scaled + zeros;
    ivec4 result = to_codes(round_to(sum_dtype, shifted), least, most);
    if (byte_codes) {
        codes[t] = sl_pack_bytes(result);
        return;
    }
    [[unroll]] for (uint lane = 0; lane < 4; lane++) {
        if (4 * t + lane < count) codes[4 * t + lane] = uint(result[lane]);
    }
}

{% elif op == "dequantize" %}
{{ affine_arguments(op) }}
{{ any_dtype.input("codes") }}
{{ sl.output("out", dtype) }}

void main() {
    uint t = SL_THREAD_INDEX;
    if (t > (count - 1) / 4) return;

    vec4 lane_scales, zeros, codes;
    load_scales_and_zeros(t, lane_scales, zeros);
    [[unroll]] for (uint lane = 0; lane < 4; lane++) codes[lane] = codes_load(elements(t)[lane]);
    precise vec4 product = (codes - zeros) * lane_scales;
    out_store4(t, round_to(product_dtype, product));
}

{% else %}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint width;
};
{{ sl.input("x", dtype) }}
{{ sl.output("codes", dtypes.int8) }}
layout(std430, binding = {{ next_binding() }}) writeonly buffer scales_by_row { float scales[]; };
{{ sl.constant("vec4_aligned", true) }}

// Non-negative floats order as their bits do, with NaN last, so atomicMax on the bits works.
shared uint abs_max;

// Dynamic int8 quantization. A workgroup takes one row, by vec4 or by element.
void main() {
    uint row = SL_GROUP_INDEX;
    uint steps = vec4_aligned ? width / 4 : width;
    uint first = row * steps + gl_LocalInvocationID.x, end = (row + 1) * steps;
    if (gl_LocalInvocationID.x == 0) abs_max = floatBitsToUint(1e-5);
    barrier();

    uvec4 magnitudes = uvec4(0);
    for (uint i = first; i < end; i += GROUP) {
        magnitudes = max(
            magnitudes, floatBitsToUint(vec4_aligned ? x_load4(i) : vec4(x_load(i))) & 0x7fffffffu);
    }
    atomicMax(abs_max, max(max(magnitudes.x, magnitudes.y), max(magnitudes.z, magnitudes.w)));
    barrier();

    float scale = sl_divide_exactly(uintBitsToFloat(abs_max), 127.0);
    float inverse_scale = sl_divide_exactly(1.0, scale);
    if (gl_LocalInvocationID.x == 0) scales[row] = scale;
    for (uint i = first; i < end; i += GROUP) {
        if (vec4_aligned) codes_store4(i, to_codes(x_load4(i) * inverse_scale, -127.0, 127.0));
        else codes_store(i, to_codes(vec4(x_load(i) * inverse_scale), -127.0, 127.0).x);
    }
}
{% endif %}
