#version 450
layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments { uint x_size; };
layout(binding = 0) buffer Total { float total[]; };
layout(binding = 1) readonly buffer X { float x[]; };
layout(binding = 2) uniform Scaling { float alpha; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < x_size) total[i] += alpha * x[i];
}
