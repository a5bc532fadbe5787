{#
  softmax(scale * Q K' + mask) V, a tile of keys at a time: each query keeps the greatest score so
  far, and rescales its sums when that grows. A path gives attend().
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/buffer.glsl" as buffer %}
{% import "lib/storage/any_dtype.glsl" as any_dtype %}
{{ sl.header(dtype) }}
{% if path == "cooperative" %}
{% import "lib/matrices.glsl" as cooperative %}
{{ cooperative.declare(dtype) }}
{% endif %}
#include "lib/math/exponential.glsl"

{{ sl.workgroup("group_size", 128) }}
// Which shapes the tile is meant for. Only the launcher reads it.
{{ sl.constant("size_class", 0) }}
{{ sl.constant("tile_queries", 1) }}
{{ sl.constant("key_size", 32) }}
{{ sl.constant("value_size", 32) }}
{{ sl.constant("causal", false) }}
{{ sl.constant("has_mask", false) }}
// For attention that was written out: a plain softmax gives NaN for a fully masked row, 16-bit
// scores are rounded at each step, and `fill` replaces those where the mask equals `fills_where`.
{{ sl.constant("zero_if_masked", true) }}
{{ sl.constant("rounds_scores", false) }}
{{ sl.constant("fills", false) }}
{{ sl.constant("fills_where", false) }}
{{ sl.constant("fill", 0.0) }}

layout(push_constant) uniform Arguments {
    uint first_group;
    uint queries;
    uint keys;
    uint heads;
    uint batches;
    uint keys_each;  // How many keys one workgroup takes.
    float scale;
    uint heads_per_key;
    uint heads_per_value;
    // The offset, then the strides of a batch, a head and a row.
{% for name in ("query", "key", "value", "mask", "out") %}
    uint {{ name }}_layout[4];
{% endfor %}
};

{% for name in ("query", "key", "value") %}
{% if path == "cooperative" %}
{{ buffer.declare(name, dtype, "readonly", runs=true) }}
{% else %}
{{ sl.input(name, dtype, storage) }}
{% endif %}
{% endfor %}
{{ any_dtype.input("mask") }}
{{ sl.output("out", dtype, storage) }}

uint batch, head, split;
{% for name in ("query", "key", "value", "mask", "out") %}
uint {{ name }}_row(uint row) {
    uint own_head = head{{ " / heads_per_" ~ name if name in ("key", "value") }};
    return {{ name }}_layout[0] + batch * {{ name }}_layout[1] + own_head * {{ name }}_layout[2]
        + row * {{ name }}_layout[3];
}
{% endfor %}

float mask_at(uint query, uint key, uint end) {
    return has_mask ? mask_load(mask_row(min(query, queries - 1)) + min(key, end - 1)) : 0.0;
}

float masked_score(float product, float mask, uint query, uint key, uint end) {
    float score = sl_round_if(rounds_scores, sl_round_if(rounds_scores, product) * scale);
    if (has_mask) {
        float term = mask_dtype != {{ dtypes.bool.code }} ? mask : mask != 0.0 ? 0.0 : -SL_INF;
        if (fills) score = sl_select((mask != 0.0) == fills_where, fill, score);
        else score = sl_round_if(rounds_scores, score + term);
    }
    return sl_select(key < end && (!causal || key <= query), score, -SL_INF);
}

// What to subtract from scores. While all are masked it is 0, and their weights are 0, not NaN.
float centre_of(float peak) { return sl_select(floatBitsToUint(peak) == 0xff800000u, 0.0, peak); }

vec4 normalized(vec4 sums, float total) {
    return sl_iszero(total) ? vec4(zero_if_masked ? 0.0 : SL_NAN) : sums * (1.0 / total);
}

{% include "attention/" ~ path ~ ".glsl" %}

void main() {
    uint tiles = (queries + tile_queries - 1) / tile_queries, group = SL_GROUP_INDEX;
    // With a causal mask the last queries have the most to do, so they start first.
    uint query = (tiles - 1 - group % tiles) * tile_queries;
    head = group / tiles % heads;
    batch = group / tiles / heads % batches;
    split = group / tiles / heads / batches;
    uint end = min((split + 1) * keys_each, keys);
    attend(query, split * keys_each, causal ? min(end, query + tile_queries) : end);
}
