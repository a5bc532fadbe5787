{#
  Reduces the middle of [outer, size, inner] in chunks, to [outer, chunks, inner] accumulators.
  The YAML gives `start`, `combine` (of a and b) and `term` (of x, its position and its centre).
#}
{% import "lib/sl.glsl" as sl %}
{% import "reduction/thread_group.glsl" as thread_groups %}
{% set wide = dtypes.float32 if dtype.is_floating_point
              else dtype if dtype == "int64" else dtypes.int32 %}
{% set result = result_dtype or wide %}
{% set T, A, A4 = sl.scalar(dtype), sl.scalar(result), sl.vector(result) %}
{{ sl.header() }}
{% if dtype.is_floating_point %}
#include "lib/math/division.glsl"
#define GREATEST SL_INF
#define LEAST (-SL_INF)
#define MATCHES(a, b) (sl_equal(a, b) || sl_isnan(a))
{% else %}
#define LEAST ({{ T }}(1) << {{ 8 * wide.itemsize - 1 }})
#define GREATEST (~LEAST)
#define MATCHES(a, b) (a == b)
#define sl_min min
#define sl_max max
{% endif %}

{{ thread_groups.layout() }}
// Along rows (inner is 1), a vec4 holds four terms of one result; else one term of four results.
{{ sl.constant("along_rows", true) }}
{{ sl.constant("vec4_aligned", true) }}

layout(push_constant) uniform Arguments {
    uint first_group;
    uint outer;
    uint size;
    uint inner;
    uint chunks;
    uint chunk_size;
    float divisor;
};

{{ sl.input("x", dtype, storage) }}
{{ thread_groups.loader("x", sl.vector(dtype)) }}
{% if centred %}
{{ sl.input("centres", wide) }}
{% endif %}
{{ sl.output("out", result) }}

{{ A }} term({{ T }} x, uint position, {{ T }} centre) { return {{ term }}; }
{{ A }} combine({{ A }} a, {{ A }} b) { return {{ combine }}; }
{{ A4 }} combine({{ A4 }} a, {{ A4 }} b) {
    return {{ A4 }}(combine(a.x, b.x), combine(a.y, b.y), combine(a.z, b.z), combine(a.w, b.w));
}
{{ thread_groups.reducer("combine_rows", A, "combine") }}
{{ thread_groups.reducer("combine_columns", A4, "combine") }}

void finish(uint at, {{ A }} result) {
{% if result.is_floating_point %}
    if (divisor != 1.0) result = sl_divide_exactly(result, divisor);
{% endif %}
    out_store(at, result);
}

// Loads in flight at once, for each invocation.
const uint UNROLL = 4;

void main() {
    // In both layouts, neighbouring invocations read neighbouring vec4s.
    uint local = gl_LocalInvocationID.x;
    uint group = along_rows ? local / lanes : local % THREAD_GROUPS;
    uint lane = along_rows ? local % lanes : local / THREAD_GROUPS;
    uint inner_vec4s = (inner + 3) / 4, jobs = outer * chunks * inner_vec4s;
    uint job = SL_GROUP_INDEX * THREAD_GROUPS + group;
    bool idle = job >= jobs;
    job = min(job, jobs - 1);

    uint column = job % inner_vec4s * 4, part = job / inner_vec4s, row = part / chunks;
    uint begin = part % chunks * chunk_size, end = min(begin + chunk_size, size);
    uint base = row * size * inner, width = along_rows ? 4 : 1;

    {{ sl.vector(dtype) }} centre = {{ sl.vector(dtype) }}(0);
{% if centred %}
    [[unroll]] for (uint j = 0; j < 4; j++) {
        centre[j] = centres_load(row * inner + min(column + j, inner - 1));
    }
{% endif %}

    {{ A4 }} results = {{ A4 }}({{ start }});
    for (uint first = begin + lane * width; first < end; first += UNROLL * lanes * width) {
        {{ sl.vector(dtype) }} x[UNROLL];
        [[unroll]] for (uint k = 0; k < UNROLL; k++) {
            uint position = first + k * lanes * width;
            uint slice = base + min(position, end - 1) * inner;
            x[k] = along_rows ? x_get4(base + position, base + end)
                              : x_get4(slice + column, slice + inner);
        }
        [[unroll]] for (uint k = 0; k < UNROLL; k++) {
            [[unroll]] for (uint j = 0; j < 4; j++) {
                uint position = first + k * lanes * width;
                uint element = position + (along_rows ? j : 0);
                if ((vec4_aligned ? position : element) >= end) continue;
                results[j] = combine(results[j], term(x[k][j], element, centre[j]));
            }
        }
    }

    if (along_rows) {
        {{ A }} result = combine(combine(results.x, results.y), combine(results.z, results.w));
        result = combine_rows(result, group, lane);
        if (lane == 0 && !idle) finish(part, result);
        return;
    }
    results = combine_columns(results, group, lane);
    if (lane != 0 || idle) return;
    [[unroll]] for (uint j = 0; j < 4; j++) {
        if (column + j < inner) finish(part * inner + column + j, results[j]);
    }
}
