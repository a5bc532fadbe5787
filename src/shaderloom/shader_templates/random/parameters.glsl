{# Copies a distribution's parameters. One outside its range is reported, and becomes 1. #}
{% import "lib/sl.glsl" as sl %}
{% import "lib/fault.glsl" as fault %}
{{ sl.header() }}
#include "lib/math/bits.glsl"

layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments {
    uint first_group;
    uint x_size;
    float least;
    float greatest;
    int rule;  // Which one the error names.
};

{{ sl.input("x", dtypes.float32) }}
{{ sl.output("out", dtypes.float32) }}
{{ fault.declare() }}

void main() {
    uint i = SL_THREAD_INDEX;
    if (i >= x_size) return;
    float x = x_load(i);
    bool is_valid = sl_less_equal(least, x) && sl_less_equal(x, greatest);
    if (!is_valid) sl_report_parameter(int(i), rule);
    out_store(i, sl_select(is_valid, x, 1.0));
}
