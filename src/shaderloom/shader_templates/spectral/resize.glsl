{#
  out[row, k] = x[row, k] * factors[k] / divisor, and 0 beyond the end of x.
  Rows of one part are real. Those of two are complex.
#}
{% import "lib/sl.glsl" as sl %}
{{ sl.header() }}
#include "lib/math/division.glsl"
#include "spectral/complex.glsl"

layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments {
    uint first_group;
    {{ sl.shape("x", 3) }}
    {{ sl.strides("x", 3) }}
    uint width;
    uint out_parts;
    // If not 0, x is the spectrum of so many real numbers, and only its first half is read.
    uint hermitian;
    uint divisor;
    bool by_root;  // Divide by the divisor's square root.
    bool multiplies;
};

{{ sl.input("x", dtypes.float32) }}
{{ sl.input("factors", dtypes.float32) }}
{{ sl.output("out", dtypes.float32) }}

void main() {
    uint i = SL_THREAD_INDEX, row = i / width, k = i % width;
    if (row >= x_shape[0]) return;

    uint j = hermitian != 0 ? min(k, hermitian - k) : k;
    bool is_real = x_shape[2] == 1 || (hermitian != 0 && (j == 0 || 2 * j == hermitian));
    vec2 z = vec2(0.0);
    if (j < x_shape[1]) {
        uint at = x_offset + row * uint(x_strides[0]) + j * uint(x_strides[1]);
        z.x = x_load(at);
        if (!is_real) z.y = x_load(at + uint(x_strides[2]));
    }
    if (j != k) z = conjugate(z);
    if (multiplies) z = multiply(z, vec2(factors_load(2 * k), factors_load(2 * k + 1)));
    if (divisor != 1) z *= sl_divide(1.0, by_root ? sl_sqrt(float(divisor)) : float(divisor));

    out_store(i * out_parts, z.x);
    if (out_parts == 2) out_store(2 * i + 1, z.y);
}
