vec2 conjugate(vec2 z) { return vec2(z.x, -z.y); }
vec2 multiply(vec2 a, vec2 b) { return vec2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
