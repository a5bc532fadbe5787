{# Sorts each tile of each row with a bitonic network, and keeps its first `kept` records. #}
{% import "lib/sl.glsl" as sl %}
{% import "sorting/records.glsl" as records %}
{{ sl.header() }}
#include "lib/math/bits.glsl"

const uint GROUP = 128;
layout(local_size_x = GROUP) in;
{{ sl.constant("tile", 1024) }}
// The records of a workgroup: several tiles, if they are short.
{{ sl.constant("span", 1024) }}
{{ sl.constant("descending", false) }}
layout(push_constant) uniform Arguments {
    uint first_group;
    uint rows;
    uint size;
    uint kept;
    uint count;
};

{{ sl.input("x", dtype) }}
{{ sl.output("out", dtypes.int32) }}
{{ records.declare(words) }}
// One array for each word, since a uvec3 may take the room of four.
shared uint held[WORDS][span];

Record read(uint slot) {
    Record record;
    [[unroll]] for (uint word = 0; word < WORDS; word++) record[word] = held[word][slot];
    return record;
}

void write(uint slot, Record record) {
    [[unroll]] for (uint word = 0; word < WORDS; word++) held[word][slot] = record[word];
}

Record record_of(uint row, uint position) {
    if (row >= rows || position >= size) return Record(0xffffffffu);
    {{ sl.scalar(dtype) }} value = x_load(row * size + position);
    uint flip = descending ? 0xffffffffu : 0u;
{% if dtype == "int64" %}
    uvec2 halves = uvec2(unpackInt2x32(value));
    return Record(halves.y ^ 0x80000000u ^ flip, halves.x ^ flip, position);
{% elif dtype == "int32" %}
    return Record(uint(value) ^ 0x80000000u ^ flip, position);
{% else %}
    // As in torch, the zeros are equal, and so are all NaNs, which are the greatest.
    int rank = sl_isnan(value) ? 0x7fffffff : sl_rank(value);
    return Record(uint(rank) ^ 0x80000000u ^ flip, position);
{% endif %}
}

void main() {
    uint id = gl_LocalInvocationID.x, tiles = (size + tile - 1) / tile;
    uint first_tile = SL_GROUP_INDEX * (span / tile);
    for (uint slot = id; slot < span; slot += GROUP) {
        uint own = first_tile + slot / tile;
        write(slot, record_of(own / tiles, own % tiles * tile + slot % tile));
    }
    barrier();

    for (uint block = 2; block <= tile; block *= 2) {
        for (uint gap = block / 2; gap > 0; gap /= 2) {
            for (uint pair = id; pair < span / 2; pair += GROUP) {
                // A block's first step mirrors it, so that every comparison has one direction.
                uint low = 2 * pair - (pair & (gap - 1));
                uint high = 2 * gap == block ? low ^ (block - 1) : low + gap;
                Record a = read(low), b = read(high);
                if (precedes(b, a)) {
                    write(low, b);
                    write(high, a);
                }
            }
            barrier();
        }
    }

    for (uint slot = id; slot < span; slot += GROUP) {
        uint own = first_tile + slot / tile, at = own % tiles * kept + slot % tile;
        if (own / tiles < rows && slot % tile < kept && at < count) {
            put(own / tiles * count + at, read(slot));
        }
    }
}
