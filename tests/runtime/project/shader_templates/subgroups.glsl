#version 450
#extension GL_KHR_shader_subgroup_basic : require
layout(local_size_x = 16) in;
layout(binding = 0) writeonly buffer Out { uint out_[]; };

void main() {
  out_[gl_LocalInvocationIndex] = gl_SubgroupSize;
}
