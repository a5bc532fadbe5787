{#
  Which keys each query sees, and what its scores become. `mask` holds a boolean or an addend for
  each score; or else an integer for each query, its position, from which a range of keys follows.
#}
{{ sl.constant("causal", false) }}
{{ sl.constant("has_mask", false) }}
// The width in which positions wrap around: 32 or 64, or 0 if there are none.
{{ sl.constant("position_bits", 0) }}
// A query sees the keys up to (position + position_offset) - lag: all, or the last `window`.
{{ sl.constant("position_offset", 0, "int") }}
{{ sl.constant("lag", 0, "int") }}
{{ sl.constant("window", 0) }}
// A mask made from position - key (1) or key - position (-1) turns over where that wraps around.
{{ sl.constant("difference", 0, "int") }}
// Above 0, a scaled score becomes softcap * tanh(score / softcap), as in Gemma 2.
{{ sl.constant("softcap", 0.0) }}
// The rest reproduce decomposed attention. 16-bit scores are rounded, and may overflow, after the
// matmul, the scale and the added mask.
{{ sl.constant("rounds_qk", false) }}
{{ sl.constant("rounds_scaled", false) }}
{{ sl.constant("rounds_added", false) }}
// `fill` replaces the scores at which fill_mask equals `fills_where`, before or after the addition.
{{ sl.constant("has_fill_mask", false) }}
{{ sl.constant("fills_where", false) }}
{{ sl.constant("fills_first", false) }}
{{ sl.constant("fill", 0.0) }}

const bool HAS_POSITIONS = position_bits != 0;

// The first key that a query sees, and the one after its last.
uvec2 keys_seen_by(uint query) {
    if (!HAS_POSITIONS) return uvec2(0, causal ? min(query + 1, keys) : keys);
    // In two words, since the device may lack 64-bit integers.
    const bool WIDE = mask_dtype == {{ dtypes.int64.code }};
    uint i = mask_row(min(query, queries - 1)), low = mask_[WIDE ? 2 * i : i], carry;
    int high = int(low) >> 31;
    if (WIDE) high = int(mask_[2 * i + 1]);
    low = uaddCarry(low, uint(position_offset), carry);
    high = position_bits == 32 ? int(low) >> 31 : high + (position_offset >> 31) + int(carry);

    // With no branch, so that decoding's other loads are not put off until this one is done.
    const int FAR = 1 << 30;
    int position = mix((high >> 31 | 1) * FAR, clamp(int(low), -FAR, FAR), high == int(low) >> 31);
    int end = position - lag + 1;
    uvec2 range = uvec2(clamp(ivec2(window == 0 ? 0 : end - int(window), end), 0, int(keys)));
    if (difference == 0) return range;
    uint above_least = position_bits == 32 ? low ^ 0x80000000u : mix(keys, low, high == 1 << 31);
    return mix(range, uvec2(above_least + uint(difference > 0), keys), bvec2(above_least < keys));
}

const bool SHARES_RANGES = HAS_POSITIONS && tile_queries > 1;
shared uvec2 key_ranges[SHARES_RANGES ? tile_queries : 1];
shared uint range_bounds[4];
// The ranges of keys that some query of this tile sees, and that all of them see.
uvec2 seen_by_any, seen_by_all;

void find_key_ranges(uint first_query) {
    if (!SHARES_RANGES) {
        seen_by_all = keys_seen_by(first_query);
        seen_by_any = keys_seen_by(first_query + tile_queries - 1);
        return;
    }
    uint id = gl_LocalInvocationID.x;
    if (id < 4) range_bounds[id] = id % 3 == 0 ? keys : 0;
    barrier();
    for (uint row = id; row < tile_queries; row += group_size) {
        uvec2 range = keys_seen_by(first_query + row);
        key_ranges[row] = range;
        if (range.x < range.y) {
            atomicMin(range_bounds[0], range.x);
            atomicMax(range_bounds[1], range.y);
        }
        atomicMax(range_bounds[2], range.x);
        atomicMin(range_bounds[3], range.y);
    }
    barrier();
    seen_by_any = uvec2(range_bounds[0], range_bounds[1]);
    seen_by_all = uvec2(range_bounds[2], range_bounds[3]);
}

// Whether every score of `count` keys needs no more than scaled_score().
bool is_unmasked(uint key, uint count, uint end) {
    return !has_mask && !has_fill_mask && softcap == 0.0
        && key >= seen_by_all.x && key + count <= min(seen_by_all.y, end);
}

{% for name in ("mask", "fill_mask") %}
// The stride of a key: 0 if the mask is broadcast along them.
{{ sl.constant(name ~ "_step", 1) }}
float {{ name }}_at(uint query, uint key, uint end) {
    if (!has_{{ name }}) return 0.0;
    uint first = {{ name }}_row(min(query, queries - 1));
    return {{ name }}_load(first + min(key, end - 1) * {{ name }}_step);
}
{% endfor %}

float scaled_score(float qk) {
    return sl_round_if(rounds_scaled, sl_round_if(rounds_qk, qk) * scale);
}

float masked_score(float qk, float mask, float fill_mask, uint query, uint key, uint end) {
    float score = scaled_score(qk);
    if (softcap != 0.0) score = softcap * sl_tanh(score * (1.0 / softcap));
    bool filled = (fill_mask != 0.0) == fills_where;
    if (has_fill_mask && fills_first) score = sl_select(filled, fill, score);
    if (has_mask) {
        float term = mask_dtype != {{ dtypes.bool.code }} ? mask : mask != 0.0 ? 0.0 : -SL_INF;
        score = sl_round_if(rounds_added, score + term);
    }
    if (has_fill_mask && !fills_first) score = sl_select(filled, fill, score);
    bool seen = key < end && (!causal || key <= query);
    if (SHARES_RANGES) {
        uvec2 range = key_ranges[query % tile_queries];
        seen = seen && key >= range.x && key < range.y;
    }
    return sl_select(seen, score, -SL_INF);
}
