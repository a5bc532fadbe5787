{#
  The path for a few rows, which is bound by reading B once. A must lie along k. Each four columns
  go to a team, whose lanes share k out in runs of eight, or longer ones for quantized weights.
#}
{% from "gemm/pipeline.glsl" import hinted %}
const uint TEAMS = tile_n / 4, LANES = group_size / TEAMS;
// The eights of elements in one run of B, and those that a lane takes of each tile.
const uint PARTS = (b_run + 7) / 8, EIGHTS = tile_k / (8 * LANES);
shared {{ T4 }} shares[tile_m * group_size];

// Adds to `sums` the products of one eight of the run at k, for every row and four columns.
void multiply_eight(uint row, uint column, uint k, uint part, inout {{ T4 }} sums[tile_m]) {
    {{ T4 }} a_low[tile_m], a_high[tile_m];
    [[unroll]] for (uint m = 0; m < tile_m; m++) a_eight(row + m, k, part, a_low[m], a_high[m]);

    if (b_along_k) {
{% call(hint) hinted("n", 4) %}
            {{ T4 }} low, high;
            {{ T }} scale = b_eight(column + n, k, part, low, high);
            [[unroll]] for (uint m = 0; m < tile_m; m++) {
                sums[m][n] += scale * dot_add(a_high[m], high, dot_add(a_low[m], low, {{ T }}(0)));
            }
{% endcall %}
    } else {
{% call(hint) hinted("i", 4) %}
            {{ T4 }} low = b_four(column, k + i), high = b_four(column, k + 4 + i);
            [[unroll]] for (uint m = 0; m < tile_m; m++) {
                sums[m] = multiply_add(a_high[m][i], high, multiply_add(a_low[m][i], low, sums[m]));
            }
{% endcall %}
    }
}

void multiply_tile(uint row, uint column, uint k, uint end) {
    // Neighbouring invocations read neighbouring memory.
    uint id = gl_LocalInvocationID.x;
    uint team = b_along_k ? id / LANES : id % TEAMS, lane = b_along_k ? id % LANES : id / TEAMS;
    column += 4 * team;

    {{ T4 }} sums[tile_m];
    [[unroll]] for (uint m = 0; m < tile_m; m++) sums[m] = {{ T4 }}(0);
    for (; k < end; k += tile_k) {
{% call(hint) hinted("i", "EIGHTS") %}
            multiply_eight(row, column, k + 8 * PARTS * (i / PARTS * LANES + lane), i % PARTS, sums);
{% endcall %}
    }

    // Two rounds: eight lanes each add an eighth, then one lane for each row adds those eight.
    [[unroll]] for (uint m = 0; m < tile_m; m++) shares[(m * LANES + lane) * TEAMS + team] = sums[m];
    barrier();
    if (LANES > 8) {
{% call(hint) hinted("m", "tile_m") %}
            if (lane >= 8) continue;
            uint own = (m * LANES + lane) * TEAMS + team;
            [[{{ hint }}]] for (uint i = 8; i < LANES; i += 8) sums[m] += shares[own + i * TEAMS];
            shares[own] = sums[m];
{% endcall %}
        barrier();
    }
    for (uint m = lane; m < tile_m; m += LANES) {
        {{ T4 }} total = shares[m * LANES * TEAMS + team];
        [[unroll]] for (uint i = 1; i < min(LANES, 8); i++) total += shares[(m * LANES + i) * TEAMS + team];
        emit(row + m, column, total);
    }
}
