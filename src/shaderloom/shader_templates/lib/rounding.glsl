// Rounding to narrow dtypes, on the bits: drivers optimise a conversion there and back away.

// Whether results end up with 16 bits, so that cheaper approximations are as good.
#define SL_16_BIT (SL_LOGICAL_DTYPE == SL_FLOAT16 || SL_LOGICAL_DTYPE == SL_BFLOAT16)

vec4 sl_round_float16(vec4 x) {
    uvec4 bits = floatBitsToUint(x);
    uvec4 size = bits & 0x7fffffffu;
    uvec4 normal = (size + 0xfffu + (size >> 13 & 1u)) & ~0x1fffu;
    // Below 2^-14, float16 holds the multiples of 2^-24.
    vec4 subnormal = roundEven(uintBitsToFloat(size) * 16777216.0) * (1.0 / 16777216.0);
    uvec4 rounded = mix(normal, floatBitsToUint(subnormal), lessThan(size, uvec4(0x38800000u)));
    rounded = mix(rounded, uvec4(0x7f800000u), greaterThanEqual(size, uvec4(0x477ff000u)));
    rounded = mix(rounded, uvec4(0x7fc00000u), greaterThan(size, uvec4(0x7f800000u)));
    return uintBitsToFloat(rounded | (bits & 0x80000000u));
}

uvec4 sl_bfloat16_bits(vec4 x) {
    uvec4 bits = floatBitsToUint(x);
    uvec4 rounded = (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16;
    return mix(rounded, uvec4(0x7fc0u), greaterThan(bits & 0x7fffffffu, uvec4(0x7f800000u)));
}

vec4 sl_round_bfloat16(vec4 x) { return uintBitsToFloat(sl_bfloat16_bits(x) << 16); }

// What a tensor of the logical dtype would hold for x.
vec4 sl_round_logical(vec4 x) {
    if (SL_LOGICAL_DTYPE == SL_FLOAT16) return sl_round_float16(x);
    if (SL_LOGICAL_DTYPE == SL_BFLOAT16) return sl_round_bfloat16(x);
    return x;
}
ivec4 sl_round_logical(ivec4 x) {
    return SL_LOGICAL_DTYPE == SL_INT16 ? bitfieldExtract(x, 0, 16) : x;
}
float sl_round_logical(float x) { return sl_round_logical(vec4(x)).x; }
int sl_round_logical(int x) { return sl_round_logical(ivec4(x)).x; }
#define SL_STORED(v) sl_round_logical(v)
float sl_round_if(bool condition, float x) { return condition ? sl_round_logical(x) : x; }

uvec2 sl_pack_bfloat16(vec4 x) {
    uvec4 bits = sl_bfloat16_bits(x);
    return bits.xz | bits.yw << 16;
}
vec4 sl_unpack_bfloat16(uvec2 words) {
    return uintBitsToFloat(uvec4(words << 16, words & 0xffff0000u).xzyw);
}

uint sl_pack_bytes(ivec4 x) {
    uvec4 bytes = (uvec4(x) & 0xffu) << uvec4(0, 8, 16, 24);
    return bytes.x | bytes.y | bytes.z | bytes.w;
}
ivec4 sl_unpack_bytes(int word) { return ivec4(word) << ivec4(24, 16, 8, 0) >> 24; }
ivec4 sl_unpack_bytes(uint word) { return sl_unpack_bytes(int(word)) & 0xff; }
