#version 450
layout(local_size_x = 4) in;
layout(push_constant) uniform Arguments { uint n; };
layout(binding = 0) writeonly buffer Target { float target[]; };
layout(binding = 1) readonly buffer X { float x[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) target[i] = x[n - 1 - i];
}
