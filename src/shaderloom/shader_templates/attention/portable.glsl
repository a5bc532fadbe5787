{#
  For the scores an invocation takes one key. For the values it takes four of their columns, in a
  slice of the keys. With one query a workgroup, this is the path of decoding.
#}
// Whether every row of every operand starts on a texel and is whole texels long.
{{ sl.constant("whole_texels", true) }}
// Whether workgroups share the keys out, and leave their sums to merge.glsl.
{{ sl.constant("splits_keys", false) }}
{{ sl.output("partials", dtypes.float32) }}

const uint KEY_TEXELS = (key_size + 3) / 4, VALUE_TEXELS = (value_size + 3) / 4;
const uint SLICES = group_size / VALUE_TEXELS, PEAK_LANES = 8;
// One query has little to compute, and waits less with several loads in flight.
const uint LOADS = tile_queries == 1 && whole_texels ? 4 : 1;
const uint KEY_LOADS = KEY_TEXELS % LOADS == 0 ? LOADS : 1;
shared vec4 own_queries[tile_queries * KEY_TEXELS];
shared float weights[tile_queries * group_size];
shared float lane_peaks[tile_queries * PEAK_LANES];
shared float peaks[tile_queries], fades[tile_queries];
shared vec4 slice_sums[group_size];
shared float slice_totals[SLICES];

{% for name, size in (("query", "key_size"), ("key", "key_size"), ("value", "value_size")) %}
vec4 {{ name }}_texel(uint row, uint texel) {
    uint first = {{ name }}_row(row);
    if (whole_texels) return {{ name }}_load4(first / 4 + texel);
    vec4 v;
    [[unroll]] for (uint i = 0; i < 4; i++) {
        v[i] = mix(0.0, {{ name }}_load(first + min(4 * texel + i, {{ size }} - 1)),
                   4 * texel + i < {{ size }});
    }
    return v;
}
{% endfor %}

void store(uint query, uint texel, vec4 sums, float total, float peak) {
    if (splits_keys) {
        // A row of partials is its sums, then a texel with its peak and total.
        uint first = (((split * batches + batch) * heads + head) * queries + query) * (VALUE_TEXELS + 1);
        partials_texels[first + texel] = sums;
        if (texel == 0) partials_texels[first + VALUE_TEXELS] = vec4(peak, total, 0, 0);
        return;
    }
    vec4 result = normalized(sums, total);
{% if storage == "buffer" %}
    if (whole_texels) out_store4(out_row(query) / 4 + texel, result);
    [[unroll]] for (uint i = 0; i < 4; i++) {
        if (!whole_texels && 4 * texel + i < value_size) {
            out_store(out_row(query) + 4 * texel + i, result[i]);
        }
    }
{% else %}
    // A texture result is whole texels, even where the operands are views that are not.
    out_store4(out_row(query) / 4 + texel, result);
{% endif %}
}

// Turns the tile's scores, in `weights`, into each query's new peak and the fade of its old sums.
void raise_peaks(uint id) {
    barrier();
    if (id < tile_queries * PEAK_LANES) {
        uint first = id / PEAK_LANES * group_size + id % PEAK_LANES;
        float peak = weights[first];
        for (uint i = PEAK_LANES; i < group_size; i += PEAK_LANES) peak = max(peak, weights[first + i]);
        lane_peaks[id] = peak;
    }
    barrier();
    if (id < tile_queries) {
        float peak = peaks[id];
        for (uint i = 0; i < PEAK_LANES; i++) peak = max(peak, lane_peaks[id * PEAK_LANES + i]);
        fades[id] = sl_exp(peaks[id] - centre_of(peak));
        peaks[id] = peak;
    }
    barrier();
}

void attend(uint query, uint key, uint end) {
    uint id = gl_LocalInvocationID.x, texel = id % VALUE_TEXELS, slice = id / VALUE_TEXELS;
    for (uint i = id; i < tile_queries * KEY_TEXELS; i += group_size) {
        own_queries[i] = query_texel(min(query + i / KEY_TEXELS, queries - 1), i % KEY_TEXELS);
    }
    if (id < tile_queries) peaks[id] = -SL_INF;
    float totals[tile_queries], products[tile_queries];
    vec4 sums[tile_queries];
    [[unroll]] for (uint q = 0; q < tile_queries; q++) {
        totals[q] = 0.0;
        sums[q] = vec4(0);
    }

    for (; key < end; key += group_size) {
        barrier();
        [[unroll]] for (uint q = 0; q < tile_queries; q++) products[q] = 0.0;
        [[dont_unroll]] for (uint first = 0; first < KEY_TEXELS; first += KEY_LOADS) {
            [[unroll]] for (uint i = 0; i < KEY_LOADS; i++) {
                vec4 k = key_texel(min(key + id, end - 1), first + i);
                [[unroll]] for (uint q = 0; q < tile_queries; q++) {
                    products[q] += dot(own_queries[q * KEY_TEXELS + first + i], k);
                }
            }
        }
        [[unroll]] for (uint q = 0; q < tile_queries; q++) {
            float mask = mask_at(query + q, key + id, end);
            weights[q * group_size + id] = masked_score(products[q], mask, query + q, key + id, end);
        }
        raise_peaks(id);
        [[dont_unroll]] for (uint q = 0; q < tile_queries; q++) {
            weights[q * group_size + id] = sl_exp(weights[q * group_size + id] - centre_of(peaks[q]));
        }
        [[unroll]] for (uint q = 0; q < tile_queries; q++) {
            sums[q] *= fades[q];
            totals[q] *= fades[q];
        }
        barrier();
        uint count = slice < SLICES ? min(end - key, group_size) : 0;
        [[dont_unroll]] for (uint first = slice; first < count; first += LOADS * SLICES) {
            [[unroll]] for (uint i = 0; i < LOADS; i++) {
                bool real = first + i * SLICES < count;
                uint at = real ? first + i * SLICES : first;
                vec4 v = mix(vec4(0), value_texel(key + at, texel), bvec4(real));
                [[unroll]] for (uint q = 0; q < tile_queries; q++) {
                    float weight = mix(0.0, weights[q * group_size + at], real);
                    sums[q] = fma(vec4(weight), v, sums[q]);
                    totals[q] += weight;
                }
            }
        }
    }

    [[dont_unroll]] for (uint q = 0; q < min(tile_queries, queries - query); q++) {
        vec4 sum = sums[0];
        float total = totals[0];
        // Moving the rest up, rather than indexing them, keeps them in registers.
        [[unroll]] for (uint i = 1; i < tile_queries; i++) {
            sums[i - 1] = sums[i];
            totals[i - 1] = totals[i];
        }
        barrier();
        slice_sums[id] = sum;
        if (texel == 0 && slice < SLICES) slice_totals[slice] = total;
        barrier();
        if (slice == 0) {
            [[dont_unroll]] for (uint i = 1; i < SLICES; i++) {
                sum += slice_sums[i * VALUE_TEXELS + texel];
                total += slice_totals[i];
            }
            store(query + q, texel, sum, total, peaks[q]);
        }
    }
}
