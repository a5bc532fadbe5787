// ATen's functions, written for the worst driver. Special cases are decided from the bits, and
// nothing relies on fma() being fused. Polynomials are minimax fits on the intervals named.

#include "lib/math/bits.glsl"
#include "lib/math/division.glsl"
#include "lib/math/exponential.glsl"
#include "lib/math/power.glsl"
#include "lib/math/trigonometry.glsl"
#include "lib/math/hyperbolic.glsl"
#include "lib/math/activations.glsl"
