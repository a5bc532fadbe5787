{# Swaps the last two dimensions of [batch, rows, columns]. Both must be multiples of 4. #}
{% import "lib/sl.glsl" as sl %}
{% set T4 = sl.vector(dtype) %}
{{ sl.header() }}

// An invocation transposes a 4 x 4 block in registers. A workgroup covers 8 x 16 blocks, so that
// both the reads and the writes are coalesced.
const uvec2 TILE = uvec2(8, 16);
layout(local_size_x = TILE.x, local_size_y = TILE.y) in;

layout(push_constant) uniform Arguments {
    uint first_group;
    uvec2 blocks;  // Across the columns, and down the rows.
};

{{ sl.input("x", dtype, storage) }}
{{ sl.output("out", dtype, storage) }}

void main() {
    uvec2 tiles = (blocks + TILE - 1) / TILE;
    uint group = SL_GROUP_INDEX;
    uvec2 tile = uvec2(group % tiles.x, group / tiles.x % tiles.y);
    uvec2 block = tile * TILE + gl_LocalInvocationID.xy;
    if (any(greaterThanEqual(block, blocks))) return;
    uint matrix = group / (tiles.x * tiles.y) * blocks.x * blocks.y * 4;

    {{ T4 }} rows[4];
    [[unroll]] for (uint k = 0; k < 4; k++) {
        rows[k] = x_load4(matrix + (4 * block.y + k) * blocks.x + block.x);
    }
    [[unroll]] for (uint k = 0; k < 4; k++) {
        {{ T4 }} column = {{ T4 }}(rows[0][k], rows[1][k], rows[2][k], rows[3][k]);
        out_store4(matrix + (4 * block.x + k) * blocks.y + block.y, column);
    }
}
