{#
  The path of matrix hardware. A subgroup owns a `stack` of matrices. Which invocation holds which of
  their elements is unknown, so scores pass through shared memory for the softmax, where a few lanes
  take each query. Head sizes are multiples of the matrix sizes, and rows lie on 16 bytes.
#}
#extension GL_KHR_shader_subgroup_shuffle : require
#extension GL_KHR_shader_subgroup_vote : require

{{ sl.constant("subgroups", 4) }}
{{ sl.constant("tile_keys", 32) }}
// A CPU gains little from unrolled products, and takes a minute to compile them.
{{ sl.constant("unrolls", true) }}
// Two matrices of queries share each load of keys and values, and a lane then has a whole row.
{{ sl.constant("stack", 1) }}
const uint OWN_ROWS = stack * matrix_m, LANES = group_size / subgroups / OWN_ROWS;
// The runs of eight keys that each lane takes.
const uint RUNS = tile_keys / 8 / LANES, TEXELS = 2 * RUNS;

{% for name in ("key", "value") %}
{% set N = name | upper %}
const uint {{ N }}_RUNS = {{ name }}_size / 8, {{ N }}_PITCH = {{ N }}_RUNS + 1;
const uint {{ N }}_ALL = tile_keys * {{ N }}_RUNS;
const uint {{ N }}_FETCHES = ({{ N }}_ALL + group_size - 1) / group_size;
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
        {{ name }}_tile[row * {{ N }}_PITCH + n % {{ N }}_RUNS] =
            mix(uvec4(0), {{ name }}_fetched[i], bvec4(key + row < end));
    }
{% endfor %}
}

// This lane's scratch row, and its place among the lanes of that row.
uint own_row, lane;

// The first scratch row of the subgroup's m-th matrix.
uint rows_of(uint m) { return (gl_SubgroupID * OWN_ROWS + m * matrix_m) * PITCH; }

// Whether the mask's rows start and end on multiples of 4, so that neighbours share their loads.
{{ sl.constant("mask_by_texel", false) }}
float masks[8 * RUNS];

void fetch_masks(uint query, uint key, uint end) {
    [[unroll]] for (uint i = 0; i < 8 * RUNS; i++) {
        uint first = key + lane * 8 * RUNS + i / 4 * 4;
        uint texel = (mask_row(min(query, queries - 1)) + min(first, end - 4)) / 4;
        masks[i] = mask_by_texel ? mask_load4(texel)[i % 4] : mask_at(query, first + i % 4, end);
    }
}

// Reads this lane's scores, and returns the row's greatest. `plain` says that none is masked.
float read_scores(uint query, uint key, uint end, bool plain, out vec4 scores[TEXELS]) {
    [[unroll]] for (uint t = 0; t < TEXELS; t++) {
        scores[t] = uintBitsToFloat(scratch[own_row + lane * TEXELS + t]);
    }
    if (plain) {
        [[unroll]] for (uint t = 0; t < TEXELS; t++) {
            if (rounds_scores) scores[t] = sl_round_logical(sl_round_logical(scores[t]) * scale);
            else scores[t] *= scale;
        }
    } else {
        [[unroll]] for (uint i = 0; i < 8 * RUNS; i++) {
            uint own_key = key + lane * 8 * RUNS + i;
            scores[i / 4][i % 4] = masked_score(scores[i / 4][i % 4], masks[i], query, own_key, end);
        }
    }
    vec4 peaks = scores[0];
    [[unroll]] for (uint t = 1; t < TEXELS; t++) peaks = max(peaks, scores[t]);
    float greatest = max(max(peaks.x, peaks.y), max(peaks.z, peaks.w));
    [[unroll]] for (uint gap = 1; gap < LANES; gap *= 2) {
        greatest = max(greatest, subgroupShuffleXor(greatest, gap * OWN_ROWS));
    }
    return greatest;
}

// Returns the sum of this lane's weights.
float write_weights(vec4 scores[TEXELS], float centre) {
    vec4 totals = vec4(0);
    [[unroll]] for (uint run = 0; run < RUNS; run++) {
        vec4 low = exp2((scores[2 * run] - centre) * SL_LOG2_E);
        vec4 high = exp2((scores[2 * run + 1] - centre) * SL_LOG2_E);
        totals += low + high;
        scratch[own_row + lane * RUNS + run] = uvec4(pack_elements(low), pack_elements(high));
    }
    return totals.x + totals.y + totals.z + totals.w;
}

