{#
  softmax(scale * Q K' + mask) V, one tile of keys at a time, with the online softmax of
  FlashAttention (Dao et al., 2022). Each query keeps its row max and row sum so far, and rescales
  its accumulators when the max grows. Each path defines attend().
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
// The range of shapes that this tile is meant for. The shader does not read it.
{{ sl.constant("size_class", 0) }}
{{ sl.constant("tile_queries", 1) }}
{{ sl.constant("key_size", 32) }}
{{ sl.constant("value_size", 32) }}
{{ sl.constant("causal", false) }}
{{ sl.constant("heads_per_key", 1) }}
{{ sl.constant("heads_per_value", 1) }}
{{ sl.constant("has_mask", false) }}
// The rest reproduce decomposed attention. A plain softmax gives NaN for a fully masked row.
{{ sl.constant("zero_if_masked", true) }}
// 16-bit scores are rounded, and may overflow, after the matmul, the scale and the added mask.
{{ sl.constant("rounds_qk", false) }}
{{ sl.constant("rounds_scaled", false) }}
{{ sl.constant("rounds_added", false) }}
// `fill` replaces the scores at which fill_mask equals `fills_where`, before or after the addition.
{{ sl.constant("has_fill_mask", false) }}
{{ sl.constant("fills_where", false) }}
{{ sl.constant("fills_first", false) }}
{{ sl.constant("fill", 0.0) }}

layout(push_constant) uniform Arguments {
    uint first_group;
    uint queries;
    uint keys;
    uint heads;
    uint batches;
    uint keys_per_split;  // How many keys one workgroup takes.
    float scale;
    // The offset, then the strides of a batch, a head and a row.
{% for name in ("query", "key", "value", "mask", "fill_mask", "out") %}
    uint {{ name }}_layout[4];
{% endfor %}
};

{% for name in ("query", "key", "value") %}
{% if path == "cooperative" %}
{{ buffer.declare(name, dtype, "readonly", raw=true) }}
{% else %}
{{ sl.input(name, dtype, storage) }}
{% endif %}
{% endfor %}
{{ any_dtype.input("mask") }}
{{ any_dtype.input("fill_mask") }}
{{ sl.output("out", dtype, storage) }}

uint batch, head, split;
{% for name in ("query", "key", "value", "mask", "fill_mask", "out") %}
uint {{ name }}_row(uint row) {
    uint operand_head = head{{ " / heads_per_" ~ name if name in ("key", "value") }};
    return {{ name }}_layout[0] + batch * {{ name }}_layout[1] + operand_head * {{ name }}_layout[2]
        + row * {{ name }}_layout[3];
}
{% endfor %}

{% for name in ("mask", "fill_mask") %}
float {{ name }}_at(uint query, uint key, uint end) {
    if (!has_{{ name }}) return 0.0;
    return {{ name }}_load({{ name }}_row(min(query, queries - 1)) + min(key, end - 1));
}
{% endfor %}

float masked_score(float qk, float mask, float fill_mask, uint query, uint key, uint end) {
    float score = sl_round_if(rounds_scaled, sl_round_if(rounds_qk, qk) * scale);
    bool filled = (fill_mask != 0.0) == fills_where;
    if (has_fill_mask && fills_first) score = sl_select(filled, fill, score);
    if (has_mask) {
        float term = mask_dtype != {{ dtypes.bool.code }} ? mask : mask != 0.0 ? 0.0 : -SL_INF;
        score = sl_round_if(rounds_added, score + term);
    }
    if (has_fill_mask && !fills_first) score = sl_select(filled, fill, score);
    return sl_select(key < end && (!causal || key <= query), score, -SL_INF);
}

// The row max, or 0 while every score is masked, so that exp(score - max) is 0 and not NaN.
float safe_max(float row_max) {
    return sl_select(floatBitsToUint(row_max) == 0xff800000u, 0.0, row_max);
}

// The sums of a fully masked row are 0, or NaN where a value is not finite.
vec4 normalized(vec4 sums, float row_sum) {
    return sl_iszero(row_sum) ? (zero_if_masked ? sums : vec4(SL_NAN)) : sums * (1.0 / row_sum);
}

{% include "attention/" ~ path ~ ".glsl" %}

void main() {
    uint tiles = (queries + tile_queries - 1) / tile_queries, group = SL_GROUP_INDEX;
    // With a causal mask the last queries have the most to do, so they start first.
    uint query = (tiles - 1 - group % tiles) * tile_queries;
    head = group / tiles % heads;
    batch = group / tiles / heads % batches;
    split = group / tiles / heads / batches;
    uint end = min((split + 1) * keys_per_split, keys);
    attend(query, split * keys_per_split, causal ? min(end, query + tile_queries) : end);
}
