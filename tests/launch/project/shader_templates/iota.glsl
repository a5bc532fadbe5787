#version 450
layout(local_size_x = 16) in;
layout(push_constant) uniform Arguments { uint n; };
layout(binding = 0) writeonly buffer Out { int out_[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) out_[i] = int(i);
}
