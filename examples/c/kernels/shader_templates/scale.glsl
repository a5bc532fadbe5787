{% import "lib/sl.glsl" as sl %}
#version 450

layout(local_size_x_id = 0) in;

layout(push_constant) uniform Arguments {
    {{ sl.scalar(dtype) }} factor;
    uint count;
};

layout(std430, binding = 0) buffer Values { {{ sl.scalar(dtype) }} values[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < count) values[i] *= factor;
}
