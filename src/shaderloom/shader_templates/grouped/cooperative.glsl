{# Four subgroups each take a quarter of the tile. The next step of K is fetched while they work. #}
{% import "lib/sl.glsl" as sl %}
{% import "gemm/pipeline.glsl" as pipeline %}
{{ sl.workgroup("group_size", 128) }}
// Off on CPU drivers, which gain little from unrolling and take seconds to compile it.
{{ sl.constant("unrolls", true) }}
const uint MATRICES_M = TILE_M / 2 / matrix_m, MATRICES_N = TILE_N / 2 / matrix_n;

// The rows of x and then those of the weight, in chunks of eight elements. One more pads each.
const uint TILE_K = 32, CHUNKS = TILE_K / 8, PITCH = CHUNKS + 1;
const uint FETCHES = (TILE_M + TILE_N) * CHUNKS / group_size;
// The sums leave through the same memory, half of the rows at a time.
const uint SUMS_PITCH = TILE_N / 4 + 1;
shared uvec4 tiles[max((TILE_M + TILE_N) * PITCH, TILE_M / 2 * SUMS_PITCH)];
uvec4 fetched[FETCHES];

void fetch(Tile tile, uint first_k) {
{% call(hint) pipeline.unrollable_for("i", "FETCHES") %}
        uint n = gl_LocalInvocationID.x + i * group_size, row = n / CHUNKS;
        uint k = first_k + n % CHUNKS * 8;
        if (k >= size_k) {
            fetched[i] = uvec4(0);
        } else if (i * group_size < TILE_M * CHUNKS) {
            fetched[i] = x_uvec4s[(min(tile.row + row, tile.end - 1) * size_k + k) / 8];
        } else {
            uint start = weight_row(tile.expert, tile.column + row - TILE_M);
            fetched[i] = weight_uvec4s[(start + k) / 8];
        }
{% endcall %}
}

void main() {
    Tile tile;
    if (!find_tile(tile)) return;
    uint id = gl_LocalInvocationID.x, own_half = gl_SubgroupID % 2;
    uint first_a = own_half * TILE_M / 2, first_column = gl_SubgroupID / 2 * TILE_N / 2;
    MatrixC sums[MATRICES_M * MATRICES_N];
    [[unroll]] for (uint i = 0; i < MATRICES_M * MATRICES_N; i++) sums[i] = MatrixC(0.0);

    fetch(tile, 0);
    for (uint k = 0; k < size_k && tile.expert < experts; k += TILE_K) {
{% call(hint) pipeline.unrollable_for("i", "FETCHES") %}
            uint n = id + i * group_size;
            tiles[n / CHUNKS * PITCH + n % CHUNKS] = fetched[i];
{% endcall %}
        barrier();
        fetch(tile, k + TILE_K);
{% call(hint) pipeline.unrollable_for("step", "TILE_K / matrix_k") %}
            uint chunk = step * matrix_k / 8;
            MatrixA a[MATRICES_M];
            [[{{ hint }}]] for (uint m = 0; m < MATRICES_M; m++) {
                uint row = first_a + m * matrix_m;
                coopMatLoad(a[m], tiles, row * PITCH + chunk, PITCH, ROW_MAJOR);
            }
            [[{{ hint }}]] for (uint n = 0; n < MATRICES_N; n++) {
                MatrixB b;
                uint row = TILE_M + first_column + n * matrix_n;
                coopMatLoad(b, tiles, row * PITCH + chunk, PITCH, COLUMN_MAJOR);
                [[{{ hint }}]] for (uint m = 0; m < MATRICES_M; m++) {
                    sums[m * MATRICES_N + n] = coopMatMulAdd(a[m], b, sums[m * MATRICES_N + n]);
                }
            }
{% endcall %}
        barrier();
    }

    for (uint part = 0; part < 2; part++) {
{% call(hint) pipeline.unrollable_for("i", "MATRICES_M * MATRICES_N") %}
            uint at = i / MATRICES_N * matrix_m * SUMS_PITCH
                    + (first_column + i % MATRICES_N * matrix_n) / 4;
            if (own_half == part) coopMatStore(sums[i], tiles, at, SUMS_PITCH, ROW_MAJOR);
{% endcall %}
        barrier();
        for (uint n = id; n < TILE_M / 2 * TILE_N / 4; n += group_size) {
            uint r = n / (TILE_N / 4), c = n % (TILE_N / 4);
            uint row = tile.row + part * TILE_M / 2 + r, column = tile.column + 4 * c;
            vec4 sum = uintBitsToFloat(tiles[r * SUMS_PITCH + c]);
            if (row < tile.end && column < columns) out_store4((row * columns + column) / 4, sum);
        }
        barrier();
    }
}
