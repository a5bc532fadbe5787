{#
  out[row] = x[row] @ weight[group].T, where `offsets` has the end of each group's rows: the experts
  of a mixture. Rows after the last group are zero. A weight that is too large to bind whole comes
  in pieces, each with `held` groups from `first_held` on.
#}
{% import "lib/sl.glsl" as sl %}
{% import "reduction/thread_group.glsl" as thread_group %}
{{ sl.header(dtype) }}

{{ thread_group.layout() }}
{{ sl.constant("vec4_aligned", false) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    uint columns;
    uint depth;
    uint experts;
    uint first_held;
    uint held;
    uint weight_start;
};

{{ sl.input("x", dtype) }}
{{ sl.input("weight", dtype) }}
{{ sl.input("offsets", dtypes.int32) }}
{{ sl.output("out", dtype) }}

{% for name in ("x", "weight") %}
{{ thread_group.loader(name, "vec4") }}
// Four elements from k of the row that starts at `start`, and zeros beyond its end.
vec4 {{ name }}_at(uint start, uint k) {
    vec4 values = {{ name }}_get4(start + k, start + depth);
    return mix(vec4(0.0), values, lessThan(k + uvec4(0, 1, 2, 3), uvec4(depth)));
}
{% endfor %}

uint end_of(uint expert) {
    return expert < experts ? uint(clamp(offsets_load(expert), 0, int(rows))) : rows;
}

// The first piece also writes the rows that belong to no group.
bool is_served(uint expert) { return expert < experts ? expert - first_held < held : first_held == 0; }

uint weight_row(uint expert, uint column) {
    return weight_start + (min(expert - first_held, held - 1) * columns + min(column, columns - 1)) * depth;
}

{% include "grouped/" ~ path ~ ".glsl" %}
