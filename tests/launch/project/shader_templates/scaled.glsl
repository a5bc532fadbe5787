{% import "lib/sl.glsl" as sl %}
{{ sl.header(dtype) }}

layout(local_size_x = 16) in;
layout(push_constant) uniform Arguments { uint n; };
{{ sl.input("x", dtype) }}
{{ sl.output("out", dtype) }}
{{ sl.output("wide", "float32") }}

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= n) return;
    out_store(i, 1025.0 * x_load(i));
    wide_store(i, 1025.0 * x_load(i));
}
