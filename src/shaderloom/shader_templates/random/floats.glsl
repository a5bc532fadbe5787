{# Four samples from each counter. #}
{% import "lib/sl.glsl" as sl %}
{% import "random/generator.glsl" as generator %}
{{ sl.header() }}
#include "lib/math/scalar.glsl"

layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    uint draw;
    uint bits;  // Those of a uniform sample. A 16-bit float must hold them all, or it may be 1.
};

{{ generator.declare() }}
{{ sl.output("out", dtypes.float32) }}

// -log(1 - u), with all 32 bits of u at whichever end it is near. It is never 0.
float exponential(uint word) {
    bool is_small = word < 0x80000000u;
    float gap = (float(is_small ? word : ~word) + 0.5) * (1.0 / 4294967296.0);
    return is_small ? -sl_log1p(-gap) : -sl_log(gap);
}

// Box and Muller's transform.
vec2 normals(uvec2 words) {
    float angle = (float(int(words.y)) + 0.5) * (SL_HALF_PI / 1073741824.0);
    return sl_sqrt(2.0 * exponential(words.x)) * vec2(sl_cos(angle), sl_sin(angle));
}

void main() {
    uint t = SL_THREAD_INDEX;
    if (t > (count - 1) / 4) return;
    uvec4 words = random_words(t, 0);
{% if distribution == "uniform" %}
    vec4 samples = sl_uniform(words & (0xffffffffu << (32 - bits)));
{% elif distribution == "normal" %}
    vec4 samples = vec4(normals(words.xy), normals(words.zw));
{% else %}
    vec4 samples;
    [[unroll]] for (uint lane = 0; lane < 4; lane++) samples[lane] = exponential(words[lane]);
{% endif %}
    out_store4(t, samples);
}
