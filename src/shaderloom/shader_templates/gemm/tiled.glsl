{# The portable path. An invocation holds blocks of 4 x 4 sums, spread evenly over the tile. #}
{% import "gemm/pipeline.glsl" as pipeline %}
{{ pipeline.constants() }}
// The invocations across a tile.
{{ sl.constant("lanes_n", 8) }}
const uint LANES_M = group_size / lanes_n;
const uint BLOCKS_M = tile_m / 4 / LANES_M, BLOCKS_N = tile_n / 4 / lanes_n;

{% for name, size in (("a", "tile_m"), ("b", "tile_n")) %}
{% set N = name | upper %}
// For each k, the tile's lines. The padding spreads transposing stores over the banks.
const uint {{ N }}_PITCH = {{ size }} / 4 + 1, {{ N }}_FETCHES = {{ size }} * tile_k / 4 / group_size;
shared {{ T4 }} {{ name }}_tiles[stages * tile_k * {{ N }}_PITCH];
{{ T4 }} {{ name }}_fetched[{{ N }}_FETCHES];

// The line and the k, within the tile, of an invocation's i-th fetch.
uvec2 {{ name }}_share(uint i) {
    uint n = gl_LocalInvocationID.x + i * group_size;
    if ({{ name }}_along_k) return uvec2(n / (tile_k / 4), n % (tile_k / 4) * 4);
    return uvec2(n % ({{ size }} / 4) * 4, n / ({{ size }} / 4));
}
{% endfor %}

void fetch(uint row, uint column, uint k) {
{% for name, first in (("a", "row"), ("b", "column")) %}
    [[unroll]] for (uint i = 0; i < {{ name | upper }}_FETCHES; i++) {
        uvec2 at = {{ name }}_share(i);
        {{ name }}_fetched[i] = {{ name }}_four({{ first }} + at.x, k + at.y);
    }
{% endfor %}
}

void stage(uint side) {
{% for name in "ab" %}
    [[unroll]] for (uint i = 0; i < {{ name | upper }}_FETCHES; i++) {
        uvec2 at = {{ name }}_share(i);
        uint first = (side * tile_k + at.y) * {{ name | upper }}_PITCH + at.x / 4;
        if (!{{ name }}_along_k) {
            {{ name }}_tiles[first] = {{ name }}_fetched[i];
            continue;
        }
        [[unroll]] for (uint k = 0; k < 4; k++) {
            {{ name }}_tiles[first + k * {{ name | upper }}_PITCH][at.x % 4] = {{ name }}_fetched[i][k];
        }
    }
{% endfor %}
}

void multiply_tile(uint row, uint column, uint k, uint end) {
    // Neighbours form patches eight lanes wide, so that a subgroup reads little of either tile.
    uint id = gl_LocalInvocationID.x;
    uint lane_m = id / 8 % LANES_M, lane_n = id / (8 * LANES_M) * 8 + id % 8;
    const uint TEXELS = BLOCKS_M * 4 * BLOCKS_N;
    {{ T4 }} sums[TEXELS];
    [[unroll]] for (uint i = 0; i < TEXELS; i++) sums[i] = {{ T4 }}(0);

{% call(hint) pipeline.walk("tile_k") %}
            uint at = side * tile_k + step;
            {{ T4 }} b[BLOCKS_N];
            [[unroll]] for (uint n = 0; n < BLOCKS_N; n++) {
                b[n] = b_tiles[at * B_PITCH + n * lanes_n + lane_n];
            }
            [[unroll]] for (uint m = 0; m < BLOCKS_M; m++) {
                {{ T4 }} a = a_tiles[at * A_PITCH + m * LANES_M + lane_m];
                [[unroll]] for (uint i = 0; i < 4 * BLOCKS_N; i++) {
                    uint own = m * 4 * BLOCKS_N + i;
                    sums[own] = multiply_add(a[i / BLOCKS_N], b[i % BLOCKS_N], sums[own]);
                }
            }
{% endcall %}

    // A loop over a copy keeps the epilogue's code to one instance, and the sums in registers.
    {{ T4 }} results[TEXELS];
    [[unroll]] for (uint i = 0; i < TEXELS; i++) results[i] = sums[i];
    [[dont_unroll]] for (uint i = 0; i < TEXELS; i++) {
        uint m = i / BLOCKS_N, n = i % BLOCKS_N;
        uint own_row = row + (m / 4 * LANES_M + lane_m) * 4 + m % 4;
        emit(own_row, column + (n * lanes_n + lane_n) * 4, results[i]);
    }
}
