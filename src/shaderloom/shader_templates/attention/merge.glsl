{# Joins the partial results of an attention whose keys were split. Rows are whole texels. #}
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

vec4 partial(uint split, uint row, uint texel) {
    return partials_load4((split * rows + row) * (width + 1) + texel);
}

void main() {
    uint t = SL_THREAD_INDEX, row = t / width;
    if (row >= rows) return;
    float peak = -SL_INF;
    for (uint split = 0; split < splits; split++) peak = sl_max(peak, partial(split, row, width).x);
    peak = sl_select(floatBitsToUint(peak) == 0xff800000u, 0.0, peak);

    vec4 sums = vec4(0);
    float total = 0.0;
    for (uint split = 0; split < splits; split++) {
        vec2 own = partial(split, row, width).xy;
        float fade = sl_exp(own.x - peak);
        sums += fade * partial(split, row, t % width);
        total += fade * own.y;
    }
    out_store4(t, sl_iszero(total) ? vec4(zero_if_masked ? 0.0 : SL_NAN) : sums * (1.0 / total));
}
