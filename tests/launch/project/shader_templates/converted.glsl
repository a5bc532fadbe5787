{% import "lib/sl.glsl" as sl %}
{{ sl.header() }}

layout(local_size_x = 16) in;
layout(push_constant) uniform Arguments { uint n; };
{{ sl.input("x", dtype) }}
{{ sl.output("out", out_dtype) }}

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i >= n) return;
    out_store(i, {{ sl.scalar(out_dtype) }}(x_load(i)));
}
