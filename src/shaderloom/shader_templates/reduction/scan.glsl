{#
  Running sums or products along the middle of [outer, size, inner]. An invocation owns one chunk,
  and starts from the total of the chunks before it. `carries` is [outer, chunks, inner].
#}
{% import "lib/sl.glsl" as sl %}
{% set wide = dtypes.float32 if dtype.is_floating_point else dtype %}
{{ sl.header() }}

layout(local_size_x = 128) in;
{{ sl.constant("multiplies", false) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint outer;
    uint size;
    uint inner;
    uint chunks;
    uint chunk_size;
};

{{ sl.input("x", dtype, storage) }}
{{ sl.input("carries", wide) }}
{{ sl.output("out", wide) }}

void main() {
    uint job = SL_THREAD_INDEX;
    if (job >= outer * chunks * inner) return;
    uint column = job % inner, chunk = job / inner % chunks, row = job / inner / chunks;

    {{ sl.scalar(wide) }} total = multiplies ? 1 : 0;
    if (chunk > 0) total = carries_load(job - inner);
    uint end = min((chunk + 1) * chunk_size, size);
    for (uint position = chunk * chunk_size; position < end; position++) {
        uint at = (row * size + position) * inner + column;
        total = multiplies ? total * x_load(at) : total + x_load(at);
        out_store(at, total);
    }
}
