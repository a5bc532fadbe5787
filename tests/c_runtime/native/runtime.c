/* The runtime, with its allocations going through faulty.c, and what the fuzzer needs of it. */
#define calloc faulty_calloc
#define free faulty_free

#include "shaderloom_runtime.c" /* NOLINT(bugprone-suspicious-include) */

uint64_t runtime_checksum(const void *data, size_t size, uint64_t seed) {
    return checksum(data, size, seed);
}

size_t runtime_row_words(size_t table) { return table < TABLE_COUNT ? forms[table].words : 0; }
