/*
 * usage: damage PROGRAM
 *
 * Loads the file cut at every length and with every byte changed, from memory and from its path.
 * The file is cut as this goes. Prints the number of loads that were refused.
 */
#define _POSIX_C_SOURCE 200809L
#include <unistd.h>

#include "harness.h"

static sl_device *device;
static const char *path;
static long refusals;

static void refuse(sl_status status, const sl_program *program) {
    CHECK(status == SL_ERROR_FILE && !program);
    CHECK(!strstr(sl_last_error(), "sl_device_wait"));
    CHECK(sl_device_wait(NULL) == SL_ERROR_ARGUMENT); /* so the next one needs a new message */
    refusals++;
}

static void load_both(const unsigned char *bytes, size_t size) {
    /* The end of the copy is the end of an allocation, so a read beyond it is seen. */
    unsigned char *copy = malloc(size + 1);
    sl_program *program;
    CHECK(copy);
    sl_status status =
        sl_program_load_memory(device, memcpy(copy + 1, bytes, size), size, &program);
    refuse(status, program);
    status = sl_program_load(device, path, &program);
    refuse(status, program);
    free(copy);
}

static void flip(FILE *file, unsigned char *bytes, size_t at, unsigned char bits) {
    bytes[at] ^= bits;
    CHECK(pwrite(fileno(file), bytes + at, 1, (off_t)at) == 1);
}

int main(int count, char **words) {
    const sl_device_options options = {.get_instance_proc_addr = (void (*)(void))faulty_driver};
    sl_program *program;
    size_t size;
    CHECK(count == 2);
    path = words[1];
    unsigned char *bytes = read_file(path, &size);
    FILE *file = fopen(path, "r+b");
    CHECK(file);
    faults.driver = null_driver;
    CHECK(sl_device_open(&options, &device) == SL_OK);

    for (size_t at = 0; at < size; at++) {
        const unsigned char changes[] = {0xFF, (unsigned char)(1 << at % 8)};
        for (size_t i = 0; i < COUNT_OF(changes); i++) {
            flip(file, bytes, at, changes[i]);
            load_both(bytes, size);
            flip(file, bytes, at, changes[i]);
        }
    }
    CHECK(sl_program_load(device, path, &program) == SL_OK);
    for (size_t length = size; length-- > 0;) {
        CHECK(!ftruncate(fileno(file), (off_t)length));
        load_both(bytes, length);
    }
    CHECK(sl_program_load_memory(device, bytes, size, &program) == SL_OK);

    sl_device_close(device);
    CHECK(faults.objects == 0 && faults.blocks == 0);
    fclose(file);
    free(bytes);
    printf("%ld\n", refusals);
    return 0;
}
