/* For libFuzzer: mends a file's checksums, loads it on the null driver, and calls the program. */
#include "harness.h"

enum { HEAD_BYTES = 24, CHUNK = 1 << 20, MOST_BYTES = 1 << 18, MOST_PORTS = 16 };

size_t LLVMFuzzerMutate(uint8_t *data, size_t size, size_t most);
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed);
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static char scratch[MOST_BYTES];
static long loads, runs;

__attribute__((destructor)) static void report(void) {
    printf("%ld programs were loaded, and %ld calls succeeded\n", loads, runs);
}

static uint64_t number_at(const uint8_t *bytes, size_t size) {
    uint64_t number = 0;
    memcpy(&number, bytes, size);
    return number;
}

/* The number of blobs, or 0 if the file cannot hold their directory. */
static size_t blobs_in(const uint8_t *file, size_t size) {
    const size_t count = size < HEAD_BYTES ? 0 : number_at(file + 12, 4);
    return HEAD_BYTES + 16 * count > size ? 0 : count;
}

static void mend(uint8_t *file, size_t size) {
    const size_t count = blobs_in(file, size);
    size_t at = HEAD_BYTES + 16 * count;
    if (!count) return;
    for (uint8_t *entry = file + HEAD_BYTES; entry < file + HEAD_BYTES + 16 * count; entry += 16) {
        const uint64_t length = number_at(entry, 8);
        if (length > size - at || length > CHUNK) break;
        const uint64_t checksum = length ? runtime_checksum(file + at, length, 0) : 0;
        memcpy(entry + 8, &checksum, 8);
        at += length;
    }
    const uint64_t checksum =
        runtime_checksum(file + HEAD_BYTES, 16 * count, runtime_checksum(file, 16, 0));
    memcpy(file + 16, &checksum, 8);
}

static uint32_t random_below(uint64_t *state, uint64_t bound) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return (uint32_t)((*state >> 32) % bound);
}

/* If a blob is a description, narrows it to one table. Formulas would else take most changes. */
static void choose_table(uint64_t *state, uint8_t **words, uint64_t *length) {
    size_t tables = 0;
    while (runtime_row_words(tables)) tables++;
    if (!tables || *length < 4 * tables) return;
    const size_t chosen = random_below(state, tables);
    uint64_t start = 4 * tables, size = 0;
    for (size_t i = 0; i <= chosen; i++) {
        start += size;
        size = 4 * number_at(*words + 4 * i, 4) * runtime_row_words(i);
    }
    if (size && start + size <= *length) *words += start, *length = size;
}

/* A description is words that refer to each other, and nearly any change of its length spoils it.
 */
size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size, size_t most, unsigned seed) {
    const size_t count = blobs_in(data, size);
    uint64_t state = seed, start = HEAD_BYTES + 16 * count, length = 0;
    const size_t chosen = random_below(&state, size + 1);
    for (size_t i = 0; i < count && start + length <= chosen; i++) {
        start += length;
        length = number_at(data + HEAD_BYTES + 16 * i, 4);
    }
    if (length < 4 || start + length > size || !random_below(&state, 6))
        return LLVMFuzzerMutate(data, size, most);
    uint8_t *words = data + start;
    if (random_below(&state, 4)) choose_table(&state, &words, &length);
    for (uint32_t edits = 1 + random_below(&state, 3); edits; edits--) {
        uint8_t *place = words + (size_t)4 * random_below(&state, length / 4);
        uint32_t word = (uint32_t)number_at(place, 4);
        switch (random_below(&state, 6)) {
        case 0: word += random_below(&state, 5) - 2; break;
        case 1: word = random_below(&state, 12); break;
        case 2: word = random_below(&state, 256); break;
        case 3: word = (1u << random_below(&state, 32)) - random_below(&state, 2); break;
        case 4: word = 0u - random_below(&state, 3); break;
        default: memcpy(&word, words + (size_t)4 * random_below(&state, length / 4), 4);
        }
        memcpy(place, &word, 4);
    }
    return size;
}

static int is_small(const sl_tensor *tensor) {
    double size = (double)sl_dtype_size(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++) size *= (double)tensor->shape[i];
    return size <= MOST_BYTES;
}

static int ports(const sl_program *program, sl_port port) {
    const int count = sl_program_count(program, port);
    return count < MOST_PORTS ? count : MOST_PORTS;
}

/* Each size is `extra` above its least, as far as its bounds allow. */
static void set_input(sl_device *device, sl_program *program, int index, int64_t extra,
                      int on_device) {
    sl_port_info info;
    sl_device_tensor *held;
    if (sl_program_describe(program, SL_INPUT, index, &info) != SL_OK) return;
    snprintf(scratch, sizeof scratch, "%s %s", sl_program_profile(program), info.name);
    sl_tensor tensor = {scratch, info.dtype, info.rank, {0}};
    for (int i = 0; i < info.rank; i++) {
        const int64_t size = info.min_shape[i] + extra;
        tensor.shape[i] = size < info.max_shape[i] ? size : info.max_shape[i];
    }
    if (!is_small(&tensor)) return;
    memset(scratch, 0, bytes_of(&tensor));
    if (!info.rank) scratch[0] = (char)extra;
    if (on_device && sl_device_tensor_create(device, &tensor, SL_TEXTURE, &held) == SL_OK) {
        const sl_status status = sl_program_set_device_tensor(program, index, held);
        sl_device_tensor_free(held);
        if (status == SL_OK) return;
    }
    sl_program_set_tensor(program, index, &tensor);
}

static void read_and_write(sl_device_tensor *held) {
    const sl_tensor tensor = sl_device_tensor_describe(held);
    if (!is_small(&tensor)) return;
    sl_device_tensor_read(held, scratch, bytes_of(&tensor));
    sl_device_tensor_write(held, scratch, bytes_of(&tensor));
}

static void call(sl_device *device, sl_program *program, int64_t extra, int on_device) {
    for (int i = 0; i < ports(program, SL_INPUT); i++)
        set_input(device, program, i, extra, on_device);
    for (int i = 0; i < ports(program, SL_OUTPUT); i++)
        sl_program_keep_output(program, i, on_device);
    if (sl_program_run(program) != SL_OK) return;
    runs++;
    for (int i = 0; i < ports(program, SL_OUTPUT); i++) {
        sl_device_tensor *held;
        sl_tensor output;
        if (sl_program_output(program, i, &output) == SL_OK && is_small(&output)) {
            memcpy(scratch, output.data, bytes_of(&output));
        }
        if (sl_program_device_output(program, i, &held) == SL_OK) read_and_write(held);
        sl_device_tensor_free(held);
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const sl_device_options options = {.get_instance_proc_addr = (void (*)(void))faulty_driver};
    sl_device *device;
    sl_program *program;
    uint8_t *file = malloc(size);
    CHECK(file);
    mend(memcpy(file, data, size), size);
    faults.driver = null_driver;
    CHECK(sl_device_open(&options, &device) == SL_OK);
    const sl_status status = sl_program_load_memory(device, file, size, &program);
    free(file);
    if (status == SL_OK) {
        loads++;
        call(device, program, 1, 0);
        call(device, program, 100, 0);
        sl_program_prepare(program);
        call(device, program, 0, 0);
        call(device, program, 7, 1);
        call(device, program, 1, 0);
        for (int i = 0; i < ports(program, SL_STATE); i++) {
            sl_device_tensor *state;
            if (sl_program_state(program, i, &state) == SL_OK) read_and_write(state);
        }
        sl_program_reset(program);
    }
    sl_device_close(device);
    CHECK(faults.objects == 0 && faults.blocks == 0);
    return 0;
}
