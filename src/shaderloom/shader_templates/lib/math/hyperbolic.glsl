// The hyperbolic functions and their inverses. sl_tanh is among the activations.

#include "lib/math/exponential.glsl"

// exp(|x|) / 2, which is finite a little further than exp(|x|) is.
float sl_half_exp(float x) {
    int n;
    float r = sl_reduce_by_ln2(min(sl_abs(x), 90.0), n);
    return sl_scale(1.0 + sl_expm1_near_zero(r), n - 1);
}

float sl_sinh(float x) {
    // Taylor's series serves [0, 1], where the difference would cancel.
    float size = sl_abs(x), z = x * x, rising = sl_half_exp(x);
    float p = fma(fma(fma(fma(
        2.5052108e-8, z, 2.7557319e-6), z, 0.0001984127), z, 0.008333334), z, 0.16666667);
    float result = size < 1.0 ? fma(size * z, p, size) : rising - 0.25 / min(rising, 1e30);
    return sl_select(sl_isnan(x), x, sl_copysign(result, x));
}

float sl_cosh(float x) {
    float rising = sl_half_exp(x);
    return sl_isnan(x) ? SL_NAN : rising + 0.25 / min(rising, 1e30);
}

// From 2^30 on, asinh(x) and acosh(x) are log(2x), and the square might overflow.
const uint SL_HYPERBOLIC_FAR = 0x4e800000u;

float sl_asinh(float x) {
    bool far = sl_size_bits(x) > SL_HYPERBOLIC_FAR;
    float size = sl_abs(x), z = sl_select(far, 0.0, x * x);
    float result = sl_log1p(size + z / (1.0 + sl_sqrt(1.0 + z))) + (far ? SL_LN2 : 0.0);
    return sl_select(sl_isfinite(x), sl_copysign(result, x), x);
}

float sl_acosh(float x) {
    bool far = sl_size_bits(x) > SL_HYPERBOLIC_FAR;
    precise float above = x - 1.0, square = above * (x + 1.0);
    float result = sl_log1p(above + sl_sqrt(sl_select(far, 0.0, square))) + (far ? SL_LN2 : 0.0);
    return sl_less_equal(1.0, x) ? sl_select(sl_isinf(x), x, result) : SL_NAN;
}

float sl_atanh(float x) {
    // 2x / (1 - x), split so that the driver's quotient is only a correction near 0.
    float size = sl_abs(x);
    precise float ratio = 2.0 * (size + size * size / (1.0 - size));
    float result = sl_size_bits(x) == 0x3f800000u ? SL_INF : 0.5 * sl_log1p(ratio);
    return sl_size_bits(x) > 0x3f800000u ? SL_NAN : sl_copysign(result, x);
}
