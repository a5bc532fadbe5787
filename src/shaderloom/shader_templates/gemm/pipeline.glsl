{#
  Walks k a tile at a time. The next tile is fetched into registers while this one, in shared
  memory, is multiplied. With two stages there, one barrier a tile is enough.
#}
{% import "lib/sl.glsl" as sl %}

{% macro constants() %}
{{ sl.constant("stages", 1) }}
{% endmacro %}

{# A loop that `unrolls` decides. The caller's block is its body, and gets the hint. #}
{% macro hinted(index, count) %}
{% for condition, hint in (("unrolls", "unroll"), ("!unrolls", "dont_unroll")) %}
        if ({{ condition }})
        [[{{ hint }}]] for (uint {{ index }} = 0; {{ index }} < {{ count }}; {{ index }}++) {
{{ caller(hint) }}
        }
{% endfor %}
{% endmacro %}

{#
  The path gives fetch() and stage(), and has row, column, k and end in scope. The caller's block
  multiplies one `step` of the tile in stage `side`.
#}
{% macro walk(steps) %}
    fetch(row, column, k);
    for (uint side = 0; k < end; k += tile_k, side = stages - 1 - side) {
        stage(side);
        barrier();
        // The last tile is fetched twice, since a branch here would keep loads and products apart.
        fetch(row, column, k + tile_k < end ? k + tile_k : k);
{{ hinted("step", steps, caller=caller) }}
        if (stages == 1) barrier();
    }
{% endmacro %}
