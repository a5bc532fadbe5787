{# The generator's state after `draw` more draws. #}
{% import "lib/sl.glsl" as sl %}
{% import "random/generator.glsl" as generator %}
{{ sl.header() }}

layout(local_size_x = 1) in;
layout(push_constant) uniform Arguments { uint draw; };

{{ generator.declare() }}
{{ sl.output("out", dtypes.int32) }}

void main() { out_store4(0, ivec4(generator_state())); }
