{# A convolution in which each output channel reads one input channel. A "row" is a channel. #}
{% import "lib/sl.glsl" as sl %}
{% import "gemm/epilogue.glsl" as epilogue %}
{% import "convolution/window.glsl" as window %}
{% from "lib/storage/mixed.glsl" import main_storage %}
{{ sl.header(dtype) }}

layout(local_size_x = 128) in;
// The number of output channels for each input channel.
{{ sl.constant("multiplier", 1) }}
{{ sl.constant("rounds_operands", false) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint vec4_count;
    uint image_sizes[3];  // The input's height and width, and the output's width.
{{ epilogue.arguments() }}
};

{{ window.declare() }}
{{ sl.input("x", dtype, main_storage(storage)) }}
{{ sl.input("weight", dtype, main_storage(storage)) }}
{{ epilogue.declare(dtype, storage, expression) }}

vec4 round_operand(vec4 v) { return rounds_operands ? sl_round_bfloat16(v) : v; }

void main() {
    uint t = SL_THREAD_INDEX;
    if (t >= vec4_count) return;
    uint width = (columns + 3) / 4, plane = t / width, pixel = t % width * 4;
    uint channel = plane % rows;
    uint first = plane / multiplier * image_sizes[0] * image_sizes[1];
    uvec2 corners[4];
    [[unroll]] for (uint i = 0; i < 4; i++) corners[i] = window_corner(pixel + i, image_sizes[2]);

    vec4 sums = vec4(0);
    for (uint tap = 0; tap < WINDOW_TAPS; tap++) {
        vec4 pixels;
        [[unroll]] for (uint i = 0; i < 4; i++) {
            uvec2 at = corners[i] + window_step(tap);
            bool in_image = at.y < image_sizes[0] && at.x < image_sizes[1];
            pixels[i] = mix(0.0, x_load(first + (in_image ? at.y * image_sizes[1] + at.x : 0)),
                            in_image);
        }
        sums = fma(round_operand(pixels),
                   round_operand(vec4(weight_load(channel * WINDOW_TAPS + tap))), sums);
    }
    finish(plane / rows, channel, pixel, sums);
}
