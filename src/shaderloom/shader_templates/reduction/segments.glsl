{#
  Reduces segments of the middle of [outer, size, inner], in a fixed order and with no atomics.
  It is one level of a tree: a row of x stands for `unit` terms. Unless this level is the top, it
  takes only a segment's ragged ends, and leaves the whole chunks between them to the next.
#}
{% import "lib/sl.glsl" as sl %}
{% set T = sl.scalar(dtype) %}
{% set is_float = dtype.is_floating_point %}
{{ sl.header() }}
#include "lib/math/bits.glsl"

layout(local_size_x = 128) in;
// Whether `initial` counts in a segment that has terms. It is the result of one that has none.
{{ sl.constant("includes_initial", true) }}
{{ sl.constant("is_top", true) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint outer;
    uint size;
    uint inner;
    uint segments;
    uint unit;
    uint chunk;
};

{{ sl.input("x", dtype) }}
{{ sl.input("bounds", dtypes.int32) }}
{{ sl.input("initial", dtype) }}
{{ sl.output("out", dtype) }}

{{ T }} combined({{ T }} a, uint column, uint first, uint end) {
    for (uint row = first; row < end; row++) {
        {{ T }} b = x_load(column + row * inner);
        a = {{ float if is_float else int }};
    }
    return a;
}

void main() {
    uint i = SL_THREAD_INDEX, segment = i / inner % segments, batch = i / inner / segments;
    if (batch >= outer) return;
    uint column = batch * size * inner + i % inner;
    uint start = bounds_load(segment), stop = bounds_load(segment + 1);

    {{ T }} result = initial_load(i);
    // A repeated term changes no extreme, so the first can stand for their identity.
    if (!includes_initial && start < stop) {
        result = {{ "x_load(column + start * inner)" if identity is none else identity }};
    }
    uint first = (start + unit - 1) / unit, end = min(stop / unit, size);
    uint first_whole = (first + chunk - 1) / chunk * chunk, end_whole = end / chunk * chunk;
    if (!is_top && first_whole < end_whole) {
        result = combined(result, column, first, first_whole);
        first = end_whole;
    }
    out_store(i, combined(result, column, first, end));
}
