{#
  result[k] = exp(-2 pi i k / n), or its conjugate for the inverse.
  The chirp is exp(-pi i j^2 / n) for |j| < n, with negative j counted from the end, and else 0.
#}
{% import "lib/sl.glsl" as sl %}
{{ sl.header() }}
#include "lib/math/trigonometry.glsl"
#include "spectral/complex.glsl"

layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    uint n;  // At most 2^28.
    bool chirp;
    bool inverse;
};

layout(std430, binding = 0) writeonly buffer Result { vec2 result[]; };

// exp(2 pi i k / period). Whole quarter turns come off in integers, so no angle is large.
vec2 unit_root(uint k, uint period) {
    uint quarters = (4 * k + period / 2) / period;
    float angle = SL_HALF_PI * sl_divide(float(int(4 * k - quarters * period)), float(period));
    vec2 z = vec2(sl_cos(angle), sl_sin(angle));
    if ((quarters & 1) != 0) z = vec2(-z.y, z.x);
    return (quarters & 2) != 0 ? -z : z;
}

// j^2 % period by doubling, since the square may not fit in 32 bits.
uint square_modulo(uint j, uint period) {
    uint rest = 0;
    for (int bit = findMSB(j); bit >= 0; bit--) rest = (2 * rest + (j >> bit & 1) * j) % period;
    return rest;
}

void main() {
    uint k = SL_THREAD_INDEX, j = min(k, count - k);
    if (k >= count) return;
    vec2 z = unit_root(chirp ? square_modulo(j, 2 * n) : k, chirp ? 2 * n : n);
    result[k] = chirp && j >= n ? vec2(0.0) : inverse ? z : conjugate(z);
}
