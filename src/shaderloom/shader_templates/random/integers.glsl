{# Integers from `first` to `last`. Rejecting those beyond the range leaves no bias. #}
{% import "lib/sl.glsl" as sl %}
{% import "random/generator.glsl" as generator %}
{% set T, U = ("int64_t", "uint64_t") if dtype == "int64" else ("int", "uint") %}
{% set width = 8 * dtypes[dtype].itemsize %}
{{ sl.header() }}

layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments {
    {{ T }} first;
    {{ T }} last;
    uint first_group;
    uint count;
    uint draw;
};

{{ generator.declare() }}
{{ sl.output("out", dtype) }}

void main() {
    uint i = SL_THREAD_INDEX;
    if (i >= count) return;
    {{ U }} span = {{ U }}(last) - {{ U }}(first), mask = span, offset;
    for (uint shift = 1; shift < {{ width }}; shift *= 2) mask |= mask >> shift;

    // At least half of all attempts succeed.
    for (uint attempt = 0; attempt < 64; attempt++) {
        uvec4 words = random_words(i, attempt);
        offset = mask & {{ "packUint2x32(words.xy)" if dtype == "int64" else "words.x" }};
        if (offset <= span) break;
    }
    out_store(i, {{ T }}({{ U }}(first) + min(offset, span)));
}
