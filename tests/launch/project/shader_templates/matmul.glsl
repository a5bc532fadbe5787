#version 450
layout(local_size_x = 8, local_size_y = 4) in;
layout(push_constant) uniform Arguments { uint m; uint k; uint n; };
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) readonly buffer B { float b[]; };
layout(binding = 2) writeonly buffer Out { float out_[]; };

void main() {
    uint column = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
    if (row >= m || column >= n) return;
    float sum = 0.0;
    for (uint i = 0; i < k; i++) sum += a[row * k + i] * b[i * n + column];
    out_[row * n + column] = sum;
}
