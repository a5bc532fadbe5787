#version 450
layout(local_size_x_id = 3) in;
layout(constant_id = 0) const int number = 1;
layout(constant_id = 1) const float real = 1.0;
layout(constant_id = 2) const bool flag = false;
layout(binding = 0) writeonly buffer Out { uint out_[]; };

void main() {
  out_[0] = uint(number);
  out_[1] = floatBitsToUint(real);
  out_[2] = uint(flag);
  out_[3] = gl_WorkGroupSize.x;
}
