{#
  out[row] = x[row] @ weight[expert].T, where `offsets` has the end of each expert's rows.
  Rows after the last are zero. A weight that is too large to bind whole comes in pieces, each with
  `held` experts from `first_held` on.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/matrices.glsl" as cooperative %}
{% import "lib/storage/buffer.glsl" as buffer %}
{% import "reduction/thread_group.glsl" as thread_group %}
{{ sl.header(dtype) }}
{% if path == "cooperative" %}
{{ cooperative.declare(dtype) }}
{% endif %}

layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    uint columns;
    uint size_k;
    uint experts;
    uint first_held;
    uint held;
    uint weight_start;
};

{% if path == "cooperative" %}
{% for name in ("x", "weight") %}
{{ buffer.declare(name, dtype, "readonly", raw=true) }}
{% endfor %}
{% else %}
{{ sl.constant("vec4_aligned", false) }}
{% for name in ("x", "weight") %}
{{ sl.input(name, dtype) }}
{{ thread_group.loader(name, "vec4") }}
// Four elements from k of the row that begins at `start`, and zeros beyond its end.
vec4 {{ name }}_at(uint start, uint k) {
    vec4 values = {{ name }}_get4(start + k, start + size_k);
    return mix(vec4(0.0), values, lessThan(k + uvec4(0, 1, 2, 3), uvec4(size_k)));
}
{% endfor %}
{% endif %}
{{ sl.input("offsets", dtypes.int32) }}
{{ sl.output("out", dtype) }}

uint end_of(uint expert) {
    return expert < experts ? uint(clamp(offsets_load(expert), 0, int(rows))) : rows;
}

// The first piece also writes the rows that belong to no expert.
bool is_served(uint expert) {
    return expert < experts ? expert - first_held < held : first_held == 0;
}

uint weight_row(uint expert, uint column) {
    uint row = min(expert - first_held, held - 1) * columns + min(column, columns - 1);
    return weight_start + row * size_k;
}

{% if path != "few_rows" %}
const uint TILE_M = {{ tile_m }}, TILE_N = {{ tile_n }};
struct Tile { uint expert, row, end, column; };

// A tile lies within one expert's rows. Returns false for a workgroup that has none.
bool find_tile(out Tile tile) {
    uint across = (columns + TILE_N - 1) / TILE_N, number = SL_GROUP_INDEX / across;
    tile = Tile(0, 0, 0, SL_GROUP_INDEX % across * TILE_N);
    for (; tile.expert <= experts; tile.expert++) {
        uint start = tile.end;
        tile.end = max(end_of(tile.expert), start);
        tile.row = start + number * TILE_M;
        if (tile.row < tile.end) return is_served(tile.expert);
        number -= (tile.end - start + TILE_M - 1) / TILE_M;
    }
    return false;
}
{% endif %}

{% include "grouped/" ~ path ~ ".glsl" %}
