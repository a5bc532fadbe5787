{#
  The GEMV-like path for a few rows, which is bound by reading B once. A must be contiguous along K.
  A thread group takes four columns, and its lanes divide K between them.
#}
{% from "gemm/pipeline.glsl" import unrollable_for %}
const uint THREAD_GROUPS = tile_n / 4, LANES = group_size / THREAD_GROUPS;
// A chunk is eight elements along K. A load of B has PARTS chunks, and a lane takes CHUNKS a tile.
const uint PARTS = (b_vector_width + 7) / 8, CHUNKS = tile_k / (8 * LANES);
shared {{ T4 }} partial_sums[tile_m * group_size];

// Accumulates chunk `part` of the load at k, for every row and four columns.
void multiply_chunk(uint row, uint column, uint k, uint part, inout {{ T4 }} sums[tile_m]) {
    {{ T4 }} a_low[tile_m], a_high[tile_m];
    [[unroll]] for (uint m = 0; m < tile_m; m++) a_get8(row + m, k, part, a_low[m], a_high[m]);

    if (b_along_k) {
{% call(hint) unrollable_for("n", 4) %}
            {{ T4 }} low, high;
            {{ T }} scale = b_get8(column + n, k, part, low, high);
            [[unroll]] for (uint m = 0; m < tile_m; m++) {
                sums[m][n] += scale * dot_add(a_high[m], high, dot_add(a_low[m], low, {{ T }}(0)));
            }
{% endcall %}
    } else {
{% call(hint) unrollable_for("i", 4) %}
            {{ T4 }} low = b_get4(column, k + i), high = b_get4(column, k + 4 + i);
            [[unroll]] for (uint m = 0; m < tile_m; m++) {
                sums[m] = multiply_add(a_high[m][i], high, multiply_add(a_low[m][i], low, sums[m]));
            }
{% endcall %}
    }
}

void multiply_tile(uint row, uint column, uint k, uint end) {
    // Neighbouring invocations read neighbouring memory.
    uint id = gl_LocalInvocationID.x;
    uint group = b_along_k ? id / LANES : id % THREAD_GROUPS;
    uint lane = b_along_k ? id % LANES : id / THREAD_GROUPS;
    column += 4 * group;

    {{ T4 }} sums[tile_m];
    [[unroll]] for (uint m = 0; m < tile_m; m++) sums[m] = {{ T4 }}(0);
    for (; k < end; k += tile_k) {
{% call(hint) unrollable_for("i", "CHUNKS") %}
            multiply_chunk(row, column, k + 8 * PARTS * (i / PARTS * LANES + lane),
                           i % PARTS, sums);
{% endcall %}
    }

    // Reduce across lanes in two rounds: down to eight partial sums, then to one for each row.
    [[unroll]] for (uint m = 0; m < tile_m; m++) {
        partial_sums[(m * LANES + lane) * THREAD_GROUPS + group] = sums[m];
    }
    barrier();
    if (LANES > 8) {
{% call(hint) unrollable_for("m", "tile_m") %}
            if (lane >= 8) continue;
            uint index = (m * LANES + lane) * THREAD_GROUPS + group;
            [[{{ hint }}]] for (uint i = 8; i < LANES; i += 8) {
                sums[m] += partial_sums[index + i * THREAD_GROUPS];
            }
            partial_sums[index] = sums[m];
{% endcall %}
        barrier();
    }
    for (uint m = lane; m < tile_m; m += LANES) {
        {{ T4 }} sum = partial_sums[m * LANES * THREAD_GROUPS + group];
        [[unroll]] for (uint i = 1; i < min(LANES, 8); i++) {
            sum += partial_sums[(m * LANES + i) * THREAD_GROUPS + group];
        }
        emit(row + m, column, sum);
    }
}
