{#
  A GEMM with another term and sum: out[i, j] combines term(a[i, k], b[j, k]) over k.
  A row gives `term` of the vec4s a and b, which must be 0 where both are, and `combine` of the
  vec4s x and y. Each slice of K has an output of its own, which the caller combines.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/any_integer.glsl" as any_integer %}
{% set T, T4 = sl.scalar(dtype), sl.vector(dtype) %}
{{ sl.header() }}
{% if dtype.is_floating_point %}
#include "lib/math.glsl"
{% endif %}

// An invocation makes 4 by 4 results of the workgroup's tile.
const uint TILE = {{ tile }}, TILE_K = 16, GROUP = TILE * TILE / 16;
const bool IS_EXACT = {{ "false" if dtype.is_floating_point else "true" }};
layout(local_size_x = GROUP) in;
// Whether only the pairs with i < j are kept, one row after another.
{{ sl.constant("condensed", false) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    uint columns;
    uint size_k;
    uint slice_k;
    uint slices;
    uint pairs;
    {{ sl.strides("a", 3) }}
    {{ sl.strides("b", 3) }}
{% if op == "power" %}
    float p;
{% endif %}
};

{% for name in ("a", "b") %}
{{ sl.input(name, dtype) if dtype.is_floating_point else any_integer.input(name, dtype) }}
shared {{ T }} {{ name }}_tile[TILE_K][TILE];

void {{ name }}_stage(uint batch, uvec2 first, uvec2 end) {
    uvec3 strides = uvec3({{ name }}_strides[0], {{ name }}_strides[1], {{ name }}_strides[2]);
    [[unroll]] for (uint pass = 0; pass < TILE * TILE_K / GROUP; pass++) {
        // (row, k). Neighbouring invocations read neighbouring memory.
        uint i = pass * GROUP + gl_LocalInvocationID.x;
        uvec2 own = strides.z == 1 ? uvec2(i / TILE_K, i % TILE_K) : uvec2(i % TILE, i / TILE);
        uvec2 at = first + own;
        uint index = {{ name }}_offset + batch * strides.x + at.x * strides.y + at.y * strides.z;
        {{ name }}_tile[own.y][own.x] = all(lessThan(at, end)) ? {{ name }}_load(index) : 0;
    }
}

{% endfor %}
{{ sl.output("out", dtype) }}

{{ T4 }} term({{ T4 }} a, {{ T4 }} b) { return {{ term }}; }
{{ T4 }} combine({{ T4 }} x, {{ T4 }} y) { return {{ combine }}; }

void main() {
    uvec2 tiles = (uvec2(rows, columns) + TILE - 1) / TILE;
    uint matrix = SL_GROUP_INDEX / (tiles.x * tiles.y), batch = matrix / slices;
    uvec2 corner = TILE * uvec2(SL_GROUP_INDEX / tiles.y % tiles.x, SL_GROUP_INDEX % tiles.y);
    if (condensed && corner.x > corner.y) return;
    uvec2 own = 4 * uvec2(gl_LocalInvocationID.x / (TILE / 4), gl_LocalInvocationID.x % (TILE / 4));
    uint first_k = matrix % slices * slice_k, end_k = min(first_k + slice_k, size_k);

    {{ T4 }} totals[4], partials[4];
    [[unroll]] for (uint r = 0; r < 4; r++) totals[r] = {{ T4 }}(0);
    for (; first_k < end_k; first_k += TILE_K) {
        a_stage(batch, uvec2(corner.x, first_k), uvec2(rows, end_k));
        b_stage(batch, uvec2(corner.y, first_k), uvec2(columns, end_k));
        barrier();
        // Summing each tile by itself keeps rounding errors small. Integers save the registers.
        [[unroll]] for (uint r = 0; r < 4; r++) partials[r] = IS_EXACT ? totals[r] : {{ T4 }}(0);
        [[dont_unroll]] for (uint k = 0; k < TILE_K; k++) {
            {{ T4 }} b = {{ T4 }}(
                b_tile[k][own.y], b_tile[k][own.y + 1], b_tile[k][own.y + 2], b_tile[k][own.y + 3]);
            [[unroll]] for (uint r = 0; r < 4; r++) {
                partials[r] = combine(partials[r], term({{ T4 }}(a_tile[k][own.x + r]), b));
            }
        }
        [[unroll]] for (uint r = 0; r < 4; r++) {
            totals[r] = IS_EXACT ? partials[r] : combine(totals[r], partials[r]);
        }
        barrier();
    }

    [[unroll]] for (uint r = 0; r < 4; r++) {
        uint i = corner.x + own.x + r;
        uint start = condensed ? i * (2 * rows - i - 1) / 2 - (i + 1) : i * columns;
        [[unroll]] for (uint lane = 0; lane < 4; lane++) {
            uint j = corner.y + own.y + lane;
            if (i < (condensed ? j : rows) && j < columns) {
                out_store(matrix * pairs + start + j, totals[r][lane]);
            }
        }
    }
}
