#version 450
layout(local_size_x = 16) in;
layout(push_constant) uniform Arguments { uint out_size; uint out_shape[2]; };
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Out { float out_[]; };

void main() {
    uint i = gl_GlobalInvocationID.x, width = out_shape[1];
    if (i >= out_size) return;
    uint first = i / width * 2 * width + i % width;
    out_[i] = x[first] * x[first + width];
}
