{#
  Reads and writes of strided views, a vec4 at a time in row-major order. The push constants give
  `count`, `sizes`, NAME_offset and NAME_strides, innermost dimension first.
#}
{% import "lib/sl.glsl" as sl %}

{% macro layout() %}
// How an operand is accessed. The launcher picks the cheapest mode that its strides allow.
// These are specialization constants, so that a launch can give them by name.
{% for name in ("DENSE", "SCALAR", "BY_VEC4", "BY_ELEMENT") %}
{{ sl.constant(name, loop.index0) }}
{% endfor %}
{{ sl.constant("rank", 1) }}
// Whether no vec4 spans two rows.
{{ sl.constant("whole_rows", false) }}
{% endmacro %}

{% macro locator(name) %}
{{ sl.constant(name ~ "_access", 0) }}
uint {{ name }}_locate(uint i) {
    int at = {{ name }}_offset;
    [[unroll]] for (uint d = 0; d + 1 < rank; d++) {
        uint outer = i / sizes[d];
        at += int(i - outer * sizes[d]) * {{ name }}_strides[d];
        i = outer;
    }
    return uint(at + int(i) * {{ name }}_strides[rank - 1]);
}
uint {{ name }}_locate(uint t, uint lane) {
    if (whole_rows) return {{ name }}_locate(4 * t) + lane * uint({{ name }}_strides[0]);
    return {{ name }}_locate(min(4 * t + lane, count - 1));
}
{% endmacro %}

{% macro reader(name, T4, may_be_scalar) %}
{{ locator(name) }}
{{ T4 }} {{ name }}_read(uint t) {
{% if may_be_scalar %}
    if ({{ name }}_access == SCALAR) return {{ T4 }}({{ name }}_scalar);
{% endif %}
    if ({{ name }}_access == DENSE) return {{ name }}_load4(t + uint({{ name }}_offset) / 4);
    if ({{ name }}_access == BY_VEC4) return {{ name }}_load4({{ name }}_locate(4 * t) / 4);
    {{ T4 }} v;
    [[unroll]] for (uint lane = 0; lane < 4; lane++) {
        v[lane] = {{ name }}_load({{ name }}_locate(t, lane));
    }
    return v;
}
{% endmacro %}

{% macro writer(name, T4, scatters, storage) %}
{% if not scatters %}
#define {{ name }}_write {{ name }}_store4
{% else %}
{{ locator(name) }}
void {{ name }}_write(uint t, {{ T4 }} v) {
{% if storage == "buffer" %}
    if ({{ name }}_access == BY_ELEMENT) {
        [[unroll]] for (uint lane = 0; lane < 4; lane++) {
            if (4 * t + lane < count) {{ name }}_store({{ name }}_locate(t, lane), v[lane]);
        }
        return;
    }
{% endif %}
    {{ name }}_store4({{ name }}_access == DENSE ? t : {{ name }}_locate(4 * t) / 4, v);
}
{% endif %}
{% endmacro %}
