// C's pow. GLSL's own is undefined for a negative base, and for zero with most exponents.

#extension GL_EXT_control_flow_attributes : require
#include "lib/math/exponential.glsl"

// log2(x) to about 32 bits, as a 12-bit head and a tail, for a positive normal x.
vec2 sl_log2_extended(float x) {
    int n = sl_nearest_exponent(x);
    float m = sl_without_exponent(x, n);
    // A centre near m, and the head and tail of its logarithm.
    vec3 centre = m < 0.885 ? vec3(0.78125, -0.35595703125, -0.00018677897)
                : m > 1.133 ? vec3(1.28125, 0.357421875, 0.00013012961)
                            : vec3(1.0, 0.0, 0.0);

    // log2(m / centre) = 2 / ln(2) * atanh(s), where s = (m - centre) / (m + centre).
    precise float above = m - centre.x, sum = m + centre.x;
    float inverse = 1.0 / sum, s = above * inverse;
    float s_head = sl_head(s), sum_head = sl_head(sum);
    precise float sum_tail = m - (sum_head - centre.x);
    precise float s_tail = fma(-s_head, sum_tail, fma(-s_head, sum_head, above)) * inverse;
    float z = s * s, series = s * z * fma(fma(0.4121986, z, 0.577078), z, 0.9617967);

    precise float whole = float(n) + centre.y, linear = 2.8857421875 * s_head;
    precise float rest = fma(-0.0003521057, s_head, fma(2.88539, s_tail, series)) + centre.z;
    float head = sl_head(whole + linear + rest);
    precise float tail = ((whole - head) + linear) + rest;
    return vec2(head, tail);
}

// x^y for a positive normal x and a finite y.
float sl_pow_of_positive(float x, float y) {
    if (SL_16_BIT) return exp2(clamp(y * sl_log_in_base(x, 1.0, 0.0, SL_LOG2_E), -160.0, 160.0));
    vec2 logarithm = sl_log2_extended(x);
    float y_head = sl_head(y);
    precise float head = y_head * logarithm.x;
    precise float tail = fma(y - y_head, logarithm.x, y * logarithm.y);
    // Adding 1.5 * 2^23 rounds to a whole number and leaves it in the bits. GPUs convert slowly.
    precise float shifted = head + tail + 12582912.0;
    precise float fraction = (head - (shifted - 12582912.0)) + tail;
    float power = sl_exp2_of_parts(floatBitsToInt(shifted) - 0x4b400000, fraction);
    return abs(head) > 160.0 ? (head > 0.0 ? SL_INF : 0.0) : power;
}

float sl_pow(float x, float y) {
    // Beyond 2^32 an exponent is as good as infinite, and as even.
    float bounded = clamp(y, -4294967296.0, 4294967296.0);
    float size = sl_pow_of_positive(sl_abs(x), bounded);
    bool positive_normal = floatBitsToUint(x) - 0x00800000u < 0x7f000000u;
    [[dont_flatten]] if (positive_normal && !sl_isnan(y)) return size;

    bool whole = floor(bounded) == bounded;
    bool odd = whole && floor(0.5 * bounded) != 0.5 * bounded;
    if (!sl_isnormal(x)) size = sl_iszero(x) == sl_signbit(y) ? SL_INF : 0.0;
    float power = odd ? sl_copysign(size, x) : size;
    if (!sl_ordered(x, y) || (!whole && sl_signbit(x) && sl_isnormal(x))) power = SL_NAN;
    return sl_iszero(y) || floatBitsToUint(x) == 0x3f800000u ? 1.0 : power;
}

// 1 / square, where square is x * x rounded to a dtype with so many fraction bits. From 2^-64 to
// 2^-63 that is subnormal, yet its inverse is finite, so there it is formed again with integers.
float sl_inverse_square(float x, float square, int fraction_bits) {
    if (sl_exponent(x) != -64) return sl_exponent(x) < -64 ? SL_INF : sl_divide(1.0, square);
    uint high, low;
    umulExtended(sl_significand(x), sl_significand(x), high, low);
    uint top = high << 9 | low >> 23 | uint(low << 9 != 0u);
    int dropped = 25 - fraction_bits;
    uint steps = (top + (1u << (dropped - 1)) - 1u + (top >> dropped & 1u)) >> dropped;
    return sl_scale(sl_divide_exactly(1.0, float(steps)), 126 + fraction_bits);
}
