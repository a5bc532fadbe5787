#version 450
layout(local_size_x = 1) in;
layout(constant_id = 0) const int logical_dtype = 0;
layout(binding = 0) writeonly buffer Out { float out_[]; };

void main() {
  out_[0] = float(logical_dtype);
}
