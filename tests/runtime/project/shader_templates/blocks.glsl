#version 450
layout(local_size_x = 1) in;

struct Box {
  int low;
  int high;
};

layout(set = 0, binding = 3) writeonly buffer Out { float out_[]; };
layout(set = 2, binding = 0) uniform Settings {
  float gain;
  float taps[2];
} settings;
layout(push_constant) uniform Push {
  ivec3 corner;
  mat2 columns;
  layout(row_major) mat2 rows;
  Box box;
};

void main() {
  out_[0] = settings.gain;
  out_[1] = settings.taps[1];
  out_[2] = float(corner.z);
  out_[3] = columns[0][1];
  out_[4] = rows[0][1];
  out_[5] = float(box.high - box.low);
}
