{#
  One pass of Stockham's self-sorting FFT, with one butterfly to an invocation.
  Before it, block b of `span` elements is the transform of the row's elements b, b + n / span, ...
  After it, the same holds for blocks of `span * radix`.
#}
{% import "lib/sl.glsl" as sl %}
{{ sl.header() }}
#include "spectral/complex.glsl"

layout(local_size_x = 64) in;
{{ sl.constant("radix", 4) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    uint n;
    uint span;
    bool inverse;
};

layout(std430, binding = 0) readonly buffer X { vec2 x[]; };
layout(std430, binding = 1) readonly buffer Roots { vec2 roots[]; };
layout(std430, binding = 2) writeonly buffer Result { vec2 result[]; };

vec2 root(uint k) { return roots[k] * vec2(1.0, inverse ? -1.0 : 1.0); }

void main() {
    uint butterflies = n / radix, row = SL_THREAD_INDEX / butterflies;
    if (row >= rows) return;
    uint j = SL_THREAD_INDEX % butterflies, k = j % span, turn = k * (butterflies / span);

    vec2 terms[radix], unit[radix];
    [[unroll]] for (uint t = 0; t < radix; t++) {
        terms[t] = multiply(x[row * n + j + t * butterflies], root(t * turn));
        unit[t] = root(t * butterflies);
    }
    [[unroll]] for (uint q = 0; q < radix; q++) {
        vec2 sum = terms[0];
        [[unroll]] for (uint t = 1; t < radix; t++) {
            uint power = t * q % radix;
            sum += power == 0 ? terms[t] : multiply(terms[t], unit[power]);
        }
        result[row * n + (j - k) * radix + k + q * span] = sum;
    }
}
