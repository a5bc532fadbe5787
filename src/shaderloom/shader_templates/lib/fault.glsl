{# Lets a shader report bad data. The runtime binds the record, and raises it to the caller. #}
{% macro declare() %}
{% if once("fault") %}
layout(std430, binding = {{ next_binding() }}) buffer fault_record {
    uint code;
    int value;
    int bound;
} sl_fault;

void sl_report(uint code, int value, int bound) {
    if (atomicCompSwap(sl_fault.code, 0, code) != 0) return;
    sl_fault.value = value;
    sl_fault.bound = bound;
}
void sl_report_index(int index, int size) { sl_report(1, index, size); }
void sl_report_zero_division() { sl_report(2, 0, 0); }
void sl_report_parameter(int index, int rule) { sl_report(0x100, index, rule); }
{% endif %}
{% endmacro %}
