#version 450
layout(local_size_x = 1) in;
layout(binding = 0) readonly buffer X { vec4 x[]; };
layout(binding = 1) readonly buffer Y {
  float head;
  float pairs[][2];
} y;
layout(binding = 2) writeonly buffer Out { float out_[]; };

void main() {
  out_[0] = float(x.length());
  out_[1] = x[x.length() - 1].x;
  out_[2] = float(y.pairs.length());
  out_[3] = y.pairs[y.pairs.length() - 1][0];
}
