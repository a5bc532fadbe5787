{% import "lib/sl.glsl" as sl %}
{{ sl.header(dtype) }}

layout(local_size_x = 64) in;

layout(push_constant) uniform Arguments {
    float alpha;
    uint n;
};

// Each macro declares a binding and its accessors, whatever the dtype and storage.
{{ sl.input("x", dtype, storage) }}
{{ sl.input("y", dtype, storage) }}
{{ sl.output("out", dtype, storage) }}

// One invocation computes one vec4: four elements, in float32.
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (4 * i >= n) {
        return;
    }
    out_store4(i, alpha * x_load4(i) + y_load4(i));
}
