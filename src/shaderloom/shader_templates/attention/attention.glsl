{#
  softmax(scale * Q K' + mask) V, one tile of keys at a time, with the online softmax of
  FlashAttention (Dao et al., 2022). Each query keeps its row max and row sum so far, and rescales
  its accumulators when the max grows. Each path defines attend().
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/storage/buffer.glsl" as buffer %}
{% import "lib/storage/any_dtype.glsl" as any_dtype %}
{{ sl.header(dtype) }}
{% if path in ("cooperative", "matrix2") %}
{% import "lib/matrices.glsl" as cooperative %}
{{ cooperative.declare(dtype) }}
{% endif %}
#include "lib/math/activations.glsl"

{{ sl.workgroup("group_size", 128) }}
// The range of shapes that this tile is meant for. The shader does not read it.
{{ sl.constant("size_class", 0) }}
{{ sl.constant("tile_queries", 1) }}
{{ sl.constant("key_size", 32) }}
{{ sl.constant("value_size", 32) }}
{{ sl.constant("heads_per_key", 1) }}
{{ sl.constant("heads_per_value", 1) }}
// A plain softmax, as in decomposed attention, gives NaN for a fully masked row.
{{ sl.constant("zero_if_masked", true) }}
// Whether the keys are split over workgroups, whose partial results merge.glsl combines.
{{ sl.constant("splits_keys", false) }}

layout(push_constant) uniform Arguments {
    uint first_group;
    uint queries;
    uint keys;
    uint heads;
    uint batches;
    uint splits;
    float scale;
    // The offset, then the strides of a batch, a head and a row.
{% for name in ("query", "key", "value", "mask", "fill_mask", "out") %}
    uint {{ name }}_layout[4];
{% endfor %}
};

{% for name in ("query", "key", "value") %}
{% if path == "portable" %}
{{ sl.input(name, dtype, storage) }}
{% else %}
{{ buffer.declare(name, dtype, "readonly", raw=true) }}
{% endif %}
{% endfor %}
{{ any_dtype.input("mask") }}
{{ any_dtype.input("fill_mask") }}
{% if path == "matrix2" %}
{{ buffer.declare("out", dtype, "writeonly", raw=true) }}
{% else %}
{{ sl.output("out", dtype, storage) }}
{% endif %}

uint batch, head, split;
{% for name in ("query", "key", "value", "mask", "fill_mask", "out") %}
uint {{ name }}_row(uint row) {
    uint operand_head = head{{ " / heads_per_" ~ name if name in ("key", "value") }};
    return {{ name }}_layout[0] + batch * {{ name }}_layout[1] + operand_head * {{ name }}_layout[2]
        + row * {{ name }}_layout[3];
}
{% endfor %}

{% include "attention/masks.glsl" %}

// The least finite float. A row max that starts there needs no safe_max().
const float LOWEST = -3.4028234664e38;

// The row max, or 0 while every score is masked, so that exp(score - max) is 0 and not NaN.
float safe_max(float row_max) {
    return sl_select(floatBitsToUint(row_max) == 0xff800000u, 0.0, row_max);
}

// The sums of a fully masked row are 0, or NaN where a value is not finite.
vec4 normalized(vec4 sums, float row_sum) {
    return sl_iszero(row_sum) ? (zero_if_masked ? sums : vec4(SL_NAN)) : sums * (1.0 / row_sum);
}

// Sets the keys that this workgroup reads. Every invocation must call it.
void find_keys(uint first_query, out uint key, out uint end) {
    find_key_ranges(first_query);
    // An empty range ends at 1 or more, so that clamping to its last key stays in bounds.
    end = max(seen_by_any.y, 1);
    key = seen_by_any.x < seen_by_any.y ? seen_by_any.x : end;
    if (splits_keys) {
        uint share = (end - key + splits - 1) / splits;
        key = min(key + split * share, end);
        end = min(key + share, end);
    }
}

{% include "attention/" ~ path ~ ".glsl" %}

// Takes the next digit off a mixed-radix index.
uint next_digit(inout uint index, uint radix) {
    uint digit = index % radix;
    index /= radix;
    return digit;
}

void main() {
    // Under a causal mask the last queries have the most to do, so they start first in every head.
    const bool HEADS_FIRST = tile_queries == 1 || causal || HAS_POSITIONS;
    uint count = (queries + tile_queries - 1) / tile_queries, group = SL_GROUP_INDEX, tile = 0;
    head = group;
    batch = split = 0;
    // Decoding one token need not wait for the divisions.
    if (!HEADS_FIRST || group >= heads) {
        if (HEADS_FIRST) head = next_digit(group, heads);
        tile = next_digit(group, count);
        if (!HEADS_FIRST) head = next_digit(group, heads);
        batch = next_digit(group, batches);
        split = group;
    }
    attend((count - 1 - tile) * tile_queries);
}
