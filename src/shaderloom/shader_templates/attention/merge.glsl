{#
  Combines the partial results of an attention whose keys were split over workgroups. A row of
  `partials` is `width` vec4s of sums, then one that holds its row max and row sum.
#}
{% import "lib/sl.glsl" as sl %}
{{ sl.header(dtype) }}
#include "lib/math/exponential.glsl"

layout(local_size_x = 64) in;
{{ sl.constant("zero_if_masked", true) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    uint width;
    uint splits;
};

{{ sl.input("partials", dtypes.float32) }}
{{ sl.output("out", dtype, storage) }}

vec4 partial(uint split, uint row, uint column4) {
    return partials_load4((split * rows + row) * (width + 1) + column4);
}

void main() {
    uint t = SL_THREAD_INDEX, row = t / width;
    if (row >= rows) return;
    float row_max = -SL_INF;
    for (uint split = 0; split < splits; split++) {
        row_max = sl_max(row_max, partial(split, row, width).x);
    }
    row_max = sl_select(floatBitsToUint(row_max) == 0xff800000u, 0.0, row_max);

    vec4 sums = vec4(0);
    float row_sum = 0.0;
    for (uint split = 0; split < splits; split++) {
        vec2 max_and_sum = partial(split, row, width).xy;
        float rescale = sl_exp(max_and_sum.x - row_max);
        sums += rescale * partial(split, row, t % width);
        row_sum += rescale * max_and_sum.y;
    }
    out_store4(t, sl_iszero(row_sum) ? (zero_if_masked ? sums : vec4(SL_NAN))
                                     : sums * (1.0 / row_sum));
}
