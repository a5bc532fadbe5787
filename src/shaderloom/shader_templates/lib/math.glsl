// The math library. The standard templates include only the scalar half, which builds faster.

#include "lib/math/scalar.glsl"
#include "lib/math/vector.glsl"
