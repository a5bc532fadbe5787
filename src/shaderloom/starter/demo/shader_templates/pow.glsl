{% import "lib/sl.glsl" as sl %}
{{ sl.header() }}
#include "lib/math.glsl"

layout(local_size_x = 64) in;

layout(push_constant) uniform Arguments {
    uint n;
};

{{ sl.input("x", dtypes.float32) }}
{{ sl.input("y", dtypes.float32) }}
{{ sl.output("out", dtypes.float32) }}

void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < n) {
        out_store(i, {{ "pow" if source == "glsl" else "sl_pow" }}(x_load(i), y_load(i)));
    }
}
