// Quotients, remainders and roots. A GPU's own may be 2.5 ULP off, so that 6 / 3 is not 2.

#include "lib/math/bits.glsl"

uint sl_significand(float x) { return (floatBitsToUint(x) & 0x007fffffu) | 0x00800000u; }
int sl_exponent(float x) { return int(sl_size_bits(x) >> 23) - 127; }
float sl_two_to(int exponent) { return intBitsToFloat((exponent + 127) << 23); }

// x * 2^exponent, for |exponent| up to 252, overflowing and underflowing as it should.
float sl_scale(float x, int exponent) {
    // Not by sl_two_to(), to keep calls shallow: see apply_parts in lib/terms.glsl.
    vec2 powers = intBitsToFloat((ivec2(exponent >> 1, exponent - (exponent >> 1)) + 127) << 23);
    precise float scaled = x * powers.x * powers.y;
    return scaled;
}

// The driver's own quotient, kept from giving 0 for divisors beyond 2^126.
float sl_divide_roughly(float a, float b) {
    float scale = sl_size_bits(b) > 0x7e000000u ? 0.125 : 1.0;
    precise float quotient = a / (b * scale) * scale;
    return quotient;
}

// Correctly rounded: the driver's quotient is corrected by its exact integer remainder.
float sl_divide_exactly(float a, float b) {
    uint numerator = sl_significand(a), denominator = sl_significand(b);
    int shift = numerator < denominator ? 24 : 23;
    float inverse = 1.0 / float(denominator);
    uint quotient = uint(float(numerator) * sl_two_to(shift) * inverse);
    int remainder = int((numerator << shift) - quotient * denominator);
    int steps = int(floor(float(remainder) * inverse));
    remainder -= steps * int(denominator);
    quotient += uint(steps) + uint(2 * remainder > int(denominator));

    int exponent = clamp(sl_exponent(a) - sl_exponent(b) - shift, -252, 252);
    float size = sl_scale(float(quotient), exponent);
    if (!sl_isnormal(a) || !sl_isnormal(b)) {
        bool undefined =
            !sl_ordered(a, b) || (sl_isinf(a) && sl_isinf(b)) || (sl_iszero(a) && sl_iszero(b));
        size = undefined ? SL_NAN : sl_isinf(a) || sl_iszero(b) ? SL_INF : 0.0;
    }
    return sl_flipsign(sl_flipsign(size, a), b);
}

float sl_divide(float a, float b) {
    return SL_16_BIT ? sl_divide_roughly(a, b) : sl_divide_exactly(a, b);
}

// Exact, by long division of the significands, eight bits a step.
float sl_fmod(float a, float b) {
    if (!sl_isfinite(a) || sl_isnan(b) || sl_iszero(b)) return SL_NAN;
    if (sl_size_bits(a) < sl_size_bits(b)) return a;
    uint remainder = sl_significand(a), divisor = sl_significand(b);
    int gap = sl_exponent(a) - sl_exponent(b);
    do {
        remainder = (remainder << min(gap, 8)) % divisor;
        gap -= 8;
    } while (gap > 0);
    // A subnormal remainder is kept, since whether it is zero decides a quotient.
    float size = sl_scale(float(remainder), sl_exponent(b) - 23);
    uint subnormal = remainder << min(sl_exponent(b) + 126, 31);
    return sl_copysign(sl_select(sl_iszero(size), uintBitsToFloat(subnormal), size), a);
}

// x * 2^64, subnormal or not.
float sl_magnify(float x) {
    float subnormal = sl_copysign(float(sl_size_bits(x)) * sl_two_to(-85), x);
    return sl_select(sl_iszero(x), subnormal, x * sl_two_to(64));
}

bool sl_overshoots(float remainder, float divisor) {
    return sl_size_bits(remainder) != 0 && sl_signbit(remainder) != sl_signbit(divisor);
}

float sl_remainder(float a, float b) {
    float remainder = sl_fmod(a, b);
    precise float small_sum = (sl_magnify(remainder) + sl_magnify(b)) * sl_two_to(-64);
    float sum = sl_exponent(b) < -64 ? sl_copysign(small_sum, b) : remainder + b;
    return sl_select(sl_overshoots(remainder, b), sum, remainder);
}

// Python's, which goes through the exact remainder: floor(a / b) may be one too many.
// With `rounds`, each step is rounded to the logical dtype.
float sl_floor_divide(float a, float b, bool rounds) {
    if (sl_exponent(b) < -64 && sl_exponent(a) < 0 && !sl_iszero(b)) {
        a = sl_magnify(a);
        b = sl_magnify(b);
    }
    float remainder = sl_fmod(a, b);
    precise float multiple = a - remainder;
    float quotient = sl_divide_exactly(sl_iszero(b) ? a : SL_ROUND_IF(rounds, multiple), b);
    quotient = SL_ROUND_IF(rounds, quotient);
    if (!sl_isfinite(quotient)) return quotient;
    if (sl_overshoots(remainder, b)) quotient = SL_ROUND_IF(rounds, quotient - 1.0);
    if (sl_iszero(quotient)) return sl_flipsign(sl_copysign(0.0, a), b);
    float whole = sl_floor(quotient);
    return quotient - whole > 0.5 ? whole + 1.0 : whole;
}
float sl_floor_divide(float a, float b) { return sl_floor_divide(a, b, false); }

// Correctly rounded: the driver's root is corrected by its exact integer remainder.
float sl_sqrt(float x) {
    float root = sqrt(x);
    if (!SL_16_BIT) {
        int shift = 23 + (sl_exponent(x) & 1);
        float estimate = sqrt(float(sl_significand(x)) * sl_two_to(shift));
        uint whole = uint(estimate), square = sl_significand(x) << shift;
        whole += uint(int(floor(float(int(square - whole * whole)) * (0.5 / estimate))));
        whole += uint(int(square - whole * whole) > int(whole));
        root = float(whole) * sl_two_to((sl_exponent(x) >> 1) - 23);
    }
    root = sl_select(sl_isfinite(x), root, x);
    return sl_select(sl_iszero(x), sl_copysign(0.0, x), sl_signbit(x) ? SL_NAN : root);
}

float sl_rsqrt(float x) {
    float root = sl_isinf(x) ? 0.0 : inversesqrt(x);
    root = sl_signbit(x) || sl_isnan(x) ? SL_NAN : root;
    return sl_select(sl_iszero(x), sl_copysign(SL_INF, x), root);
}

// Both are scaled first, so that neither square overflows or vanishes. An infinity beats NaN.
float sl_hypot(float a, float b) {
    int exponent = max(sl_exponent(a), sl_exponent(b));
    vec2 sides = vec2(sl_scale(a, -exponent), sl_scale(b, -exponent));
    float root = sl_scale(sl_sqrt(sides.x * sides.x + sides.y * sides.y), exponent);
    return sl_isinf(a) || sl_isinf(b) ? SL_INF : sl_ordered(a, b) ? root : SL_NAN;
}
