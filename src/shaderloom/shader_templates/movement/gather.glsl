{#
  out[i] = x[x_locate(i) + index[index_locate(i)] * step]: embedding, index_select, gather and
  index. An index out of range is reported, and reads the first slice instead.
#}
{% import "lib/sl.glsl" as sl %}
{% import "lib/fault.glsl" as fault %}
{% import "elementwise/strided.glsl" as strided %}
{% import "quantization/table.glsl" as table %}
{% from "lib/storage/mixed.glsl" import main_storage, side_storage %}
{% set main = main_storage(storage) %}
{% set is_quantized = decodes | default(false) %}
{{ sl.header(dtype if is_quantized else none) }}

layout(local_size_x = 128) in;
// An int64 index is read as two words, which needs no device feature.
{{ sl.constant("index_words", 1) }}

layout(push_constant) uniform Arguments {
    uint first_group;
    uint count;
    uint sizes[{{ max_rank }}];
    int x_offset;
    int x_strides[{{ max_rank }}];
    int index_offset;
    int index_strides[{{ max_rank }}];
    int step;
    int least;  // 0, or -size where an index may count from the end.
    int size;
    // The slices that x holds, if it is too large to bind whole. Other outputs stay unwritten.
    int first_slice;
    int slices;
};

{{ strided.layout() }}
{{ table.input(side_storage(storage)) if is_quantized else sl.input("x", dtype, main) }}
{{ strided.locator("x") }}
{{ sl.input("index", dtypes.int32) }}
{{ strided.locator("index") }}
{{ sl.output("out", dtype, main) }}
{{ fault.declare() }}

int slice_at(uint position) {
    int index = index_load(position * index_words);
    if (index_words == 2) {
        int high = index_load(position * 2 + 1);
        if (high != index >> 31) index = high < 0 ? -0x7fffffff - 1 : 0x7fffffff;
    }
    if (index < least || index >= size) {
        sl_report_index(index, size);
        index = 0;
    }
    return (index < 0 ? index + size : index) - first_slice;
}

void main() {
    uint t = SL_THREAD_INDEX;
    if (t > (count - 1) / 4) return;

    if (x_access == BY_VEC4) {
        int slice = slice_at(index_locate(4 * t));
        if (uint(slice) < uint(slices)) {
            out_store4(t, x_load4((x_locate(4 * t) + slice * step) / 4));
        }
        return;
    }
    {{ sl.vector(dtype) }} picked = {{ sl.vector(dtype) }}(0);
    [[unroll]] for (uint lane = 0; lane < 4; lane++) {
        int slice = slice_at(index_locate(t, lane));
        if (uint(slice) >= uint(slices)) continue;
        picked[lane] = x_load(x_locate(t, lane) + slice * step);
{% if main == "buffer" %}
        if (slices < size) out_store(4 * t + lane, picked[lane]);
{% endif %}
    }
    if (slices == size) out_store4(t, picked);
}
