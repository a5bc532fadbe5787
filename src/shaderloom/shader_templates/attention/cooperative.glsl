{#
  The path of matrix hardware. A subgroup owns one row of matrices. Which invocation holds which of
  their elements is unknown, so scores pass through shared memory for the softmax, where a few lanes
  take each query. Head sizes are multiples of the matrix sizes, and rows lie on 16 bytes.
#}
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

layout(constant_id = {{ next_constant_id() }}) const uint subgroups = 4;
layout(constant_id = {{ next_constant_id() }}) const uint tile_keys = 32;
const uint SUBGROUP = group_size / subgroups, LANES = SUBGROUP / matrix_m;
// The runs of eight keys that each lane takes.
const uint RUNS = tile_keys / 8 / LANES;

{% for name in ("key", "value") %}
{% set N = name | upper %}
const uint {{ N }}_RUNS = {{ name }}_size / 8, {{ N }}_PITCH = {{ N }}_RUNS + 1;
const uint {{ N }}_ALL = tile_keys * {{ N }}_RUNS, {{ N }}_FETCHES = ({{ N }}_ALL + group_size - 1) / group_size;
shared uvec4 {{ name }}_tile[tile_keys * {{ N }}_PITCH];
uvec4 {{ name }}_fetched[{{ N }}_FETCHES];
{% endfor %}
// Each subgroup's scratch rows hold in turn its queries, scores, weights, fades and results.
const uint PITCH = tile_keys / 4 + 1;
shared uvec4 scratch[tile_queries * PITCH];

void fetch(uint key, uint end) {
{% for name in ("key", "value") %}
{% set N = name | upper %}
    [[unroll]] for (uint i = 0; i < {{ N }}_FETCHES; i++) {
        uint n = gl_LocalInvocationID.x + i * group_size, row = min(key + n / {{ N }}_RUNS, end - 1);
        {{ name }}_fetched[i] = {{ name }}_runs[{{ name }}_row(row) / 8 + n % {{ N }}_RUNS];
    }
{% endfor %}
}

void stage(uint key, uint end) {
{% for name in ("key", "value") %}
{% set N = name | upper %}
    [[unroll]] for (uint i = 0; i < {{ N }}_FETCHES; i++) {
        uint n = gl_LocalInvocationID.x + i * group_size, row = n / {{ N }}_RUNS;
        if ({{ N }}_ALL % group_size != 0 && n >= {{ N }}_ALL) continue;
        {{ name }}_tile[row * {{ N }}_PITCH + n % {{ N }}_RUNS] = mix(uvec4(0), {{ name }}_fetched[i], bvec4(key + row < end));
    }
{% endfor %}
}

// The subgroup's first scratch row, this lane's row, and its place among the lanes of that row.
uint own_rows, own_row, lane;
float peak, total;
MatrixA own_queries[key_size / matrix_k];
MatrixC sums[value_size / matrix_n];

void load_queries(uint query) {
    [[unroll]] for (uint k = 0; k < own_queries.length(); k++) {
        for (uint run = lane; run < matrix_k / 8; run += LANES) {
            scratch[own_row + run] = query_runs[query_row(min(query, queries - 1)) / 8 + k * matrix_k / 8 + run];
        }
        subgroupBarrier();
        coopMatLoad(own_queries[k], scratch, own_rows, PITCH, ROW_MAJOR);
        subgroupBarrier();
    }
}

void score() {
    [[unroll]] for (uint n = 0; n < tile_keys; n += matrix_n) {
        MatrixC products = MatrixC(0.0);
        [[unroll]] for (uint k = 0; k < own_queries.length(); k++) {
            MatrixB key;
            coopMatLoad(key, key_tile, n * KEY_PITCH + k * matrix_k / 8, KEY_PITCH, COLUMN_MAJOR);
            products = coopMatMulAdd(own_queries[k], key, products);
        }
        coopMatStore(products, scratch, own_rows + n / 4, PITCH, ROW_MAJOR);
    }
    subgroupBarrier();
}

void fade_sums(float fade) {
    for (uint texel = lane; texel < matrix_n / 4; texel += LANES) {
        scratch[own_row + texel] = uvec4(floatBitsToUint(fade));
    }
    subgroupBarrier();
    MatrixC fades;
    coopMatLoad(fades, scratch, own_rows, PITCH, ROW_MAJOR);
    [[unroll]] for (uint n = 0; n < sums.length(); n++) sums[n] = sums[n] * fades;
    total *= fade;
    subgroupBarrier();
}

// Replaces the scores with their weights. `plain` says that nothing in the tile is masked.
void weigh(uint query, uint key, uint end, bool plain) {
    vec4 scores[2 * RUNS];
    [[unroll]] for (uint t = 0; t < 2 * RUNS; t++) {
        scores[t] = uintBitsToFloat(scratch[own_row + lane * 2 * RUNS + t]);
    }
    if (plain) {
        [[unroll]] for (uint t = 0; t < 2 * RUNS; t++) scores[t] *= scale;
    } else {
        [[unroll]] for (uint i = 0; i < 8 * RUNS; i++) {
            scores[i / 4][i % 4] = masked_score(scores[i / 4][i % 4], query, key + lane * 8 * RUNS + i, end);
        }
    }
    vec4 peaks = scores[0];
    [[unroll]] for (uint t = 1; t < 2 * RUNS; t++) peaks = max(peaks, scores[t]);
    float greatest = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
    [[unroll]] for (uint gap = matrix_m; gap < SUBGROUP; gap *= 2) {
        greatest = max(greatest, subgroupShuffleXor(greatest, gap));
    }
    subgroupBarrier();

    // Weights up to e^4 do no harm, so the sums are seldom rescaled.
    if (subgroupAny(greatest > peak + 4.0)) {
        greatest = max(greatest, peak);
        fade_sums(sl_exp(peak - centre_of(greatest)));
        peak = greatest;
    }
    float centre = centre_of(peak);
    vec4 totals = vec4(0);
    [[unroll]] for (uint run = 0; run < RUNS; run++) {
        vec4 low = exp2((scores[2 * run] - centre) * SL_LOG2_E);
        vec4 high = exp2((scores[2 * run + 1] - centre) * SL_LOG2_E);
        totals += low + high;
        scratch[own_row + lane * RUNS + run] = uvec4(pack_elements(low), pack_elements(high));
    }
    total += totals.x + totals.y + totals.z + totals.w;
    subgroupBarrier();
}

void add_values() {
    [[unroll]] for (uint k = 0; k < tile_keys; k += matrix_k) {
        MatrixA weights;
        coopMatLoad(weights, scratch, own_rows + k / 8, PITCH, ROW_MAJOR);
        [[unroll]] for (uint n = 0; n < sums.length(); n++) {
            MatrixB value;
            coopMatLoad(value, value_tile, k * VALUE_PITCH + n * matrix_n / 8, VALUE_PITCH, ROW_MAJOR);
            sums[n] = coopMatMulAdd(weights, value, sums[n]);
        }
    }
}

void attend(uint first_query, uint key, uint end) {
    uint row = gl_SubgroupID * matrix_m + gl_SubgroupInvocationID % matrix_m, query = first_query + row;
    lane = gl_SubgroupInvocationID / matrix_m;
    own_rows = gl_SubgroupID * matrix_m * PITCH;
    own_row = row * PITCH;
    peak = -SL_INF;
    total = 0.0;
    [[unroll]] for (uint n = 0; n < sums.length(); n++) sums[n] = MatrixC(0.0);
    fetch(key, end);
    load_queries(query);

    for (; key < end; key += tile_keys) {
        stage(key, end);
        barrier();
        fetch(key + tile_keys, end);
        score();
        weigh(query, key, end, !has_mask && key + tile_keys <= (causal ? min(end, first_query) : end));
        add_values();
        barrier();
    }

    [[unroll]] for (uint gap = matrix_m; gap < SUBGROUP; gap *= 2) total += subgroupShuffleXor(total, gap);
    [[unroll]] for (uint n = 0; n < sums.length(); n++) {
        coopMatStore(sums[n], scratch, own_rows, PITCH, ROW_MAJOR);
        subgroupBarrier();
        for (uint texel = lane; texel < matrix_n / 4 && query < queries; texel += LANES) {
            vec4 result = normalized(uintBitsToFloat(scratch[own_row + texel]), total);
            out_store4((out_row(query) + n * matrix_n) / 4 + texel, result);
        }
        subgroupBarrier();
    }
}
