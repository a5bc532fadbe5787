{# A thread group takes four columns of one row, and its lanes share K. #}
{% import "reduction/thread_group.glsl" as thread_group %}
{{ thread_group.layout() }}
vec4 added(vec4 a, vec4 b) { return a + b; }
{{ thread_group.reducer("group_sum", "vec4", "added") }}

void main() {
    uint own = gl_LocalInvocationID.x / lanes, lane = gl_LocalInvocationID.x % lanes;
    // Neighbouring workgroups take neighbouring rows, which may share their weights.
    uint row = SL_GROUP_INDEX % rows, column = 4 * (SL_GROUP_INDEX / rows * THREAD_GROUPS + own);
    uint expert = 0, high = experts;
    while (expert < high) {
        uint middle = (expert + high) / 2;
        if (end_of(middle) > row) high = middle;
        else expert = middle + 1;
    }
    if (!is_served(expert)) return;

    vec4 sums = vec4(0.0);
    for (uint k = 4 * lane; k < size_k && expert < experts; k += 4 * lanes) {
        vec4 a = x_at(row * size_k, k);
        [[unroll]] for (uint c = 0; c < 4; c++) {
            sums[c] += dot(a, weight_at(weight_row(expert, column + c), k));
        }
    }
    sums = group_sum(sums, own, lane);
    [[unroll]] for (uint c = 0; c < 4; c++) {
        if (lane == c && column + c < columns) out_store(row * columns + column + c, sums[c]);
    }
}
