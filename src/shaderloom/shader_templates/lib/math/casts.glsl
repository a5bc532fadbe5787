// Floats to integers. C++ leaves NaN and overflow undefined; these give what ATen does on x86.

#include "lib/math/bits.glsl"

int sl_to_int32(float x) { return sl_size_bits(x) < 0x4f000000u ? int(x) : -0x7fffffff - 1; }
#define sl_to_int64(x) (sl_size_bits(x) < 0x5f000000u ? int64_t(x) : int64_t(1) << 63)
