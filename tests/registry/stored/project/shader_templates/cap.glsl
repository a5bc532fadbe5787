#version 450
{% set T = "float" if dtype.is_floating_point else "int" %}
layout(local_size_x = 4) in;
layout(constant_id = 7) const float ceiling = 0;
layout(push_constant) uniform Arguments { float shift; };
layout(binding = 0) readonly buffer X { {{ T }} x[]; };
layout(binding = 1) writeonly buffer Out { {{ T }} out_[]; };

void main() {
    uint i = gl_GlobalInvocationID.x;
    out_[i] = {{ T }}(min(x[i] + shift, ceiling));
}
