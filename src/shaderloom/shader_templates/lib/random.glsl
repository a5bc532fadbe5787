// Philox4x32-10, of Salmon et al., "Parallel Random Numbers: As Easy as 1, 2, 3" (2011).
// Each counter gives four independent words, so no invocation waits for another's.
uvec4 sl_philox(uvec4 counter, uvec2 key) {
    [[unroll]] for (uint step = 0; step < 10; step++) {
        uvec2 high, low;
        umulExtended(uvec2(0xd2511f53u, 0xcd9e8d57u), counter.xz, high, low);
        counter = uvec4(high.y ^ counter.y ^ key.x, low.y, high.x ^ counter.w ^ key.y, low.x);
        key += uvec2(0x9e3779b9u, 0xbb67ae85u);
    }
    return counter;
}

// Multiples of 2^-24 in [0, 1).
vec4 sl_uniform(uvec4 words) { return vec4(words >> 8) * (1.0 / 16777216.0); }
