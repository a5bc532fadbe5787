{#
  Adds to `counts` how many elements fall in each of equal bins. Integers add alike in any order.
  `limits` holds the range, if it comes from the data. Each step rounds as ATen's does.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/fault.glsl" as fault %}
{{ sl.header(dtype) }}
#include "lib/math/division.glsl"

layout(local_size_x = 128) in;
{{ sl.constant("has_limits", false) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint size;
    uint bins;
    float low;
    float high;
    int rule;  // Which one the error names.
};

{{ sl.input("x", dtype) }}
{{ sl.input("limits", dtype) }}
layout(std430, binding = {{ next_binding() }}) buffer Counts { int counts[]; };
{{ fault.declare() }}

void main() {
    uint i = SL_THREAD_INDEX;
    if (i >= size) return;
    vec2 range = has_limits ? vec2(limits_load(0), limits_load(1)) : vec2(low, high);
    if (!sl_isfinite(range.x) || !sl_isfinite(range.y)) {
        sl_report_parameter(0, rule);
        return;
    }
    if (range.x == range.y) range += vec2(-1.0, 1.0);
    float least = sl_round_logical(range.x), most = sl_round_logical(range.y), x = x_load(i);
    if (!sl_less_equal(least, x) || !sl_less_equal(x, most)) return;

    precise float offset = sl_round_logical(x - least);
    precise float scaled = sl_round_logical(offset * sl_round_logical(float(bins)));
    float bin = sl_round_logical(sl_divide(scaled, sl_round_logical(most - least)));
    atomicAdd(counts[sl_less(bin, float(bins)) ? uint(bin) : bins - 1], 1);
}
