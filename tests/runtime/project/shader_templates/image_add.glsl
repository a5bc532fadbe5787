#version 450
layout(local_size_x = 1) in;
layout(binding = 0, rgba32f) uniform readonly image{{ dimensions }}D a;
layout(binding = 1) uniform sampler{{ dimensions }}D b;
layout(binding = 2, rgba32f) uniform writeonly image{{ dimensions }}D out_;

void main() {
  ivec{{ dimensions }} at = ivec{{ dimensions }}(gl_GlobalInvocationID);
  imageStore(out_, at, imageLoad(a, at) + texelFetch(b, at, 0));
}
