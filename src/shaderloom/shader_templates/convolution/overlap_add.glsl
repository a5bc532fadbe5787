{#
  col2im along one dimension. Tap t of the window at position p lands on element
  p * stride + t * dilation - padding, and each element sums what lands on it.
#}
{% import "lib/sl.glsl" as sl %}
{{ sl.header() }}

layout(local_size_x = 128) in;
layout(push_constant) uniform Arguments {
    uint first_group;
    uint out_size;
    uint taps;
    uint middle;
    uint positions;
    uint inner;
    uint size;
    uint stride;
    uint padding;
    uint dilation;
};

{{ sl.input("x", dtype) }}
{{ sl.output("out", dtype) }}

// The taps or the positions: how many, and how far apart in the result and in x.
struct Axis { uint count, step, x_stride; };

void main() {
    uint i = SL_THREAD_INDEX;
    if (i >= out_size) return;
    uint at = i / inner % size + padding, line = i / inner / size;
    uint first = (line / middle * taps * middle + line % middle) * positions * inner + i % inner;

    Axis by_tap = Axis(taps, dilation, middle * positions * inner);
    Axis by_position = Axis(positions, stride, inner);
    // Loop over the one with fewer candidates, which are at most the root of x's size.
    bool few_taps = taps < min(positions, (taps - 1) * dilation / stride + 1);
    Axis looped = few_taps ? by_tap : by_position, solved = few_taps ? by_position : by_tap;
    uint reach = (solved.count - 1) * solved.step;
    uint start = (max(at, reach) - reach + looped.step - 1) / looped.step;
    uint end = min(at / looped.step + 1, looped.count);

    {{ sl.scalar(dtype) }} sum = 0;
    for (uint n = start; n < end; n++) {
        uint rest = at - n * looped.step;
        if (rest % solved.step != 0) continue;
        sum += x_load(first + n * looped.x_stride + rest / solved.step * solved.x_stride);
    }
    out_store(i, sum);
}
