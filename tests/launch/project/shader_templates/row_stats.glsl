{% import "lib/sl.glsl" as sl %}
{{ sl.header(dtype) }}

{{ sl.workgroup("group_size", 16) }}
layout(push_constant) uniform Arguments {
    uint columns;
    {{ sl.shape("x", 3) }}
    {{ sl.strides("x", 3) }}
};
{{ sl.input("x", dtype) }}
{{ sl.output("sums", dtype) }}
{{ sl.output("positives", "int32") }}
{{ sl.indexer("x", 3) }}
{{ sl.reduction("group_sum", "vec2", "a + b") }}

void main() {
    uint row = gl_WorkGroupID.x;
    vec2 own = vec2(0);
    for (uint column = gl_LocalInvocationID.x; column < columns; column += group_size) {
        float value = x_load(x_index(row * columns + column));
        own += vec2(value, value > 0.0);
    }
    own = group_sum(own);
    if (gl_LocalInvocationID.x == 0) {
        sums_store(row, own.x);
        positives_store(row, int(own.y));
    }
}
