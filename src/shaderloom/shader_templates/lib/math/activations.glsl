// The smooth and the piecewise activations.

#include "lib/math/exponential.glsl"

// Keeps NaN and -0. Unsigned, the floats below -0 lie between its bits and those past -inf.
float sl_relu(float x) { return sl_select(floatBitsToUint(x) - 0x80000001u < 0x7f800000u, 0.0, x); }
float sl_sigmoid(float x) { return 1.0 / (1.0 + sl_exp(-x)); }
float sl_silu(float x) { return sl_divide_roughly(x, 1.0 + sl_exp(-x)); }

float sl_tanh(float x) {
    float size = sl_abs(x), z = x * x;
    if (SL_16_BIT) {
        // Two terms reach far enough for 16 bits. The quotient would cancel below that.
        float far = 1.0 - 2.0 / (1.0 + exp2(2.0 * SL_LOG2_E * min(size, 10.0)));
        bool near_or_nan = sl_size_bits(x) - 0x3d800000u > 0x42000000u;
        return sl_copysign(near_or_nan ? size * fma(z, -0.33333334, 1.0) : far, x);
    }
    // The polynomial serves [0, 0.625], where the quotient would cancel.
    float p = fma(fma(fma(fma(
        -0.005640012, z, 0.02058206), z, -0.05372261), z, 0.13331242), z, -0.33333275);
    float far = 1.0 - 2.0 / (1.0 + sl_exp2(2.0 * SL_LOG2_E * min(size, 10.0)));
    return sl_isnan(x) ? SL_NAN : sl_copysign(size < 0.625 ? fma(size * z, p, size) : far, x);
}

float sl_erf(float x) {
    float size = min(sl_abs(x), 4.0), z = size * size;
    // erf(x) / x - 1 on [0, 0.89], and log2(1 - erf(x)) / x on [0.89, 4].
    float near = fma(fma(fma(fma(fma(
        -0.00060082384, z, 0.0049969987), z, -0.026769552), z, 0.11281908), z, -0.37612504), z,
        0.12837915);
    float far = fma(fma(fma(fma(fma(
        0.00030936277, size, -0.00464368), size, 0.033041302), size, -0.15188974), size, -0.917125),
        size, -1.628109);
    float result = size < 0.89 ? size * (1.0 + near) : 1.0 - exp2(size * far);
    return sl_isnan(x) ? SL_NAN : sl_copysign(result, x);
}

float sl_erfc(float x) {
    // (1 + 2x) exp(x^2) erfc(x) - 1 on [0.5, 10.1], as a polynomial in (x - 2) / (x + 2).
    float size = min(sl_abs(x), 10.1), q = sl_divide_exactly(size - 2.0, size + 2.0);
    float p = fma(fma(fma(fma(
        -0.0013187862, q, 0.00094885175), q, 0.008694433), q, -0.007947408), q, -0.054218303);
    p = fma(fma(fma(fma(p, q, 0.16404232), q, -0.16603039), q, -0.09276357), q, 0.27697837);
    // The head's square is exact, and the rest joins the exponent once that is reduced.
    float head = sl_head(size);
    int n;
    precise float r = sl_reduce_by_ln2(-head * head, n) + (head - size) * (head + size);
    precise float ratio = sl_divide_exactly(1.0 + p, 0.5 + size);
    float tail = sl_scale(fma(ratio, sl_expm1_near_zero(r), ratio), n - 1);
    float result = size < 0.5 ? 1.0 - sl_erf(x) : sl_signbit(x) ? 2.0 - tail : tail;
    return sl_isnan(x) ? SL_NAN : result;
}

// x times the normal distribution function, given the tail beyond |x|. ATen adds the tail to 1
// before it multiplies, so one below 2^-26 is lost, and -inf gives NaN.
float sl_gate(float x, float tail) {
    tail = tail < 1.5e-8 ? 0.0 : tail;
    precise float gated = x * (sl_signbit(x) ? tail : 1.0 - tail);
    return gated;
}

float sl_gelu(float x) {
    float size = min(sl_abs(x), 5.6);
    // log2(erfc(x / sqrt(2))) / x on [0, 5.6].
    float p = fma(fma(fma(fma(
        1.7881527e-7, size, -4.342873e-6), size, 4.1934665e-5), size, -0.00017528873), size,
        -0.00018627255);
    p = fma(fma(fma(fma(p, size, 0.0071387123), size, -0.05254797), size, -0.459193), size,
        -1.1511066);
    return sl_gate(x, size < 5.55 ? exp2(fma(size, p, -1.0)) : 0.0);
}

// (1 + tanh(u)) / 2 is sigmoid(2u), which cannot overflow into NaN.
float sl_gelu_tanh(float x) {
    float size = min(sl_abs(x), 6.0);
    return sl_gate(x, 1.0 / (1.0 + exp2(size * fma(size * size, 0.10294324, 2.3022082))));
}

float sl_softplus(float x, float beta, float threshold) {
    float scaled = x * beta;
    return sl_select(sl_less(threshold, scaled), x, sl_divide(sl_log1p(sl_exp(scaled)), beta));
}

float sl_hardsigmoid(float x) {
    precise float shifted = x + 3.0;
    return sl_isnan(x) ? SL_NAN : clamp(shifted, 0.0, 6.0) * (1.0 / 6.0);
}

float sl_hardswish(float x) {
    precise float result = x * clamp(x + 3.0, 0.0, 6.0) * (1.0 / 6.0);
    return result;
}
