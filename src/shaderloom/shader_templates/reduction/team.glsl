{#
  A team is `lanes` invocations of a workgroup that reduce one thing together. It goes through
  shared memory, so the subgroup size does not matter. Every invocation must make each call.
#}
{% import "lib/sl.glsl" as sl %}

{% macro layout() %}
const uint GROUP = 128;
layout(local_size_x = GROUP) in;
{{ sl.constant("lanes", "GROUP", "uint") }}
const uint TEAMS = GROUP / lanes;
{% endmacro %}

{# Declares NAME(value, team, lane), which gives the whole team's result to each of its lanes. #}
{% macro reducer(name, T, combine) %}
shared {{ T }} {{ name }}_values[GROUP];
{{ T }} {{ name }}({{ T }} value, uint team, uint lane) {
    if (lanes == 1) return value;
    // Two rounds: eight lanes each combine an eighth, then all combine those eight.
    uint first = team * lanes;
    {{ name }}_values[first + lane] = value;
    barrier();
    if (lanes > 8) {
        if (lane < 8) {
            [[unroll]] for (uint k = 8; k < lanes; k += 8) {
                value = {{ combine }}(value, {{ name }}_values[first + k + lane]);
            }
            {{ name }}_values[first + lane] = value;
        }
        barrier();
    }
    value = {{ name }}_values[first];
    [[unroll]] for (uint k = 1; k < 8; k++) value = {{ combine }}(value, {{ name }}_values[first + k]);
    return value;
}
{% endmacro %}

{# Declares NAME_four(first, end): elements from `first` on, where those from `end` on are junk. #}
{% macro loader(name, T4) %}
{{ T4 }} {{ name }}_four(uint first, uint end) {
    if (whole_texels) return {{ name }}_load4(min(first, end - 4) / 4);
    uvec4 at = min(first + uvec4(0, 1, 2, 3), end - 1);
    return {{ T4 }}({{ name }}_load(at.x), {{ name }}_load(at.y), {{ name }}_load(at.z), {{ name }}_load(at.w));
}
{% endmacro %}
