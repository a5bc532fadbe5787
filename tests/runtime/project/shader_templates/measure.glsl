#version 450
layout(local_size_x = 1) in;
layout(binding = 0) readonly buffer X { float x[]; };
layout(binding = 1) writeonly buffer Out {
  int length_;
  int unused;
} out_;

void main() {
  out_.length_ = x.length();
}
