{# An invocation has 4 rows of 8 columns of the tile. #}
layout(local_size_x = 128) in;
const uint VECTORS = 4, ACROSS = TILE_N / 8;
// The padding spreads the stores over the banks.
shared vec4 a_tile[VECTORS][TILE_M + 2], b_tile[VECTORS][TILE_N + 2];

void main() {
    Tile tile;
    if (!find_tile(tile)) return;

    vec4 sums[8];
    [[unroll]] for (uint c = 0; c < 8; c++) sums[c] = vec4(0.0);
    uint id = gl_LocalInvocationID.x, own_row = id / ACROSS * 4, own_column = id % ACROSS;
    for (uint k = 0; k < size_k && tile.expert < experts; k += 4 * VECTORS) {
        uint vector = id % VECTORS, row = id / VECTORS;
        a_tile[vector][row] = x_at(min(tile.row + row, tile.end - 1) * size_k, k + 4 * vector);
        [[unroll]] for (uint n = 0; n < TILE_N; n += TILE_M) {
            uint start = weight_row(tile.expert, tile.column + row + n);
            b_tile[vector][row + n] = weight_at(start, k + 4 * vector);
        }
        barrier();
        [[dont_unroll]] for (uint v = 0; v < VECTORS; v++) {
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
            uint row = tile.row + own_row + r, column = tile.column + own_column + c * ACROSS;
            if (row < tile.end && column < columns) out_store(row * columns + column, sums[c][r]);
        }
    }
}