{#
  The whole walk is written twice, with and without unrolling, and `unrolls` picks one.
  NVIDIA's driver unrolls no loop that holds a barrier, and keeps matrices in registers only if
  their indices are constant. So such a loop finds its matrix with an inner one.
#}
{% set each = "[[unroll]] for (uint m = 0; m < stack; m++)" %}
{% for hint in ("unroll", "dont_unroll") %}
void attend_{{ hint }}(uint first_query, uint key, uint end) {
    const uint KEY_MATRICES = key_size / matrix_k, VALUE_MATRICES = value_size / matrix_n;
    uint row = gl_SubgroupID * OWN_ROWS + gl_SubgroupInvocationID % OWN_ROWS, query = first_query + row;
    lane = gl_SubgroupInvocationID / OWN_ROWS;
    own_row = row * PITCH;
    fetch(key, end);

    MatrixA own_queries[KEY_MATRICES * stack];
    [[dont_unroll]] for (uint k = 0; k < KEY_MATRICES; k++) {
        uint first = (query_row(min(query, queries - 1)) + k * matrix_k) / 8;
        for (uint run = lane; run < matrix_k / 8; run += LANES) {
            scratch[own_row + run] = query_runs[first + run];
        }
        subgroupBarrier();
        [[{{ hint }}]] for (uint i = 0; i < KEY_MATRICES * stack; i++) {
            if (i / stack == k) coopMatLoad(own_queries[i], scratch, rows_of(i % stack), PITCH, ROW_MAJOR);
        }
        subgroupBarrier();
    }
    float peak = -SL_INF, total = 0.0;
    MatrixC sums[VALUE_MATRICES * stack];
    [[{{ hint }}]] for (uint i = 0; i < VALUE_MATRICES * stack; i++) sums[i] = MatrixC(0.0);

    for (; key < end; key += tile_keys) {
        stage(key, end);
        barrier();
        fetch_masks(query, key, end);
        fetch(key + tile_keys, end);
        [[{{ hint }}]] for (uint n = 0; n < tile_keys; n += matrix_n) {
            MatrixC products[stack];
            {{ each }} products[m] = MatrixC(0.0);
            [[{{ hint }}]] for (uint k = 0; k < KEY_MATRICES; k++) {
                MatrixB own_keys;
                coopMatLoad(own_keys, key_tile, n * KEY_PITCH + k * matrix_k / 8, KEY_PITCH, COLUMN_MAJOR);
                {{ each }} products[m] = coopMatMulAdd(own_queries[k * stack + m], own_keys, products[m]);
            }
            {{ each }} coopMatStore(products[m], scratch, rows_of(m) + n / 4, PITCH, ROW_MAJOR);
        }
        subgroupBarrier();
        vec4 scores[TEXELS];
        bool plain = !has_mask && key + tile_keys <= (causal ? min(end, first_query) : end);
        float greatest = read_scores(query, key, end, plain, scores);
        subgroupBarrier();

        // Weights up to e^4 do no harm, so the sums are seldom rescaled. On a CPU they always are:
        // lavapipe takes subgroupBarrier() for barrier(), which all subgroups must then meet.
        if (!unrolls || subgroupAny(greatest > peak + 4.0)) {
            greatest = max(greatest, peak);
            float fade = sl_exp(peak - centre_of(greatest));
            for (uint texel = lane; texel < matrix_n / 4; texel += LANES) {
                scratch[own_row + texel] = uvec4(floatBitsToUint(fade));
            }
            subgroupBarrier();
            MatrixC fades[stack];
            {{ each }} coopMatLoad(fades[m], scratch, rows_of(m), PITCH, ROW_MAJOR);
            subgroupBarrier();
            [[{{ hint }}]] for (uint i = 0; i < VALUE_MATRICES * stack; i++) {
                sums[i] = sums[i] * fades[i % stack];
            }
            total *= fade;
            peak = greatest;
        }
        total += write_weights(scores, centre_of(peak));
        subgroupBarrier();

        [[{{ hint }}]] for (uint k = 0; k < tile_keys; k += matrix_k) {
            MatrixA weights[stack];
            {{ each }} coopMatLoad(weights[m], scratch, rows_of(m) + k / 8, PITCH, ROW_MAJOR);
            [[{{ hint }}]] for (uint n = 0; n < VALUE_MATRICES; n++) {
                MatrixB values;
                coopMatLoad(values, value_tile, k * VALUE_PITCH + n * matrix_n / 8, VALUE_PITCH, ROW_MAJOR);
                {{ each }} sums[n * stack + m] = coopMatMulAdd(weights[m], values, sums[n * stack + m]);
            }
        }
        barrier();
    }

    [[{{ hint }}]] for (uint gap = 1; gap < LANES; gap *= 2) {
        total += subgroupShuffleXor(total, gap * OWN_ROWS);
    }
    [[dont_unroll]] for (uint n = 0; n < VALUE_MATRICES; n++) {
        [[{{ hint }}]] for (uint i = 0; i < VALUE_MATRICES * stack; i++) {
            if (i / stack == n) coopMatStore(sums[i], scratch, rows_of(i % stack), PITCH, ROW_MAJOR);
        }
        subgroupBarrier();
        for (uint texel = lane; texel < matrix_n / 4; texel += LANES) {
            vec4 result = normalized(uintBitsToFloat(scratch[own_row + texel]), total);
            if (query < queries) out_store4((out_row(query) + n * matrix_n) / 4 + texel, result);
        }
        subgroupBarrier();
    }
}
{% endfor %}

void attend(uint first_query, uint key, uint end) {
    if (unrolls) attend_unroll(first_query, key, end);
    else attend_dont_unroll(first_query, key, end);
}
