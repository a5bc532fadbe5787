{# total = x + residual, and out = RMSNorm(total) * weight. A workgroup takes one row. #}
{% import "lib/sl.glsl" as sl %}
{{ sl.header(dtype) }}
#include "lib/math.glsl"

{{ sl.workgroup("group_size", 128) }}
layout(push_constant) uniform Arguments {
    uint first_group;  // Lets the runtime split a grid that is too large for the device.
    uint columns;
    float eps;
};

{{ sl.input("x", dtype) }}
{{ sl.input("residual", dtype) }}
{{ sl.input("weight", dtype) }}
{{ sl.output("out", dtype) }}
{{ sl.output("total", dtype) }}
{{ sl.reduction("group_sum", "float", "a + b") }}

// Rounded as it is stored, so that fusing the addition changes no value.
float added(uint i) {
    return sl_round_logical(x_load(i) + residual_load(i));
}

void main() {
    uint start = SL_GROUP_INDEX * columns;

    float squares = 0.0;
    for (uint column = gl_LocalInvocationID.x; column < columns; column += group_size) {
        float value = added(start + column);
        total_store(start + column, value);
        squares += value * value;
    }
    float scale = sl_rsqrt(group_sum(squares) / float(columns) + eps);

    for (uint column = gl_LocalInvocationID.x; column < columns; column += group_size) {
        out_store(start + column, added(start + column) * scale * weight_load(column));
    }
}
