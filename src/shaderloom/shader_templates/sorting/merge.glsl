{#
  Merges each `ways` sorted runs of a row into one, and keeps its first `kept` records.
  A record's place is the number of records that precede it, which binary searches count.
#}
{% import "lib/sl.glsl" as sl %}
{% import "sorting/records.glsl" as records %}
{{ sl.header() }}

layout(local_size_x = 128) in;
layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    uint size;
    uint run;
    uint kept;
    uint count;
};

{{ sl.input("x", dtypes.int32) }}
{{ sl.output("out", dtypes.int32) }}
{{ records.declare(words) }}

Record read(uint at) {
    Record record;
    [[unroll]] for (uint word = 0; word < WORDS; word++) record[word] = x_load(at * WORDS + word);
    return record;
}

void main() {
    uint i = SL_THREAD_INDEX, row = i / size, own_run = i % size / run;
    if (row >= rows) return;
    Record record = read(i);

    uint merged = own_run / {{ ways }}, place = i % size % run;
    [[unroll]] for (uint way = 1; way < {{ ways }}; way++) {
        uint start = min((merged * {{ ways }} + (own_run + way) % {{ ways }}) * run, size);
        uint low = start, high = min(start + run, size);
        while (low < high) {
            uint middle = (low + high) / 2;
            if (precedes(read(row * size + middle), record)) low = middle + 1;
            else high = middle;
        }
        place += low - start;
    }
    if (place < kept) put(row * count + merged * kept + place, record);
}
