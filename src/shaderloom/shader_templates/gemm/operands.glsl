{#
  Loads from a strided matrix, along whichever of its dimensions is contiguous. Lines past the edge
  repeat the last ones, and k past the end gives zeros. Nothing branches, so loads overlap.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/buffer.glsl" as buffer %}

{% macro layout(name, lines) %}
{{ sl.constant(name ~ "_along_k", true) }}
// 1, or a power of two from 4 on that divides the offset, the strides and the contiguous size.
{{ sl.constant(name ~ "_run", 1) }}
uint {{ name }}_base;

// Where `run` contiguous elements start, moved back if they would pass the matrix's edge.
uint {{ name }}_locate(uint line, uint k, uint run) {
    if (ragged_k) k = min(k, depth - ({{ name }}_along_k ? run : 1));
    line = min(line, {{ lines }} - ({{ name }}_along_k ? 1 : run));
    return {{ name }}_base + ({{ name }}_along_k ? line * {{ name }}_stride + k
                                                 : k * {{ name }}_stride + line);
}
{% if once("inside") %}
bool inside(uint k) { return !ragged_k || k < depth; }
{% endif %}
{% endmacro %}

{% macro operand(name, lines, dtype, storage, may_be_image=false) %}
{% set T, T4 = sl.scalar(dtype), sl.vector(dtype) %}
{% set has_runs = storage == "buffer" and dtype.itemsize == 2 %}
{% if has_runs %}
{{ buffer.declare(name, dtype, "readonly", runs=true) }}
{{ buffer.loads(name, dtype, T, T4) }}
{% else %}
{{ sl.input(name, dtype, storage) }}
{% endif %}
{{ layout(name, lines) }}
{% if dtype == "float32" and once("rounds_operands") %}
{{ sl.constant("rounds_operands", false) }}
{% endif %}
{% if may_be_image %}
{{ patches(name, T) }}
{% endif %}

{{ T }} {{ name }}_one(uint line, uint k) {
{% if may_be_image %}
    if (window_height > 0) return {{ name }}_pixel(line, k);
{% endif %}
    return mix({{ T }}(0), {{ name }}_load({{ name }}_locate(line, k, 1)), inside(k));
}

// Four elements along the contiguous dimension.
{{ T4 }} {{ name }}_four(uint line, uint k) {
    {{ T4 }} v;
    if ({{ name }}_run >= 4) {
        v = mix({{ T4 }}(0), {{ name }}_load4({{ name }}_locate(line, k, 4) / 4), bvec4(inside(k)));
    } else {
        [[unroll]] for (uint i = 0; i < 4; i++) {
            v[i] = {{ name }}_one({{ name }}_along_k ? line : line + i, {{ name }}_along_k ? k + i : k);
        }
    }
{% if dtype == "float32" %}
    if (rounds_operands) v = sl_round_bfloat16(v);
{% endif %}
    return v;
}

{% if has_runs %}
// Eight elements as they lie in memory, where the run is 4 or 8.
uvec4 {{ name }}_bits(uint line, uint k) {
    if ({{ name }}_run == 8) {
        return mix(uvec4(0), {{ name }}_runs[{{ name }}_locate(line, k, 8) / 8], bvec4(inside(k)));
    }
    uint next_line = {{ name }}_along_k ? line : line + 4, next_k = {{ name }}_along_k ? k + 4 : k;
    return uvec4(
        mix(uvec2(0), {{ name }}_pairs[{{ name }}_locate(line, k, 4) / 4], bvec2(inside(k))),
        mix(uvec2(0), {{ name }}_pairs[{{ name }}_locate(next_line, next_k, 4) / 4], bvec2(inside(next_k))));
}
{% endif %}

// Eight elements along k, from k + 8 * part. Returns their scale, which only quantized ones need.
{{ T }} {{ name }}_eight(uint line, uint k, uint part, out {{ T4 }} low, out {{ T4 }} high) {
    k += 8 * part;
{% if has_runs %}
    if ({{ name }}_run == 8) {
        uvec4 bits = {{ name }}_bits(line, k);
{% if dtype == "bfloat16" %}
        low = sl_unpack_bfloat16(bits.xy);
        high = sl_unpack_bfloat16(bits.zw);
{% else %}
        low = vec4(unpackHalf2x16(bits.x), unpackHalf2x16(bits.y));
        high = vec4(unpackHalf2x16(bits.z), unpackHalf2x16(bits.w));
{% endif %}
        return 1.0;
    }
{% endif %}
    low = {{ name }}_four(line, k);
    high = {{ name }}_four(line, k + 4);
    return {{ T }}(1);
}
{% endmacro %}

{# B as the patches of an image, which are never written out: a line is an output pixel. #}
{% macro patches(name, T) %}
{% import "convolution/window.glsl" as window %}
{{ window.declare() }}
{{ T }} {{ name }}_pixel(uint pixel, uint k) {
    uint tap = k % max(WINDOW_TAPS, 1), channel = k / max(WINDOW_TAPS, 1);
    uvec2 at = window_corner(pixel, image_sizes[2]) + window_step(tap);
    bool real = at.y < image_sizes[0] && at.x < image_sizes[1] && inside(k);
    uint index = (channel * image_sizes[0] + at.y) * image_sizes[1] + at.x;
    return mix({{ T }}(0), {{ name }}_load({{ name }}_base + (real ? index : 0)), real);
}
{% endmacro %}
