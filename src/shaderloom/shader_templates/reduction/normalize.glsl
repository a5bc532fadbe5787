{# softmax, log_softmax, layer_norm and rms_norm over the rows of [rows, size]. A team owns a row. #}
{% import "lib/sl.glsl" as sl %}
{% import "reduction/team.glsl" as team %}
{{ sl.header(dtype) }}
#include "lib/math/exponential.glsl"

{{ team.layout() }}
{{ sl.constant("whole_texels", true) }}
// The texels that each lane keeps in registers, so that a row is read once. With 0, each pass reads.
{{ sl.constant("held", 0) }}
{% if affine %}
{{ sl.constant("has_weight", false) }}
{{ sl.constant("has_bias", false) }}
// group_norm: a row is one group, and has a weight for each run of `channel_size` elements.
{{ sl.constant("by_channel", false) }}
// Round before the weight, as a model does that multiplies by it in a step of its own.
{{ sl.constant("rounds_twice", false) }}
{% elif op == "softmax" %}
// Give zeros, not NaN, for a row that is all -inf.
{{ sl.constant("zero_if_masked", false) }}
{% endif %}

layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    uint size;
{% if affine %}
    float eps;
    uint channel_size;
    uint channel_groups;
{% endif %}
};

{{ sl.input("x", dtype, storage) }}
{{ team.loader("x", "vec4") }}
{% for name in ("weight", "bias") if affine %}
{{ sl.input(name, dtype, storage) }}
{{ team.loader(name, "vec4") }}
vec4 {{ name }}_for(uint row, uint position) {
    if (!by_channel) return {{ name }}_four(position, size);
    uvec4 at = row % channel_groups * size + min(position + uvec4(0, 1, 2, 3), size - 1);
    at /= channel_size;
    return vec4({{ name }}_load(at.x), {{ name }}_load(at.y), {{ name }}_load(at.z), {{ name }}_load(at.w));
}
{% endfor %}
{{ sl.output("out", dtype, storage) }}

float add(float a, float b) { return a + b; }
{{ team.reducer("team_first", "float", "add" if affine else "max") }}
{{ team.reducer("team_second", "float", "add") }}

float sum(vec4 v) { return (v.x + v.y) + (v.z + v.w); }
vec4 exp4(vec4 v) { return vec4(sl_exp(v.x), sl_exp(v.y), sl_exp(v.z), sl_exp(v.w)); }

// v, with `filler` in the lanes past the end of the row.
vec4 inside(vec4 v, uint position, float filler) {
    uvec4 at = whole_texels ? uvec4(position) : position + uvec4(0, 1, 2, 3);
    return mix(vec4(filler), v, lessThan(at, uvec4(size)));
}

// Runs a statement with each of this lane's texels, as `v`, at `position` in the row.
#define FOR_EACH(statement)                                                  \
    if (held > 0) {                                                          \
        [[unroll]] for (uint k = 0; k < held; k++) {                         \
            uint position = 4 * (k * lanes + lane);                          \
            vec4 v = kept[k];                                                \
            statement;                                                       \
            kept[k] = v;                                                     \
        }                                                                    \
    } else {                                                                 \
        for (uint position = 4 * lane; position < size; position += 4 * lanes) { \
            vec4 v = x_four(base + position, base + size);                   \
            statement;                                                       \
        }                                                                    \
    }

void put(uint row, uint position, vec4 v) {
    if (position >= size) return;
{% if affine %}
    if (rounds_twice) v = sl_round_logical(v);
    if (has_weight) v *= weight_for(row, position);
    if (has_bias) v += bias_for(row, position);
{% endif %}
{% if storage == "buffer" %}
    if (!whole_texels) {
        [[unroll]] for (uint j = 0; j < 4; j++) {
            if (position + j < size) out_store(row * size + position + j, v[j]);
        }
        return;
    }
{% endif %}
    out_store4((row * size + position) / 4, v);
}

void main() {
    uint team = gl_LocalInvocationID.x / lanes, lane = gl_LocalInvocationID.x % lanes;
    uint row = SL_GROUP_INDEX * TEAMS + team;
    bool idle = row >= rows;
    uint base = min(row, rows - 1) * size;

    vec4 kept[held > 0 ? held : 1];
    [[unroll]] for (uint k = 0; k < held; k++) {
        kept[k] = x_four(base + 4 * (k * lanes + lane), base + size);
    }
    vec4 sums = vec4(0);

{% if not affine %}
    // max() may drop a NaN, which the sum then meets.
    vec4 peaks = vec4(-SL_INF);
    FOR_EACH(peaks = max(peaks, v))
    float peak = team_first(max(max(peaks.x, peaks.y), max(peaks.z, peaks.w)), team, lane);
{% endif %}
{% if op == "softmax" %}
    if (zero_if_masked && sl_isinf(peak) && sl_signbit(peak)) peak = 0.0;
    FOR_EACH(v = exp4(v - peak); sums += inside(v, position, 0.0))
    float total = team_second(sum(sums), team, lane);
    float scale = zero_if_masked && sl_iszero(total) ? 0.0 : sl_divide_exactly(1.0, total);
    if (idle) return;
    FOR_EACH(put(row, position, (held > 0 ? v : exp4(v - peak)) * scale))
{% elif op == "log_softmax" %}
    FOR_EACH(sums += inside(exp4(v - peak), position, 0.0))
    float log_total = sl_log(team_second(sum(sums), team, lane));
    if (idle) return;
    FOR_EACH(precise vec4 result = (v - peak) - log_total; put(row, position, result))
{% elif op == "layer_norm" %}
    // Sums are taken about the first element, so that a large mean costs no accuracy.
    float origin = x_load(base);
    FOR_EACH(precise vec4 apart = v - origin; sums += inside(apart, position, 0.0))
    float shift = team_first(sum(sums), team, lane) / float(size);
    sums = vec4(0);
#define CENTRED precise vec4 centred = (v - origin) - shift
    FOR_EACH(CENTRED; centred = inside(centred, position, 0.0); sums = fma(centred, centred, sums))
    float scale = sl_rsqrt(team_second(sum(sums), team, lane) / float(size) + eps);
    if (idle) return;
    FOR_EACH(CENTRED; put(row, position, centred * scale))
{% else %}
    FOR_EACH(vec4 own = inside(v, position, 0.0); sums = fma(own, own, sums))
    float scale = sl_rsqrt(team_second(sum(sums), team, lane) / float(size) + eps);
    if (idle) return;
    FOR_EACH(put(row, position, v * scale))
{% endif %}
}
