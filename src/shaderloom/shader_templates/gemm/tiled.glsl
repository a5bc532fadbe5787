{# The portable path. Each invocation accumulates 4 x 4 blocks, spread evenly over the tile. #}
{% import "gemm/pipeline.glsl" as pipeline %}
{{ pipeline.constants() }}
// The number of invocations along N.
{{ sl.constant("lanes_n", 8) }}
const uint THREADS_M = group_size / lanes_n;
const uint BLOCKS_M = tile_m / 4 / THREADS_M, BLOCKS_N = tile_n / 4 / lanes_n;

{% for name, size in (("a", "tile_m"), ("b", "tile_n")) %}
{% set N = name | upper %}
// A shared tile is [k][mn]. The padding avoids bank conflicts in transposing stores.
const uint {{ N }}_PITCH = {{ size }} / 4 + 1;
const uint {{ N }}_FETCHES = {{ size }} * tile_k / 4 / group_size;
shared {{ T4 }} {{ name }}_tiles[stages * tile_k * {{ N }}_PITCH];
{{ T4 }} {{ name }}_fetched[{{ N }}_FETCHES];

// The (mn, k) within the tile of this invocation's i-th fetch.
uvec2 {{ name }}_fetch_position(uint i) {
    uint n = gl_LocalInvocationID.x + i * group_size;
    if ({{ name }}_along_k) return uvec2(n / (tile_k / 4), n % (tile_k / 4) * 4);
    return uvec2(n % ({{ size }} / 4) * 4, n / ({{ size }} / 4));
}
{% endfor %}

void fetch(uint row, uint column, uint k) {
{% for name, first in (("a", "row"), ("b", "column")) %}
    [[unroll]] for (uint i = 0; i < {{ name | upper }}_FETCHES; i++) {
        uvec2 at = {{ name }}_fetch_position(i);
        {{ name }}_fetched[i] = {{ name }}_get4({{ first }} + at.x, k + at.y);
    }
{% endfor %}
}

void store_tiles(uint slot) {
{% for name in "ab" %}
    [[unroll]] for (uint i = 0; i < {{ name | upper }}_FETCHES; i++) {
        uvec2 at = {{ name }}_fetch_position(i);
        uint first = (slot * tile_k + at.y) * {{ name | upper }}_PITCH + at.x / 4;
        if (!{{ name }}_along_k) {
            {{ name }}_tiles[first] = {{ name }}_fetched[i];
            continue;
        }
        [[unroll]] for (uint k = 0; k < 4; k++) {
            {{ name }}_tiles[first + k * {{ name | upper }}_PITCH][at.x % 4] =
                {{ name }}_fetched[i][k];
        }
    }
{% endfor %}
}

void multiply_tile(uint row, uint column, uint k, uint end) {
    // A subgroup covers a patch eight invocations wide, so that it reads little of either tile.
    uint id = gl_LocalInvocationID.x;
    uint thread_m = id / 8 % THREADS_M, thread_n = id / (8 * THREADS_M) * 8 + id % 8;
    const uint VECTORS = BLOCKS_M * 4 * BLOCKS_N;
    {{ T4 }} sums[VECTORS];
    [[unroll]] for (uint i = 0; i < VECTORS; i++) sums[i] = {{ T4 }}(0);

{% call(hint) pipeline.k_loop("tile_k") %}
            uint at = slot * tile_k + step;
            {{ T4 }} b[BLOCKS_N];
            [[unroll]] for (uint n = 0; n < BLOCKS_N; n++) {
                b[n] = b_tiles[at * B_PITCH + n * lanes_n + thread_n];
            }
            [[unroll]] for (uint m = 0; m < BLOCKS_M; m++) {
                {{ T4 }} a = a_tiles[at * A_PITCH + m * THREADS_M + thread_m];
                [[unroll]] for (uint i = 0; i < 4 * BLOCKS_N; i++) {
                    uint index = m * 4 * BLOCKS_N + i;
                    sums[index] = multiply_add(a[i / BLOCKS_N], b[i % BLOCKS_N], sums[index]);
                }
            }
{% endcall %}

    // Looping over a copy emits the epilogue only once, and lets `sums` stay in registers.
    {{ T4 }} results[VECTORS];
    [[unroll]] for (uint i = 0; i < VECTORS; i++) results[i] = sums[i];
    [[dont_unroll]] for (uint i = 0; i < VECTORS; i++) {
        uint m = i / BLOCKS_N, n = i % BLOCKS_N;
        uint out_row = row + (m / 4 * THREADS_M + thread_m) * 4 + m % 4;
        emit(out_row, column + (n * lanes_n + thread_n) * 4, results[i]);
    }
}
