{#
  Sorting moves records: a key of one or two words, and then the element's position in its row.
  They compare as unsigned words, in that order. No two are equal, so any network sorts stably.
#}
{% macro declare(words) %}
#define Record uvec{{ words }}
const uint WORDS = {{ words }};

bool precedes(Record a, Record b) {
{% if words == 3 %}
    if (a.x == b.x && a.y == b.y) return a.z < b.z;
{% endif %}
    return a.x == b.x ? a.y < b.y : a.x < b.x;
}

void put(uint at, Record record) {
    [[unroll]] for (uint word = 0; word < WORDS; word++) {
        out_store(at * WORDS + word, int(record[word]));
    }
}
{% endmacro %}
