{# For each value, how many of its row's sorted elements are less; with `right`, not greater. #}
{% import "lib/sl.glsl" as sl %}
{{ sl.header() }}
#include "lib/math/bits.glsl"

layout(local_size_x = 128) in;
{{ sl.constant("right", false) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    uint size;
    uint count;
};

{{ sl.input("sequence", dtype) }}
{{ sl.input("values", dtype) }}
{{ sl.output("out", dtypes.int32) }}

// A NaN on either side gives false, which sends the search to the right, as in torch.
bool goes_before({{ sl.scalar(dtype) }} value, {{ sl.scalar(dtype) }} element) {
{% if dtype.is_floating_point %}
    return right ? sl_less(value, element) : sl_less_equal(value, element);
{% else %}
    return right ? value < element : value <= element;
{% endif %}
}

void main() {
    uint i = SL_THREAD_INDEX, row = i / count;
    if (row >= rows) return;
    {{ sl.scalar(dtype) }} value = values_load(i);
    uint low = 0, high = size;
    while (low < high) {
        uint middle = (low + high) / 2;
        if (goes_before(value, sequence_load(row * size + middle))) high = middle;
        else low = middle + 1;
    }
    out_store(i, int(low));
}
