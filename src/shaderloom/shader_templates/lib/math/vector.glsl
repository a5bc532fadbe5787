// The vec4 forms of the public functions. Each calls the scalar form on every component.

#define SL_MAP1(f, a) f(a.x), f(a.y), f(a.z), f(a.w)
#define SL_MAP2(f, a, b) f(a.x, b.x), f(a.y, b.y), f(a.z, b.z), f(a.w, b.w)
#define SL_MAP3(f, a, b, c) f(a.x, b.x, c.x), f(a.y, b.y, c.y), f(a.z, b.z, c.z), f(a.w, b.w, c.w)

bvec4 sl_isnan(vec4 x) { return bvec4(SL_MAP1(sl_isnan, x)); }
bvec4 sl_isinf(vec4 x) { return bvec4(SL_MAP1(sl_isinf, x)); }
bvec4 sl_isfinite(vec4 x) { return bvec4(SL_MAP1(sl_isfinite, x)); }
bvec4 sl_signbit(vec4 x) { return bvec4(SL_MAP1(sl_signbit, x)); }

vec4 sl_abs(vec4 x) { return vec4(SL_MAP1(sl_abs, x)); }
vec4 sl_neg(vec4 x) { return vec4(SL_MAP1(sl_neg, x)); }
vec4 sl_sign(vec4 x) { return vec4(SL_MAP1(sl_sign, x)); }
vec4 sl_floor(vec4 x) { return vec4(SL_MAP1(sl_floor, x)); }
vec4 sl_ceil(vec4 x) { return vec4(SL_MAP1(sl_ceil, x)); }
vec4 sl_trunc(vec4 x) { return vec4(SL_MAP1(sl_trunc, x)); }
vec4 sl_round(vec4 x) { return vec4(SL_MAP1(sl_round, x)); }

vec4 sl_sqrt(vec4 x) { return vec4(SL_MAP1(sl_sqrt, x)); }
vec4 sl_rsqrt(vec4 x) { return vec4(SL_MAP1(sl_rsqrt, x)); }
vec4 sl_exp(vec4 x) { return vec4(SL_MAP1(sl_exp, x)); }
vec4 sl_exp2(vec4 x) { return vec4(SL_MAP1(sl_exp2, x)); }
vec4 sl_expm1(vec4 x) { return vec4(SL_MAP1(sl_expm1, x)); }
vec4 sl_log(vec4 x) { return vec4(SL_MAP1(sl_log, x)); }
vec4 sl_log2(vec4 x) { return vec4(SL_MAP1(sl_log2, x)); }
vec4 sl_log10(vec4 x) { return vec4(SL_MAP1(sl_log10, x)); }
vec4 sl_log1p(vec4 x) { return vec4(SL_MAP1(sl_log1p, x)); }

vec4 sl_sin(vec4 x) { return vec4(SL_MAP1(sl_sin, x)); }
vec4 sl_cos(vec4 x) { return vec4(SL_MAP1(sl_cos, x)); }
vec4 sl_tan(vec4 x) { return vec4(SL_MAP1(sl_tan, x)); }
vec4 sl_asin(vec4 x) { return vec4(SL_MAP1(sl_asin, x)); }
vec4 sl_acos(vec4 x) { return vec4(SL_MAP1(sl_acos, x)); }
vec4 sl_atan(vec4 x) { return vec4(SL_MAP1(sl_atan, x)); }

vec4 sl_sinh(vec4 x) { return vec4(SL_MAP1(sl_sinh, x)); }
vec4 sl_cosh(vec4 x) { return vec4(SL_MAP1(sl_cosh, x)); }
vec4 sl_asinh(vec4 x) { return vec4(SL_MAP1(sl_asinh, x)); }
vec4 sl_acosh(vec4 x) { return vec4(SL_MAP1(sl_acosh, x)); }
vec4 sl_atanh(vec4 x) { return vec4(SL_MAP1(sl_atanh, x)); }

vec4 sl_relu(vec4 x) { return vec4(SL_MAP1(sl_relu, x)); }
vec4 sl_sigmoid(vec4 x) { return vec4(SL_MAP1(sl_sigmoid, x)); }
vec4 sl_silu(vec4 x) { return vec4(SL_MAP1(sl_silu, x)); }
vec4 sl_tanh(vec4 x) { return vec4(SL_MAP1(sl_tanh, x)); }
vec4 sl_erf(vec4 x) { return vec4(SL_MAP1(sl_erf, x)); }
vec4 sl_erfc(vec4 x) { return vec4(SL_MAP1(sl_erfc, x)); }
vec4 sl_gelu(vec4 x) { return vec4(SL_MAP1(sl_gelu, x)); }
vec4 sl_gelu_tanh(vec4 x) { return vec4(SL_MAP1(sl_gelu_tanh, x)); }
vec4 sl_hardsigmoid(vec4 x) { return vec4(SL_MAP1(sl_hardsigmoid, x)); }
vec4 sl_hardswish(vec4 x) { return vec4(SL_MAP1(sl_hardswish, x)); }

bvec4 sl_equal(vec4 a, vec4 b) { return bvec4(SL_MAP2(sl_equal, a, b)); }
bvec4 sl_equal(vec4 a, float b) { return bvec4(SL_MAP2(sl_equal, a, vec4(b))); }
bvec4 sl_equal(float a, vec4 b) { return bvec4(SL_MAP2(sl_equal, vec4(a), b)); }

bvec4 sl_less(vec4 a, vec4 b) { return bvec4(SL_MAP2(sl_less, a, b)); }
bvec4 sl_less(vec4 a, float b) { return bvec4(SL_MAP2(sl_less, a, vec4(b))); }
bvec4 sl_less(float a, vec4 b) { return bvec4(SL_MAP2(sl_less, vec4(a), b)); }

