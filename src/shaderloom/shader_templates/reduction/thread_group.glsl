{#
  A workgroup is divided into thread groups of `lanes` invocations, each with its own reduction.
  They use shared memory, so the subgroup size does not matter. All invocations make each call.
#}
{% import "lib/sl.glsl" as sl %}

{% macro layout() %}
const uint GROUP = 128;
layout(local_size_x = GROUP) in;
{{ sl.constant("lanes", "GROUP", "uint") }}
const uint THREAD_GROUPS = GROUP / lanes;
{% endmacro %}

{# Declares NAME(value, thread_group, lane), which gives the group's result to all its lanes. #}
{% macro reducer(name, T, combine) %}
shared {{ T }} {{ name }}_values[GROUP];
{{ T }} {{ name }}({{ T }} value, uint thread_group, uint lane) {
    if (lanes == 1) return value;
    // Two rounds: down to eight partial results, which every lane then combines.
    uint first = thread_group * lanes;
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
    [[unroll]] for (uint k = 1; k < 8; k++) {
        value = {{ combine }}(value, {{ name }}_values[first + k]);
    }
    return value;
}
{% endmacro %}

{# Declares NAME_get4(first, end): four elements from `first`. Those from `end` on are junk. #}
{% macro loader(name, T4) %}
{{ T4 }} {{ name }}_get4(uint first, uint end) {
    if (vec4_aligned) return {{ name }}_load4(min(first, end - 4) / 4);
    uvec4 at = min(first + uvec4(0, 1, 2, 3), end - 1);
    return {{ T4 }}({{ name }}_load(at.x), {{ name }}_load(at.y),
                    {{ name }}_load(at.z), {{ name }}_load(at.w));
}
{% endmacro %}
