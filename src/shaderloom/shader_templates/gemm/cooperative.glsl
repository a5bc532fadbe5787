{#
  The path of matrix hardware. The subgroups form a grid over the tile, and may also share its k
  out, which shortens the wait for a small product.
#}
{% import "gemm/pipeline.glsl" as pipeline %}
{{ pipeline.constants() }}
{% for axis in "mnk" %}
{{ sl.constant("subgroups_" ~ axis, 1) }}
const uint SHARE_{{ axis | upper }} = tile_{{ axis }} / subgroups_{{ axis }};
const uint MATRICES_{{ axis | upper }} = SHARE_{{ axis | upper }} / matrix_{{ axis }};
{% endfor %}

// Tiles keep the orientation that they have in memory, in runs of eight elements. Each of their
// rows is padded by one run, which spreads a matrix's rows over the banks.
{% for name, size in (("a", "tile_m"), ("b", "tile_n")) %}
{% set N = name | upper %}
const uint {{ N }}_RUNS = ({{ name }}_along_k ? tile_k : {{ size }}) / 8;
const uint {{ N }}_PITCH = stages * {{ N }}_RUNS + 1;
const uint {{ N }}_SIZE = ({{ name }}_along_k ? {{ size }} : tile_k) * {{ N }}_PITCH;
const uint {{ N }}_ALL = {{ size }} * tile_k / 8;
const uint {{ N }}_FETCHES = ({{ N }}_ALL + group_size - 1) / group_size;
uvec4 {{ name }}_fetched[{{ N }}_FETCHES];
{% endfor %}
// The same memory then takes one row of matrices of each subgroup at a time, for the epilogue.
const uint SUMS_PITCH = tile_n / 4 + 1, SUMS_ROWS = subgroups_m * matrix_m;
const uint SUMS_SIZE = subgroups_k * SUMS_ROWS * SUMS_PITCH;
shared uvec4 tiles[A_SIZE + B_SIZE > SUMS_SIZE ? A_SIZE + B_SIZE : SUMS_SIZE];

{% for name in "ab" %}
// A run of eight elements, as the matrices hold them.
uvec4 {{ name }}_packed(uint line, uint k) {
{% if name == "b" and weight_bits %}
    vec4 low, high;
    float scale = b_eight(line, k, 0, low, high);
{% else %}
    if ({{ name }}_run >= 4) return {{ name }}_bits(line, k);
    const float scale = 1.0;
    vec4 low = {{ name }}_four(line, k);
    vec4 high = {{ name }}_four({{ name }}_along_k ? line : line + 4, {{ name }}_along_k ? k + 4 : k);
{% endif %}
    return uvec4(pack_elements(scale * low), pack_elements(scale * high));
}

// The row and the run, within the tile, of an invocation's i-th fetch.
uvec2 {{ name }}_share(uint i) {
    uint n = gl_LocalInvocationID.x + i * group_size;
    if ({{ name | upper }}_ALL % group_size != 0) n = min(n, {{ name | upper }}_ALL - 1);
    uint row = n / {{ name | upper }}_RUNS;
    // Eight neighbours store at once. Where they span rows, these rows fall in different banks.
    if ({{ name | upper }}_RUNS == 4) row = row & ~7u | row % 2 * 4 | row % 8 / 2;
    return uvec2(row, n % {{ name | upper }}_RUNS);
}
{% endfor %}

void fetch(uint row, uint column, uint k) {
{% for name, first in (("a", "row"), ("b", "column")) %}
    [[unroll]] for (uint i = 0; i < {{ name | upper }}_FETCHES; i++) {
        uvec2 at = {{ name }}_share(i) * uvec2(1, 8);
        at = {{ name }}_along_k ? at : at.yx;
        {{ name }}_fetched[i] = {{ name }}_packed({{ first }} + at.x, k + at.y);
    }
{% endfor %}
}

void stage(uint side) {
{% for name, start in (("a", "0"), ("b", "A_SIZE")) %}
{% set N = name | upper %}
    [[unroll]] for (uint i = 0; i < {{ N }}_FETCHES; i++) {
        uvec2 at = {{ name }}_share(i);
        tiles[{{ start }} + at.x * {{ N }}_PITCH + side * {{ N }}_RUNS + at.y] = {{ name }}_fetched[i];
    }
{% endfor %}
}

// Which invocation holds which element of a matrix is unknown, so results pass through memory.
void emit_matrices(uint row, uint column) {
    [[dont_unroll]] for (uint n = gl_LocalInvocationID.x; n < SUMS_ROWS * tile_n / 4; n += group_size) {
        uint line = n / (tile_n / 4), texel = n % (tile_n / 4);
        vec4 total = uintBitsToFloat(tiles[line * SUMS_PITCH + texel]);
        [[unroll]] for (uint k = 1; k < subgroups_k; k++) {
            total += uintBitsToFloat(tiles[(k * SUMS_ROWS + line) * SUMS_PITCH + texel]);
        }
        emit(row + line / matrix_m * SHARE_M + line % matrix_m, column + 4 * texel, total);
    }
}

{# Loads the matrix at `line` and `at`. `along_k` and `across_k` are its layouts in either case. #}
{% macro load(matrix, name, start, along_k, across_k) -%}
{% set first = "tiles, %sside * %s_RUNS" % (start, name | upper) %}
{% set pitch = name | upper ~ "_PITCH" %}
                if ({{ name }}_along_k) {
                    coopMatLoad({{ matrix }}, {{ first }} + line * {{ pitch }} + at / 8,
                                {{ pitch }}, {{ along_k }});
                } else {
                    coopMatLoad({{ matrix }}, {{ first }} + at * {{ pitch }} + line / 8,
                                {{ pitch }}, {{ across_k }});
                }
{%- endmacro %}

void multiply_tile(uint row, uint column, uint k, uint end) {
    uint place_m = gl_SubgroupID % subgroups_m, place_n = gl_SubgroupID / subgroups_m % subgroups_n;
    uint place_k = subgroups_k == 1 ? 0 : gl_SubgroupID / (subgroups_m * subgroups_n);
    MatrixC sums[MATRICES_M * MATRICES_N];
    [[unroll]] for (uint i = 0; i < MATRICES_M * MATRICES_N; i++) sums[i] = MatrixC(0.0);

{% call(hint) pipeline.walk("MATRICES_K") %}
            uint at = place_k * SHARE_K + step * matrix_k;
            MatrixA a[MATRICES_M];
            [[{{ hint }}]] for (uint m = 0; m < MATRICES_M; m++) {
                uint line = place_m * SHARE_M + m * matrix_m;
{{ load("a[m]", "a", "", "ROW_MAJOR", "COLUMN_MAJOR") }}
            }
            [[{{ hint }}]] for (uint n = 0; n < MATRICES_N; n++) {
                uint line = place_n * SHARE_N + n * matrix_n;
                MatrixB b;
{{ load("b", "b", "A_SIZE + ", "COLUMN_MAJOR", "ROW_MAJOR") }}
                [[{{ hint }}]] for (uint m = 0; m < MATRICES_M; m++) {
                    sums[m * MATRICES_N + n] = coopMatMulAdd(a[m], b, sums[m * MATRICES_N + n]);
                }
            }
{% endcall %}

    uint first = (place_k * SUMS_ROWS + place_m * matrix_m) * SUMS_PITCH + place_n * SHARE_N / 4;
    [[dont_unroll]] for (uint m = 0; m < MATRICES_M; m++) {
        barrier();
        // NVIDIA's driver unrolls no loop that holds a barrier. With m as an index, the sums would
        // leave their registers, and run at a sixth of the speed.
{% call(hint) pipeline.hinted("i", "MATRICES_M * MATRICES_N") %}
            uint at = first + i % MATRICES_N * matrix_n / 4;
            if (i / MATRICES_N == m) coopMatStore(sums[i], tiles, at, SUMS_PITCH, ROW_MAJOR);
{% endcall %}
        barrier();
        emit_matrices(row + m * matrix_m, column);
    }
}
