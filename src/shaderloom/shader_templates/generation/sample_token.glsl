{#
  One row of logits to a workgroup, with no sort. A radix select finds the last token that top-k
  keeps, and another the last that top-p keeps. The Gumbel-max trick then draws from those kept.
  Histograms hold integers, so the order of the atomics changes nothing.
#}
{% import "lib/sl.glsl" as sl %}
{{ sl.header(dtype) }}
#include "lib/math/exponential.glsl"
#include "lib/random.glsl"

{{ sl.workgroup("group_size", 128) }}
layout(push_constant) uniform Arguments { uint first_group; uint vocabulary; };

{{ sl.input("logits", dtype) }}
// For each row: the bits of 1 / temperature and of top_p, top_k, the seed, and two counters.
{{ sl.input("settings", "int32") }}
// -1 where a row has a NaN, +inf, or nothing but -inf.
{{ sl.output("out", "int32") }}

// A rank orders tokens: by the key of a logit or a score, and then by index.
bool is_below(uvec2 a, uvec2 b) { return a.x < b.x || (a.x == b.x && a.y < b.y); }
{{ sl.reduction("group_max", "uvec2", "is_below(a, b) ? b : a") }}
{{ sl.reduction("group_sum", "float", "a + b") }}

const uint BINS = 2048, BLOCK_BINS = 32, BLOCKS = BINS / BLOCK_BINS;
const uint MINUS_INF = 0x007fffffu, PLUS_INF = 0xff800000u;
// A probability of 1 in fixed point.
const float WHOLE = 2147483648.0;
shared uint bins[BINS], block_sums[BLOCKS];

uint row;
float inverse_temperature, row_max, mass_scale;
uvec2 lowest_kept = uvec2(MINUS_INF + 1, 0);

// Integers in the order of the floats. Both zeros have one key, and NaN has the greatest.
uint key_of(float x) {
    uint bits = floatBitsToUint(x), size = bits & 0x7fffffffu;
    return size > 0x7f800000u ? ~0u : size == 0 || size == bits ? size | 0x80000000u : ~bits;
}

float logit_of(uint key) { return uintBitsToFloat(key >> 31 == 1 ? key & 0x7fffffffu : ~key); }

float log_weight(uint key) {
    precise float scaled = max(logit_of(key) - row_max, -3e38) * inverse_temperature;
    return max(scaled, -1e30);
}

// The keys of four tokens. Those past the end are -inf.
uvec4 keys_from(uint first) {
    uvec4 keys;
{% for i in range(4) %}
    keys[{{ i }}] = key_of(logits_load(row * vocabulary + min(first + {{ i }}, vocabulary - 1)));
{% endfor %}
    return mix(uvec4(MINUS_INF), keys, lessThan(first + uvec4(0, 1, 2, 3), uvec4(vocabulary)));
}

{# Runs a statement on the `rank` of each token that is kept so far. `before` runs once for four. #}
{% macro for_kept(statement, before="") %}
    for (uint first = 4 * gl_LocalInvocationID.x; first < vocabulary; first += 4 * group_size) {
        uvec4 keys = keys_from(first);
        if (all(lessThan(keys, lowest_kept.xxxx))) continue;
        {{ before }}
        uvec2 rank;
{% for i in range(4) %}
        rank = uvec2(keys[{{ i }}], first + {{ i }});
        if (!is_below(rank, lowest_kept)) {{ statement }};
{% endfor %}
    }
{%- endmacro %}

// Digit 0 is the highest. A key has three, and an index has two.
uint shift_of(uint digit) { return digit == 0 ? 22 : digit == 1 || digit == 3 ? 11 : 0; }

void count(uvec2 rank, uvec2 prefix, uvec2 known, uint digit, bool by_mass) {
    if ((rank & known) != prefix) return;
    uint amount = by_mass ? uint(sl_exp(log_weight(rank.x)) * mass_scale + 0.5) : 1;
    uint bin = ((digit < 3 ? rank.x : rank.y) >> shift_of(digit)) % BINS;
    if (amount > 0) atomicAdd(bins[bin], amount);
}

// The bin at which the sum from the top reaches `wanted`, which loses what lies above that bin.
// It is bin 0 if the sum falls short.
uint find_bin(inout uint wanted) {
    barrier();
    if (gl_LocalInvocationID.x < BLOCKS) {
        uint sum = 0, id = gl_LocalInvocationID.x;
        // Each starts in another bank of shared memory.
        for (uint i = 0; i < BLOCK_BINS; i++) sum += bins[id * BLOCK_BINS + (id + i) % BLOCK_BINS];
        block_sums[id] = sum;
    }
    barrier();
    uint block = BLOCKS - 1;
    for (; block > 0 && block_sums[block] < wanted; block--) wanted -= block_sums[block];
    uint bin = (block + 1) * BLOCK_BINS - 1;
    for (; bin % BLOCK_BINS > 0 && bins[bin] < wanted; bin--) wanted -= bins[bin];
    barrier();
    return bin;
}

// Keeps the fewest tokens from the top whose count, or mass, reaches `wanted`. As in transformers,
// a count keeps all tokens that tie with the last, and a mass does not.
void keep_top(uint wanted, bool by_mass) {
    uvec2 prefix = uvec2(0), known = uvec2(0);
    [[dont_unroll]] for (uint digit = 0; digit < (by_mass ? 5 : 3); digit++) {
        for (uint i = gl_LocalInvocationID.x; i < BINS; i += group_size) bins[i] = 0;
        barrier();
{{ for_kept("count(rank, prefix, known, digit, by_mass)") }}
        uvec2 place = (digit < 3 ? uvec2(1, 0) : uvec2(0, 1)) << shift_of(digit);
        prefix |= find_bin(wanted) * place;
        known |= (BINS - 1) * place;
    }
    if (is_below(lowest_kept, prefix)) lowest_kept = prefix;
}

// -log(-log(1 - u)). The draws that win have u near 0, where a float keeps all 32 bits.
float gumbel(uint word) {
    return -sl_log(-sl_log1p(-min((float(word) + 0.5) / 4294967296.0, 0.99999994)));
}

// Of equal keys the first index wins, as in argmax.
void contend(inout uvec2 best, uint key, uint index) {
    if (is_below(best, uvec2(key, ~index))) best = uvec2(key, ~index);
}

uint setting(uint i) { return uint(settings_load(7 * row + i)); }

uint draw() {
    uvec2 best = uvec2(0);
{{ for_kept("contend(best, rank.x, rank.y)") }}
    best = group_max(best);
    if (best.x <= MINUS_INF || best.x >= PLUS_INF) return ~0u;
    // The bits of +inf stand for a temperature of 0.
    if (setting(0) == 0x7f800000u) return ~best.y;
    row_max = logit_of(best.x);
    inverse_temperature = uintBitsToFloat(setting(0));

    float top_p = uintBitsToFloat(setting(1));
    if (setting(2) < vocabulary) keep_top(setting(2), false);
    if (top_p < 1.0) {
        float sum = 0.0;
{{ for_kept("sum += sl_exp(log_weight(rank.x))") }}
        mass_scale = WHOLE / group_sum(sum);
        keep_top(max(uint(top_p * WHOLE), 1), true);
    }

    uvec2 seed = uvec2(setting(3), setting(4)), counters = uvec2(setting(5), setting(6));
    best = uvec2(0);
{{ for_kept("contend(best, key_of(log_weight(rank.x) + gumbel(words[rank.y % 4])), rank.y)",
            "uvec4 words = sl_philox(uvec4(first / 4, counters, 0), seed);") }}
    return ~group_max(best).y;
}

void main() {
    row = SL_GROUP_INDEX;
    uint token = draw();
    if (gl_LocalInvocationID.x == 0) out_store(row, int(token));
}
