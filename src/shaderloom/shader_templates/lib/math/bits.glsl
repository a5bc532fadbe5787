// Classes, signs and order of floats. Drivers fold away isnan() and disagree on min() and max().

#ifndef SL_16_BIT
#define SL_16_BIT false
#define SL_ROUND_IF(condition, x) (x)
#else
#define SL_ROUND_IF sl_round_if
#endif

#define SL_NAN uintBitsToFloat(0x7fc00000u)
#define SL_INF uintBitsToFloat(0x7f800000u)

uint sl_size_bits(float x) { return floatBitsToUint(x) & 0x7fffffffu; }
bool sl_isnan(float x) { return sl_size_bits(x) > 0x7f800000u; }
bool sl_isinf(float x) { return sl_size_bits(x) == 0x7f800000u; }
bool sl_isfinite(float x) { return sl_size_bits(x) < 0x7f800000u; }
bool sl_isnormal(float x) { return sl_size_bits(x) - 0x00800000u < 0x7f000000u; }
// Subnormals count as zero, as they do in most drivers' arithmetic.
bool sl_iszero(float x) { return sl_size_bits(x) < 0x00800000u; }
bool sl_signbit(float x) { return floatBitsToInt(x) < 0; }

float sl_abs(float x) { return uintBitsToFloat(sl_size_bits(x)); }
float sl_neg(float x) { return uintBitsToFloat(floatBitsToUint(x) ^ 0x80000000u); }
float sl_copysign(float size, float sign) {
    return uintBitsToFloat(sl_size_bits(size) | (floatBitsToUint(sign) & 0x80000000u));
}
// x, negated if `sign` is negative.
float sl_flipsign(float x, float sign) {
    return uintBitsToFloat(floatBitsToUint(x) ^ (floatBitsToUint(sign) & 0x80000000u));
}

// On the bits, or a driver turns `a < b ? a : b` into its own min().
float sl_select(bool condition, float yes, float no) {
    return uintBitsToFloat(condition ? floatBitsToUint(yes) : floatBitsToUint(no));
}

// An integer that orders as x does, unless x is NaN. Both zeros give 0.
int sl_rank(float x) { return sl_signbit(x) ? -int(sl_size_bits(x)) : int(sl_size_bits(x)); }
bool sl_ordered(float a, float b) { return max(sl_size_bits(a), sl_size_bits(b)) <= 0x7f800000u; }
bool sl_equal(float a, float b) { return sl_rank(a) == sl_rank(b) && sl_ordered(a, b); }
bool sl_less(float a, float b) { return sl_rank(a) < sl_rank(b) && sl_ordered(a, b); }
bool sl_less_equal(float a, float b) { return sl_rank(a) <= sl_rank(b) && sl_ordered(a, b); }

// NaN wins, and of two zeros the first.
float sl_max(float a, float b) { return sl_select(sl_less(a, b) || sl_isnan(b), b, a); }
float sl_min(float a, float b) { return sl_select(sl_less(b, a) || sl_isnan(b), b, a); }
float sl_clamp(float x, float low, float high) { return sl_min(sl_max(x, low), high); }
float sl_sign(float x) { return sl_isnan(x) ? 0.0 : float(sign(sl_rank(x))); }

// From 2^23 on every float is whole. A zero result keeps the sign of x.
float sl_whole(float x, float rounded) {
    return sl_select(sl_size_bits(x) < 0x4b000000u, sl_copysign(rounded, x), x);
}
float sl_floor(float x) { return sl_whole(x, floor(x)); }
float sl_ceil(float x) { return sl_whole(x, ceil(x)); }
float sl_trunc(float x) { return sl_whole(x, trunc(x)); }
float sl_round(float x) { return sl_whole(x, roundEven(x)); }

// The leading 12 bits of x. The product of two such numbers is exact.
float sl_head(float x) { return uintBitsToFloat(floatBitsToUint(x) & 0xfffff000u); }

// a * b + c, keeping the product's low bits where the sum cancels.
float sl_fma(float a, float b, float c) {
    float a_head = sl_head(a), b_head = sl_head(b);
    precise float a_tail = a - a_head, b_tail = b - b_head, product = a * b;
    precise float lost =
        ((a_head * b_head - product) + a_head * b_tail + a_tail * b_head) + a_tail * b_tail;
    precise float sum = product + c, corrected = sum + lost;
    if (sl_isinf(product) && sl_isfinite(a) && sl_isfinite(b)) {
        precise float eighth = 0.125 * a * b + 0.125 * c;
        return sl_isinf(c) ? c : 8.0 * eighth;
    }
    return sl_isnormal(lost) ? corrected : sum;
}
