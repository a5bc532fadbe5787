{% import "lib/sl.glsl" as sl %}
{{ sl.header(dtype) }}
#include "lib/math.glsl"

layout(local_size_x = 32) in;
{{ sl.constant("has_bias", true) }}
layout(push_constant) uniform Arguments { uint n; uint columns; float alpha; };
{{ sl.input("x", dtype, storage) }}
{{ sl.input("bias", dtype, storage) }}
{{ sl.output("out", dtype, storage) }}

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (4 * i >= n) return;
    vec4 v = x_load4(i);
    for (uint lane = 0; has_bias && lane < 4; lane++) {
        v[lane] += bias_load((4 * i + lane) % columns);
    }
    out_store4(i, alpha * sl_relu(v));
}
