{#
  Draws categories from the running sums of each row's weights. Those are integers, so the sums
  are exact, and a category of weight 0 is never drawn.
#}
{% import "lib/sl.glsl" as sl %}
{% import "random/generator.glsl" as generator %}
{{ sl.header() }}

layout(local_size_x = 64) in;
layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    uint categories;
    uint samples;
    uint draw;
};

{{ sl.input("sums", dtypes.int32) }}
{{ generator.declare() }}
{{ sl.output("out", dtypes.int32) }}

void main() {
    uint i = SL_THREAD_INDEX, row = i / samples, start = row * categories;
    if (row >= rows) return;

    // The row's total times a fraction of 64 bits.
    uvec2 total = uvec2(sums_load(start + categories - 1)), high, low;
    uint carry;
    umulExtended(random_words(i, 0).xy, total, high, low);
    uaddCarry(low.y, high.x, carry);
    int target = int(high.y + carry);

    uint first = 0, last = categories - 1;
    while (first < last) {
        uint middle = (first + last) / 2;
        if (sums_load(start + middle) > target) last = middle;
        else first = middle + 1;
    }
    out_store(i, int(first));
}