bvec4 sl_less_equal(vec4 a, vec4 b) { return bvec4(SL_MAP2(sl_less_equal, a, b)); }
bvec4 sl_less_equal(vec4 a, float b) { return bvec4(SL_MAP2(sl_less_equal, a, vec4(b))); }
bvec4 sl_less_equal(float a, vec4 b) { return bvec4(SL_MAP2(sl_less_equal, vec4(a), b)); }

vec4 sl_min(vec4 a, vec4 b) { return vec4(SL_MAP2(sl_min, a, b)); }
vec4 sl_min(vec4 a, float b) { return vec4(SL_MAP2(sl_min, a, vec4(b))); }
vec4 sl_min(float a, vec4 b) { return vec4(SL_MAP2(sl_min, vec4(a), b)); }

vec4 sl_max(vec4 a, vec4 b) { return vec4(SL_MAP2(sl_max, a, b)); }
vec4 sl_max(vec4 a, float b) { return vec4(SL_MAP2(sl_max, a, vec4(b))); }
vec4 sl_max(float a, vec4 b) { return vec4(SL_MAP2(sl_max, vec4(a), b)); }

vec4 sl_copysign(vec4 a, vec4 b) { return vec4(SL_MAP2(sl_copysign, a, b)); }
vec4 sl_copysign(vec4 a, float b) { return vec4(SL_MAP2(sl_copysign, a, vec4(b))); }
vec4 sl_copysign(float a, vec4 b) { return vec4(SL_MAP2(sl_copysign, vec4(a), b)); }

vec4 sl_divide(vec4 a, vec4 b) { return vec4(SL_MAP2(sl_divide, a, b)); }
vec4 sl_divide(vec4 a, float b) { return vec4(SL_MAP2(sl_divide, a, vec4(b))); }
vec4 sl_divide(float a, vec4 b) { return vec4(SL_MAP2(sl_divide, vec4(a), b)); }

vec4 sl_fmod(vec4 a, vec4 b) { return vec4(SL_MAP2(sl_fmod, a, b)); }
vec4 sl_fmod(vec4 a, float b) { return vec4(SL_MAP2(sl_fmod, a, vec4(b))); }
vec4 sl_fmod(float a, vec4 b) { return vec4(SL_MAP2(sl_fmod, vec4(a), b)); }

vec4 sl_remainder(vec4 a, vec4 b) { return vec4(SL_MAP2(sl_remainder, a, b)); }
vec4 sl_remainder(vec4 a, float b) { return vec4(SL_MAP2(sl_remainder, a, vec4(b))); }
vec4 sl_remainder(float a, vec4 b) { return vec4(SL_MAP2(sl_remainder, vec4(a), b)); }

vec4 sl_floor_divide(vec4 a, vec4 b) { return vec4(SL_MAP2(sl_floor_divide, a, b)); }
vec4 sl_floor_divide(vec4 a, float b) { return vec4(SL_MAP2(sl_floor_divide, a, vec4(b))); }
vec4 sl_floor_divide(float a, vec4 b) { return vec4(SL_MAP2(sl_floor_divide, vec4(a), b)); }

vec4 sl_hypot(vec4 a, vec4 b) { return vec4(SL_MAP2(sl_hypot, a, b)); }
vec4 sl_hypot(vec4 a, float b) { return vec4(SL_MAP2(sl_hypot, a, vec4(b))); }
vec4 sl_hypot(float a, vec4 b) { return vec4(SL_MAP2(sl_hypot, vec4(a), b)); }

vec4 sl_pow(vec4 a, vec4 b) { return vec4(SL_MAP2(sl_pow, a, b)); }
vec4 sl_pow(vec4 a, float b) { return vec4(SL_MAP2(sl_pow, a, vec4(b))); }
vec4 sl_pow(float a, vec4 b) { return vec4(SL_MAP2(sl_pow, vec4(a), b)); }

vec4 sl_atan2(vec4 a, vec4 b) { return vec4(SL_MAP2(sl_atan2, a, b)); }
vec4 sl_atan2(vec4 a, float b) { return vec4(SL_MAP2(sl_atan2, a, vec4(b))); }
vec4 sl_atan2(float a, vec4 b) { return vec4(SL_MAP2(sl_atan2, vec4(a), b)); }

vec4 sl_clamp(vec4 x, vec4 low, vec4 high) { return vec4(SL_MAP3(sl_clamp, x, low, high)); }
vec4 sl_clamp(vec4 x, float low, float high) {
    return vec4(SL_MAP3(sl_clamp, x, vec4(low), vec4(high)));
}

vec4 sl_softplus(vec4 x, vec4 beta, vec4 threshold) {
    return vec4(SL_MAP3(sl_softplus, x, beta, threshold));
}
vec4 sl_softplus(vec4 x, float beta, float threshold) {
    return vec4(SL_MAP3(sl_softplus, x, vec4(beta), vec4(threshold)));
}

vec4 sl_select(bvec4 condition, vec4 yes, vec4 no) {
    return vec4(SL_MAP3(sl_select, condition, yes, no));
}
vec4 sl_select(bvec4 condition, vec4 yes, float no) {
    return vec4(SL_MAP3(sl_select, condition, yes, vec4(no)));
}
vec4 sl_select(bvec4 condition, float yes, vec4 no) {
    return vec4(SL_MAP3(sl_select, condition, vec4(yes), no));
}
vec4 sl_select(bvec4 condition, float yes, float no) {
    return vec4(SL_MAP3(sl_select, condition, vec4(yes), vec4(no)));
}
vec4 sl_select(bool condition, vec4 yes, vec4 no) {
    return vec4(SL_MAP3(sl_select, bvec4(condition), yes, no));
}
