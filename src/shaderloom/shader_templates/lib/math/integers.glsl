{# Integer division and powers for the signed type T. GLSL leaves negative operands undefined. #}
{% import "lib/fault.glsl" as fault %}

{% macro division(T) %}
{{ fault.declare() }}
{{ T }} sl_trunc_divide({{ T }} a, {{ T }} b) {
    if (b == 0) {
        sl_report_zero_division();
        return 0;
    }
    {{ T }} size = {{ T }}(u{{ T }}(a < 0 ? -a : a) / u{{ T }}(b < 0 ? -b : b));
    return (a < 0) != (b < 0) ? -size : size;
}
{{ T }} sl_fmod({{ T }} a, {{ T }} b) { return a - sl_trunc_divide(a, b) * b; }
{{ T }} sl_floor_divide({{ T }} a, {{ T }} b) {
    {{ T }} quotient = sl_trunc_divide(a, b);
    return (a < 0) != (b < 0) && quotient * b != a ? quotient - 1 : quotient;
}
{{ T }} sl_remainder({{ T }} a, {{ T }} b) { return a - sl_floor_divide(a, b) * b; }
{% endmacro %}

{% macro power(T) %}
{{ T }} sl_pow({{ T }} base, {{ T }} exponent) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
    if (exponent < 0) exponent &= {{ T }}(1);
    {{ T }} power = 1;
    for (; exponent != 0; exponent >>= 1) {
        if ((int(exponent) & 1) != 0) power *= base;
        base *= base;
    }
    return power;
}
{% endmacro %}

{# An index that may count from the end. One out of range is reported, and gives 0. #}
{% macro indexing(T) %}
{{ fault.declare() }}
{{ T }} sl_checked_index({{ T }} index, {{ T }} least, {{ T }} size) {
    if (index >= least && index < size) return index < 0 ? index + size : index;
    sl_report_index(int(clamp(index, {{ T }}(-0x7fffffff - 1), {{ T }}(0x7fffffff))), int(size));
    return 0;
}
{% endmacro %}
