{#
  out[outer, index[slice], inner] = x[outer, slice, inner], in place: index_copy, and so the update
  of a key-value cache. An index out of range is reported, and writes nothing.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/fault.glsl" as fault %}
{% import "elementwise/strided.glsl" as strided %}
{{ sl.header() }}

layout(local_size_x = 128) in;
// An int64 index is read as two words, which needs no device feature.
{{ sl.constant("index_words", 1) }}

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    uint sizes[{{ max_rank }}];
    int x_offset;
    int x_strides[{{ max_rank }}];
    uint index_offset;
    uint slices;
    uint inner;
    int size;
};

{{ strided.layout() }}
{{ sl.input("x", dtype, storage) }}
{{ strided.reader("x", sl.vector(dtype), false) }}
{{ sl.input("index", dtypes.int32) }}
{{ sl.output("out", dtype, storage) }}
{{ fault.declare() }}

// Finds where element i of x goes, or reports its index and returns false.
bool locate_target(uint i, out uint target) {
    uint row = i / inner, position = (index_offset + row % slices) * index_words;
    int index = index_load(position);
    if (index_words == 2 && index_load(position + 1) != index >> 31) {
        index = index_load(position + 1) < 0 ? -0x7fffffff - 1 : 0x7fffffff;
    }
    target = (row / slices * size + index) * inner + i % inner;
    if (uint(index) < uint(size)) return true;
    sl_report_index(index, size);
    return false;
}

void main() {
    uint t = SL_THREAD_INDEX, target;
    if (t > (count - 1) / 4) return;
    {{ sl.vector(dtype) }} v = x_read(t);
    if (inner % 4 == 0) {
        if (locate_target(4 * t, target)) out_store4(target / 4, v);
        return;
    }
{% if storage == "buffer" %}
    [[unroll]] for (uint lane = 0; lane < 4; lane++) {
        if (4 * t + lane < count && locate_target(4 * t + lane, target)) out_store(target, v[lane]);
    }
{% endif %}
}
