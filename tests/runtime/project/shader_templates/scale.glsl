#version 450
layout(local_size_x = 4) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Out { float out_[]; };
layout(push_constant) uniform Push {
  uint count;
{% if splits %}
  uint first_group;
{% endif %}
  float alpha;
};

void main() {
  uint i = gl_GlobalInvocationID.x;
{% if splits %}
  i += first_group * gl_WorkGroupSize.x;
{% endif %}
  if (i < count) out_[i] = alpha * x[i];
}
