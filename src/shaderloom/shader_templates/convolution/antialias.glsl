{#
  Resizes one dimension with a filter that widens as the image shrinks. The windows are found as in
  ATen, in float32. A long window is cut into slices, whose sums the caller adds and normalizes.
#}
{% import "lib/sl.glsl" as sl %}
{{ sl.header() }}
#include "lib/math/trigonometry.glsl"

layout(local_size_x = 128) in;
// The filter, by how far it reaches: 1 is the triangle, 2 Keys' cubic, and 3 Lanczos'.
{{ sl.constant("radius", 1) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint out_size;
    uint size;
    uint count;
    uint inner;
    uint slices;
    uint slice_taps;
    float spacing;  // Of the result's elements, in the input.
};

{{ sl.input("x", dtype) }}
{{ sl.output("out", dtype) }}

float sinc(float t) {
    float angle = 2.0 * SL_HALF_PI * t;
    return t == 0.0 ? 1.0 : sl_sin(angle) / angle;
}

float weight_at(float t) {
    if (t >= float(radius)) return 0.0;
    if (radius == 1) return 1.0 - t;
    if (radius == 3) return sinc(t) * sinc(t / 3.0);
    return t < 1.0 ? (1.5 * t - 2.5) * t * t + 1.0 : -0.5 * (t - 1.0) * (t - 2.0) * (t - 2.0);
}

// The nearest boundary between elements, within the input. Adding 0.5 might round.
uint boundary(float position) {
    float below = floor(position);
    return min(uint(clamp(below + float(position - below >= 0.5), 0.0, 4e9)), size);
}

void main() {
    uint i = SL_THREAD_INDEX;
    if (i >= out_size) return;
    uint slice = i / inner % slices, line = i / inner / slices;
    uint first = line / count * size * inner + i % inner;

    float widening = max(spacing, 1.0), narrowing = sl_divide_exactly(1.0, widening);
    precise float center = spacing * (float(line % count) + 0.5), support = radius * widening;
    precise float low = center - support, high = center + support;
    uint start = boundary(low) + slice * slice_taps, end = min(boundary(high), start + slice_taps);

    float sum = 0.0, total = 0.0;
    for (uint tap = start; tap < end; tap++) {
        precise float offset = (float(tap) - center + 0.5) * narrowing;
        // Scaled to add up to about 1, so that the sum overflows no sooner than the result.
        float weight = weight_at(abs(offset)) * narrowing;
        sum += weight * x_load(first + tap * inner);
        total += weight;
    }
    out_store(i, slices == 1 && total != 0.0 ? sum / total : sum);
}
