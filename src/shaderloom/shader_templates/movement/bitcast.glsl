{#
  Copies bits between dtypes, a word of `out` to each invocation. Only integers are used, since a
  float's load or store may change a NaN.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/buffer.glsl" as buffer %}
{{ sl.header() }}

layout(local_size_x = 128) in;
// The dtype that each 32-bit element stands for, or uint32 where memory has the bits as they are.
{{ sl.constant("x_holds", dtypes.uint32) }}
{{ sl.constant("out_holds", dtypes.uint32) }}
{{ sl.constant("makes_booleans", false) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint x_size;
    uint words;
};

const uint WORDS = {{ dtypes.uint32.code }}, INT64 = {{ dtypes.int64.code }};
{{ buffer.declare("x", dtypes.uint8, "readonly") }}
{{ buffer.declare("out", dtypes.uint8, "writeonly") }}

uint narrowed(uint held) {
    if (x_holds == SL_BFLOAT16) return held >> 16;
    if (x_holds != SL_FLOAT16) return held & 0xffffu;
    uint size = held & 0x7fffffffu;
    uint bits = size >= 0x7f800000u ? size >> 13 & 0x7fffu
              : size >= 0x38800000u ? (size - 0x38000000u) >> 13
                                    : uint(uintBitsToFloat(size) * 16777216.0);
    return bits | (held >> 16 & 0x8000u);
}

uint widened(uint bits) {
    if (out_holds == SL_BFLOAT16) return bits << 16;
    if (out_holds == SL_INT16) return uint(bitfieldExtract(int(bits), 0, 16));
    if (out_holds != SL_FLOAT16) return bits;
    uint size = bits & 0x7fffu;
    uint held = size >= 0x7c00u ? size << 13 | 0x7f800000u
              : size >= 0x0400u ? (size << 13) + 0x38000000u
                                : floatBitsToUint(float(size) * (1.0 / 16777216.0));
    return held | (bits & 0x8000u) << 16;
}

// Word i of x, as a device that has its dtype would hold it.
uint word(uint i) {
    if (x_holds == WORDS) return x_[i];
    if (x_holds == INT64) return i % 2 == 0 ? x_[i / 2] : uint(int(x_[i / 2]) >> 31);
    return narrowed(x_[2 * i]) | narrowed(x_[min(2 * i + 1, x_size - 1)]) << 16;
}

void main() {
    uint i = SL_THREAD_INDEX;
    if (i >= words) return;
    uint bits = out_holds == WORDS ? word(i) : widened(word(i / 2) >> i % 2 * 16 & 0xffffu);
    out_[i] = makes_booleans ? sl_pack_bytes(min(sl_unpack_bytes(bits), 1)) : bits;
}
