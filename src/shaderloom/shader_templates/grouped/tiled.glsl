{# A workgroup takes a tile within one group's rows. An invocation has 4 rows of 8 columns. #}
const uint TILE_M = {{ tile_m }}, TILE_N = {{ tile_n }}, VECTORS = 4, ACROSS = TILE_N / 8;
// The padding spreads the stores over the banks.
shared vec4 a_tile[VECTORS][TILE_M + 2], b_tile[VECTORS][TILE_N + 2];

void main() {
    uint id = gl_LocalInvocationID.x, column_tiles = (columns + TILE_N - 1) / TILE_N;
    uint first_column = SL_GROUP_INDEX % column_tiles * TILE_N, tile = SL_GROUP_INDEX / column_tiles;
    uint expert = 0, start = 0, end = 0;
    for (; expert <= experts; expert++) {
        start = end;
        end = max(end_of(expert), start);
        uint tiles = (end - start + TILE_M - 1) / TILE_M;
        if (tile < tiles) break;
        tile -= tiles;
    }
    if (expert > experts || !is_served(expert)) return;
    start += tile * TILE_M;

    vec4 sums[8];
    [[unroll]] for (uint c = 0; c < 8; c++) sums[c] = vec4(0.0);
    uint own_row = id / ACROSS * 4, own_column = id % ACROSS;
    for (uint k = 0; k < depth && expert < experts; k += 4 * VECTORS) {
        uint vector = id % VECTORS, line = id / VECTORS;
        a_tile[vector][line] = x_at(min(start + line, end - 1) * depth, k + 4 * vector);
        [[unroll]] for (uint n = 0; n < TILE_N; n += TILE_M) {
            uint first = weight_row(expert, first_column + line + n);
            b_tile[vector][line + n] = weight_at(first, k + 4 * vector);
        }
        barrier();
        for (uint v = 0; v < VECTORS; v++) {
            mat4 a = mat4(a_tile[v][own_row], a_tile[v][own_row + 1],
                          a_tile[v][own_row + 2], a_tile[v][own_row + 3]);
            [[unroll]] for (uint c = 0; c < 8; c++) {
                sums[c] += b_tile[v][own_column + c * ACROSS] * a;
            }
        }
        barrier();
    }

    [[unroll]] for (uint c = 0; c < 8; c++) {
        [[unroll]] for (uint r = 0; r < 4; r++) {
            uint row = start + own_row + r, column = first_column + own_column + c * ACROSS;
            if (row < end && column < columns) out_store(row * columns + column, sums[c][r]);
        }
    }
}
