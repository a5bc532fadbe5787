// Sine, cosine, tangent and their inverse. The built-ins have only absolute accuracy, near zero.

#include "lib/math/division.glsl"

const float SL_HALF_PI = 1.5707964, SL_HALF_PI_TAIL = -4.371139e-8;

// The 32 bits of 2 / pi from bit `first` on, counted from 32 places before the binary point.
uint sl_two_over_pi(int first) {
    const uint WORDS[8] = uint[](
        0u, 0xa2f9836eu, 0x4e441529u, 0xfc2757d1u,
        0xf534ddc0u, 0xdb629599u, 0x3c439041u, 0xfe5163abu);
    int word = first >> 5, shift = first & 31;
    return WORDS[word] << shift | WORDS[word + 1] >> 1 >> (31 - shift);
}

// Payne and Hanek's reduction: only the bits of 2 / pi that matter modulo 4 are multiplied.
float sl_reduce_large_angle(float x, out uint quadrant) {
    uint significand = sl_significand(x), high, middle, carry, low, unused;
    int first = sl_exponent(x) + 7;
    umulExtended(significand, sl_two_over_pi(first + 64), low, unused);
    umulExtended(significand, sl_two_over_pi(first + 32), high, middle);
    low = uaddCarry(low, middle, carry);
    high += carry + significand * sl_two_over_pi(first);

    // high.low counts quadrants in units of 2^-62. Three exact pieces keep a small remainder whole.
    quadrant = (high + 0x20000000u) >> 30;
    int rest = int(high - (quadrant << 30));
    precise float coarse = float(rest >> 8) * 256.0;
    precise float medium = float(uint(rest & 0xff) << 16 | low >> 16) * (1.0 / 65536.0);
    precise float sum = coarse + medium;
    precise float lost = (medium - (sum - coarse)) + float(low & 0xffffu) * (1.0 / 4294967296.0);
    precise float angle = fma(sum, SL_HALF_PI, fma(lost, SL_HALF_PI, sum * SL_HALF_PI_TAIL));
    return angle * (1.0 / 1073741824.0);
}

// Returns r in [-pi/4, pi/4] such that |x| = r + quadrant * pi/2.
float sl_reduce_angle(float x, out uint quadrant) {
    float size = sl_abs(x);
    if (sl_size_bits(x) > 0x43400000u) return sl_reduce_large_angle(size, quadrant);
    // Up to 192, n has seven bits, and its products with the first two pieces of pi/2 are exact.
    float n = roundEven(size * 0.63661975);
    quadrant = uint(n);
    precise float r =
        fma(n, -2.563344e-12, fma(n, 4.45445766672492e-6, fma(n, -1.57080078125, size)));
    return r;
}

// sin(|x| + quadrants * pi/2).
float sl_shifted_sine(float x, uint quadrants) {
    uint quadrant;
    float r = sl_reduce_angle(x, quadrant), z = r * r;
    quadrant += quadrants;
    float sine = fma(r * z, fma(fma(-0.00019517995, z, 0.008332188), z, -0.16666655), r);
    float cosine = fma(fma(fma(fma(
        2.4432093e-5, z, -0.0013887308), z, 0.041666646), z, -0.5), z, 1.0);
    float size = (quadrant & 1) == 0 ? sine : cosine;
    return sl_isfinite(x) ? sl_flipsign(size, uintBitsToFloat(quadrant << 30)) : SL_NAN;
}

float sl_sin(float x) { return sl_flipsign(sl_shifted_sine(x, 0), x); }
float sl_cos(float x) { return sl_shifted_sine(x, 1); }

float sl_tan(float x) {
    uint quadrant;
    float r = sl_reduce_angle(x, quadrant), z = r * r;
    float p = fma(fma(fma(fma(fma(
        0.009439631, z, 0.003029142), z, 0.024486259), z, 0.05339566), z, 0.13338988), z,
        0.3333315);
    float tangent = fma(r * z, p, r);
    return sl_isfinite(x) ? sl_flipsign((quadrant & 1) == 0 ? tangent : -1.0 / tangent, x) : SL_NAN;
}

// asin(|x|) up to 1/2. Beyond, it is acos(|x|) / 2, which is asin(sqrt((1 - |x|) / 2)).
float sl_reduced_asin(float x, out bool steep) {
    steep = sl_size_bits(x) > 0x3f000000u;
    precise float z = steep ? 0.5 * (1.0 - sl_abs(x)) : x * x;
    float r = steep ? sl_sqrt(z) : sl_abs(x);
    float p = fma(fma(fma(fma(
        0.04216636, z, 0.024179487), z, 0.045470383), z, 0.074952975), z, 0.16666752);
    return fma(r * z, p, r);
}

float sl_asin(float x) {
    bool steep;
    float angle = sl_reduced_asin(x, steep);
    precise float rest = SL_HALF_PI - (2.0 * angle - SL_HALF_PI_TAIL);
    return sl_size_bits(x) > 0x3f800000u ? SL_NAN : sl_copysign(steep ? rest : angle, x);
}

float sl_acos(float x) {
    bool steep;
    float angle = sl_reduced_asin(x, steep);
    precise float middle = SL_HALF_PI - (sl_copysign(angle, x) - SL_HALF_PI_TAIL);
    precise float opposite = 2.0 * (SL_HALF_PI - (angle - SL_HALF_PI_TAIL));
    float result = !steep ? middle : sl_signbit(x) ? opposite : 2.0 * angle;
    return sl_size_bits(x) > 0x3f800000u ? SL_NAN : result;
}

// atan(r) on [0, 1], or its complement to pi/2.
float sl_atan_of_ratio(float r, bool complement) {
    float z = r * r;
    float p = fma(fma(fma(0.0029203598, z, -0.01636652), z, 0.043209426), z, -0.075519934);
    p = fma(fma(fma(fma(p, z, 0.10665893), z, -0.14211024), z, 0.19993769), z, -0.33333153);
    float angle = fma(r * z, p, r);
    precise float rest = SL_HALF_PI - (angle - SL_HALF_PI_TAIL);
    return complement ? rest : angle;
}

float sl_atan(float x) {
    bool steep = sl_size_bits(x) > 0x3f800000u;
    float angle = sl_atan_of_ratio(steep ? 1.0 / sl_abs(x) : sl_abs(x), steep);
    return sl_isnan(x) ? SL_NAN : sl_copysign(angle, x);
}

float sl_atan2(float y, float x) {
    uint rise = sl_size_bits(y), run = sl_size_bits(x);
    float ratio = sl_divide(uintBitsToFloat(min(rise, run)), uintBitsToFloat(max(rise, run)));
    if (sl_iszero(x) && sl_iszero(y)) ratio = 0.0;
    if (sl_isinf(x) && sl_isinf(y)) ratio = 1.0;
    float angle = sl_atan_of_ratio(ratio, rise > run && !sl_iszero(y));
    precise float opposite = 2.0 * SL_HALF_PI - (angle - 2.0 * SL_HALF_PI_TAIL);
    return sl_ordered(x, y) ? sl_copysign(sl_signbit(x) ? opposite : angle, y) : SL_NAN;
}
