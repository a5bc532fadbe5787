{# Quantized operands. Weights are rows along k: int8, or int4 plus 8, two a byte, low half first. #}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/buffer.glsl" as buffer %}
{% import "lib/storage/any_dtype.glsl" as any_dtype %}
{% import "gemm/operands.glsl" as matrices %}

{% macro weights(bits) %}
{{ buffer.declare("b", dtypes.uint8, "readonly", runs=true) }}
{{ matrices.layout("b", "columns") }}
{{ any_dtype.input("scales") }}
{{ any_dtype.input("zero_points") }}
{{ sl.constant("has_zero_points", false) }}
// How many weights share a scale. 0 stands for a whole line.
{{ sl.constant("scale_run", 0) }}

// The scale, and what to subtract from the unsigned code.
vec2 b_mapping(uint line, uint k) {
    uint at = min(line, columns - 1);
    if (scale_run > 0) at = at * (depth / max(scale_run, 1)) + min(k, depth - 1) / max(scale_run, 1);
    return vec2(scales_load(at), {{ 2 ** (bits - 1) }}.0 + (has_zero_points ? zero_points_load(at) : 0.0));
}

// The code at `shift`, less `zero`. It is put in a float's significand, since GPUs convert slowly.
float b_decode(uint word, uint shift, float zero) {
    // b_offset is 0. It hides the constant, so that masking and merging are one instruction.
    uint one = ((150 - shift) << 23) + b_offset;
    precise float biased = uintBitsToFloat(one) + zero;
    precise float value = uintBitsToFloat(word & {{ 2 ** bits - 1 }}u << shift | one) - biased;
    return value;
}

uint b_word(uint index) { return b_[index / {{ 32 // bits }}]{{ " ^ 0x80808080u" if bits == 8 }}; }

float b_one(uint line, uint k) {
    uint index = b_locate(line, k, 1);
    vec2 mapping = b_mapping(line, k);
    float value = b_decode(b_word(index) >> index % {{ 32 // bits }} * {{ bits }}, 0, mapping.y);
    return mix(0.0, value * mapping.x, inside(k));
}

float b_eight(uint line, uint k, uint part, out vec4 low, out vec4 high) {
    if (b_run < 8) {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            low[i] = b_one(line, k + i);
            high[i] = b_one(line, k + 4 + i);
        }
        return 1.0;
    }
    // The parts of a longer run share this load and this scale.
    uint first = b_locate(line, k, b_run);
    vec2 mapping = b_mapping(line, k);
{% if bits == 8 %}
    uvec4 run = b_run == 16 ? b_runs[first / 16] : b_pairs[first / 8].xyxy;
    uvec2 words = (part == 0 ? run.xy : run.zw) ^ 0x80808080u;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        low[i] = b_decode(words.x >> i / 2 * 16, i % 2 * 8, mapping.y);
        high[i] = b_decode(words.y >> i / 2 * 16, i % 2 * 8, mapping.y);
    }
{% else %}
    uvec4 run = b_run == 32 ? b_runs[first / 32]
              : b_run == 16 ? b_pairs[first / 16].xyxy : uvec4(b_word(first));
    uint word = run[part];
    [[unroll]] for (uint i = 0; i < 4; i++) {
        low[i] = b_decode(word, 4 * i, mapping.y);
        high[i] = b_decode(word >> 16, 4 * i, mapping.y);
    }
{% endif %}
    return mix(0.0, mapping.x, inside(k));
}

vec4 b_four(uint line, uint k) {
    vec4 low, high;
    float scale = b_eight(line, k & ~7u, 0, low, high);
    return scale * mix(low, high, bvec4((k & 4) != 0));
}
{% endmacro %}

{# Both operands are int8, and an element is a word of four. #}
{% macro integer_products(native_dot) %}
{% if native_dot %}
spirv_instruction(extensions = ["SPV_KHR_integer_dot_product"], capabilities = [6018, 6019], id = 4450)
int packed_dot(int a, int b, spirv_literal int format);
int word_product(int a, int b) { return packed_dot(a, b, 0); }
{% else %}
int word_product(int a, int b) {
    ivec4 products = sl_unpack_bytes(a) * sl_unpack_bytes(b);
    return products.x + products.y + products.z + products.w;
}
{% endif %}
ivec4 multiply_add(int a, ivec4 b, ivec4 sums) {
    [[unroll]] for (uint i = 0; i < 4; i++) sums[i] += word_product(a, b[i]);
    return sums;
}
int dot_add(ivec4 a, ivec4 b, int sum) {
    [[unroll]] for (uint i = 0; i < 4; i++) sum += word_product(a[i], b[i]);
    return sum;
}

{% for name in ("scales", "a_scales", "a_zero_points") %}
{{ any_dtype.input(name) }}
{% endfor %}
layout(std430, binding = {{ next_binding() }}) readonly buffer b_sums_by_line { int b_sums[]; };
{{ sl.constant("a_scaled_by_row", false) }}
{{ sl.constant("a_has_zero_points", false) }}

vec4 dequantize_sums(uint row, uint column, ivec4 sums) {
    uint at = a_scaled_by_row ? row : 0;
    vec4 products;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        uint line = min(column + i, columns - 1);
        if (a_has_zero_points) sums[i] -= int(a_zero_points_load(at)) * b_sums[line];
        products[i] = float(sums[i]) * scales_load(line);
    }
    return products * a_scales_load(at);
}
{% endmacro %}
