#version 450
layout(local_size_x = 1) in;
layout(binding = 0) readonly buffer X { int x[]; };
layout(binding = 0) readonly buffer X4 { ivec4 x4[]; };
layout(binding = 1) buffer Fault {
  uint code;
  int value;
  int bound;
} sl_fault;
layout(binding = 2) writeonly buffer Out { int out_[]; };
layout(push_constant) uniform Push {
  int index;
  int count;
  int divisor;
};

void main() {
  if (index >= count || divisor == 0) {
    sl_fault.code = divisor == 0 ? 2u : 1u;
    sl_fault.value = index;
    sl_fault.bound = count;
    return;
  }
  out_[0] = x[index] / divisor;
  out_[1] = x4[index / 4][index % 4];
}
