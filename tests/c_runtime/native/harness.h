/* What the programs that test the runtime share. */
#ifndef HARNESS_H
#define HARNESS_H

#define VK_NO_PROTOTYPES

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan_core.h>

#include "shaderloom_runtime.h"

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

#define CHECK(condition)                                                                \
    do {                                                                                \
        if (condition) break;                                                           \
        fprintf(stderr, "%s:%d: %s is false. The last error: %s\n", __FILE__, __LINE__, \
                #condition, sl_last_error());                                           \
        abort();                                                                        \
    } while (0)

/* A device with no more than Vulkan 1.1's features. It checks what it is given, and runs nothing.
 */
PFN_vkVoidFunction null_driver(VkInstance instance, const char *name);

/* What faulty.c does to the calls that go through it. */
typedef struct {
    PFN_vkGetInstanceProcAddr driver;
    VkResult result;
    int fails_vulkan, fails_host;
    int lasts;            /* whether the calls after the first one fail too */
    long countdown;       /* the call that takes this to 0 fails */
    const char *failed;   /* the name of that call */
    long objects, blocks; /* the Vulkan objects and the host's allocations that are alive */
} Faults;
extern Faults faults;
PFN_vkVoidFunction faulty_driver(VkInstance instance, const char *name);

/* runtime.c has these in place of calloc and free. */
void *faulty_calloc(size_t count, size_t size);
void faulty_free(void *block);

uint64_t runtime_checksum(const void *data, size_t size, uint64_t seed);
/* The width of a table of a description, or 0 past the last. */
size_t runtime_row_words(size_t table);

/* The caller frees it. */
static inline unsigned char *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    CHECK(file && !fseek(file, 0, SEEK_END));
    const long length = ftell(file);
    CHECK(length > 0 && !fseek(file, 0, SEEK_SET));
    unsigned char *bytes = malloc(*size = (size_t)length);
    CHECK(bytes && fread(bytes, *size, 1, file) && !fclose(file));
    return bytes;
}

static inline size_t bytes_of(const sl_tensor *tensor) {
    size_t size = sl_dtype_size(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++) size *= (size_t)tensor->shape[i];
    return size;
}

#endif
