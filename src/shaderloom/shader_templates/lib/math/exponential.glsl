// Exponentials and logarithms. The built-in exp2 loses 2|x| ULP, which only 16-bit results
// tolerate, and the built-in log2 has no relative accuracy near 1.

#include "lib/math/division.glsl"

const float SL_LN2 = 0.6931472, SL_LOG2_E = 1.442695;
// The head has 15 bits, so its product with any exponent is exact.
const float SL_LN2_HEAD = 0.693145751953125, SL_LN2_TAIL = 1.4286068e-6;

// exp(r) - 1 on [-0.35, 0.35].
float sl_expm1_near_zero(float r) {
    float p = fma(fma(fma(fma(
        0.0013872194, r, 0.0083668735), r, 0.041667428), r, 0.16666542), r, 0.49999997);
    return fma(r * r, p, r);
}

// Returns r such that x = r + n * ln(2).
float sl_reduce_by_ln2(float x, out int n) {
    float whole = roundEven(x * SL_LOG2_E);
    n = int(whole);
    precise float r = fma(whole, -SL_LN2_TAIL, fma(whole, -SL_LN2_HEAD, x));
    return r;
}

// 2^(n + fraction), for a fraction in about [-0.5, 0.5].
float sl_exp2_of_parts(int n, float fraction) {
    return sl_scale(1.0 + sl_expm1_near_zero(fraction * SL_LN2), n);
}

float sl_exp2(float x) {
    float bounded = clamp(x, -160.0, 160.0);
    float n = roundEven(bounded);
    float power = SL_16_BIT ? exp2(bounded) : sl_exp2_of_parts(int(n), bounded - n);
    return sl_isnan(x) ? SL_NAN : power;
}

float sl_exp(float x) {
    if (SL_16_BIT) return sl_exp2(x * SL_LOG2_E);
    int n;
    float r = sl_reduce_by_ln2(clamp(x, -110.0, 110.0), n);
    return sl_isnan(x) ? SL_NAN : sl_scale(1.0 + sl_expm1_near_zero(r), n);
}

float sl_expm1(float x) {
    int n;
    float near = sl_expm1_near_zero(sl_reduce_by_ln2(clamp(x, -20.0, 89.0), n));
    // Halved, since 2^n itself may overflow where the result does not.
    float half_power = sl_two_to(n - 1);
    precise float result = 2.0 * fma(half_power, near, half_power - 0.5);
    return sl_select(sl_size_bits(x) < 0x33000000u || sl_isnan(x), x, result);
}

// log(1 + f) on [-0.293, 0.415].
float sl_log1p_near_zero(float f) {
    float p = fma(fma(fma(fma(
        -0.07624563, f, 0.12910962), f, -0.13245289), f, 0.14180936), f, -0.16608667);
    p = fma(fma(fma(fma(p, f, 0.20002007), f, -0.25001603), f, 0.33333325), f, -0.49999988);
    return fma(f * f, p, f);
}

// The n for which x / 2^n lies in [sqrt(1/2), sqrt(2)), and that quotient.
int sl_nearest_exponent(float x) { return (floatBitsToInt(x) - 0x3f3504f3) >> 23; }
float sl_without_exponent(float x, int n) { return intBitsToFloat(floatBitsToInt(x) - (n << 23)); }

float sl_log_special(float x, float otherwise) {
    float result = sl_select(sl_isfinite(x), otherwise, x);
    return sl_iszero(x) ? -SL_INF : sl_signbit(x) ? SL_NAN : result;
}

// The logarithm in the base where that of 2 is head + tail and that of e is `per_nat`.
float sl_log_in_base(float x, float head, float tail, float per_nat) {
    int n = sl_nearest_exponent(x);
    float near = sl_log1p_near_zero(sl_without_exponent(x, n) - 1.0);
    precise float result = fma(float(n), head, fma(near, per_nat, float(n) * tail));
    return result;
}

float sl_log(float x) {
    // The built-in is good to 2^-21, which 16 bits notice only near 1.
    float f = x - 1.0, near = fma(f * f, fma(f, 0.33333334, -0.5), f);
    if (SL_16_BIT) return sl_log_special(x, abs(f) < 0.03125 ? near : SL_LN2 * log2(x));
    return sl_log_special(x, sl_log_in_base(x, SL_LN2_HEAD, SL_LN2_TAIL, 1.0));
}
float sl_log2(float x) { return sl_log_special(x, sl_log_in_base(x, 1.0, 0.0, SL_LOG2_E)); }
float sl_log10(float x) {
    return sl_log_special(x, sl_log_in_base(x, 0.301025390625, 4.605039e-6, 0.4342945));
}

float sl_log1p(float x) {
    float sum = 1.0 + x;
    int n = sl_nearest_exponent(sum);
    // (1 + x) / 2^n - 1, without the bits of x that the sum has lost.
    precise float f = sl_without_exponent(x, n) + (sl_two_to(-min(n, 100)) - 1.0);
    precise float result =
        fma(float(n), SL_LN2_HEAD, fma(float(n), SL_LN2_TAIL, sl_log1p_near_zero(f)));
    return sl_select(sl_size_bits(x) < 0x33000000u, x, sl_log_special(sum, result));
}
