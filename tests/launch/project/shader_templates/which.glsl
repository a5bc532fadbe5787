#version 450
layout(local_size_x = 4) in;
layout(push_constant) uniform Arguments { uint n; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Out { float out_[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) out_[i] = x[i] + {{ number }}.0;
}
