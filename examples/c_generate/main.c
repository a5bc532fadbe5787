/* Continues a prompt with the model that export.py wrote: generate FOLDER TOKEN_ID... */
#include <stdio.h>
#include <stdlib.h>

#include "shaderloom_runtime.h"

enum { MAX_LENGTH = 8192, MAX_PATH_BYTES = 4096 };

static sl_device *device;

static void require(int holds, const char *message) {
    if (holds) return;
    fprintf(stderr, "%s\n", message);
    sl_device_close(device);
    exit(1);
}

static void check(sl_status status) {
    if (status != SL_OK) require(0, sl_last_error());
}

static const char *join(char path[MAX_PATH_BYTES], const char *folder, const char *name) {
    int length = snprintf(path, MAX_PATH_BYTES, "%s/%s", folder, name);
    require(length < MAX_PATH_BYTES, "The folder's path is too long.");
    return path;
}

/* Each token is its length in a byte, and then its bytes. One that ends the text has none. */
static int print_token(const unsigned char *vocabulary, size_t size, int64_t token) {
    size_t at = 0;
    for (; token > 0 && at < size; token--) at += 1U + vocabulary[at];
    require(at < size && at + vocabulary[at] < size, "vocabulary.bin is cut short.");
    fwrite(vocabulary + at + 1, 1, vocabulary[at], stdout);
    fflush(stdout);
    return vocabulary[at];
}

int main(int argc, char **argv) {
    static unsigned char vocabulary[1 << 20];
    static int64_t tokens[MAX_LENGTH + 1], positions[MAX_LENGTH];
    char path[MAX_PATH_BYTES], cache[MAX_PATH_BYTES];
    require(argc > 2, "usage: generate FOLDER TOKEN_ID...");

    FILE *file = fopen(join(path, argv[1], "vocabulary.bin"), "rb");
    require(file != NULL, "The folder has no vocabulary.bin. export.py writes it.");
    size_t size = fread(vocabulary, 1, sizeof vocabulary, file);
    fclose(file);

    /* Closing the device writes the cache, so only the first run compiles pipelines. */
    sl_device_options options = {.pipeline_cache = join(cache, argv[1], "pipelines.cache")};
    sl_program *program;
    check(sl_device_open(&options, &device));
    check(sl_program_load(device, join(path, argv[1], "model.slp"), &program));
    check(sl_program_keep_output(program, 1, 1)); /* The logits need not come to the host. */

    /* Each state is a cache of [1, heads, length, size]. */
    sl_port_info input, keys;
    check(sl_program_describe(program, SL_INPUT, 0, &input));
    check(sl_program_describe(program, SL_STATE, 0, &keys));
    int64_t chunk = input.max_shape[1];
    int64_t length = keys.max_shape[2] < MAX_LENGTH ? keys.max_shape[2] : MAX_LENGTH;
    int64_t done = 0, known = argc - 2;
    require(known <= length, "The prompt is longer than the model was exported for.");
    for (int64_t i = 0; i < length; i++) positions[i] = i;
    for (int64_t i = 0; i < known; i++) {
        char *end;
        tokens[i] = strtoll(argv[i + 2], &end, 10);
        require(end != argv[i + 2] && !*end, "A token id is a number.");
    }

    /* The first runs read the prompt in chunks, and each later one the token before it. */
    while (known <= length) {
        int64_t shape[] = {1, known - done < chunk ? known - done : chunk};
        sl_tensor next;
        check(sl_program_set_input(program, 0, tokens + done, shape, 2));
        check(sl_program_set_input(program, 1, positions + done, shape + 1, 1));
        check(sl_program_run(program));
        done += shape[1];
        if (done < known) continue;
        check(sl_program_output(program, 0, &next));
        known++;
        tokens[done] = *(const int64_t *)next.data;
        if (!print_token(vocabulary, size, tokens[done])) break;
    }
    printf("\n");
    sl_device_close(device);
    return 0;
}
