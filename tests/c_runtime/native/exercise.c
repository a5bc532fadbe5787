/*
 * usage: exercise PROGRAM CACHE null|real none|device|host|lost|exhausted
 *
 * Takes a device, a program and a kernel through their lives, and checks every result. It does so
 * once for each call that can fail, with that call failing, and prints the calls' names.
 */
#include <dlfcn.h>

#include "harness.h"

enum { COLUMNS = 4, MOST_ROWS = 64, CACHE_ROWS = 8, ELEMENTS = MOST_ROWS * COLUMNS };

const struct shaderloom_library *kernels_library(void);

static const char *program_path, *cache_path;
static int computes;
static float ramp[ELEMENTS];

static sl_device *device;
static sl_program *program;
static sl_device_tensor *tensor, *result;

#define TRY(call)                         \
    do {                                  \
        const sl_status tried = (call);   \
        if (tried != SL_OK) return tried; \
    } while (0)

/* The program multiplies each column by its number plus 2. */
static void check_rows(const float *values, int rows, float factor) {
    for (int i = 0; computes && i < rows * COLUMNS; i++) {
        CHECK(values[i] == factor * ramp[i] * (float)(i % COLUMNS + 2));
    }
}

static sl_status check_tensor(sl_device_tensor *own, int rows, float factor) {
    float values[ELEMENTS];
    TRY(sl_device_tensor_read(own, values, (size_t)rows * COLUMNS * sizeof *values));
    check_rows(values, rows, factor);
    return SL_OK;
}

static sl_status run(int rows, int64_t position) {
    TRY(sl_program_set_input(program, 0, ramp, (int64_t[]){rows, COLUMNS}, 2));
    TRY(sl_program_set_input(program, 1, &position, (int64_t[]){1}, 1));
    return sl_program_run(program);
}

static sl_status run_and_check(int rows, int64_t position) {
    sl_tensor output;
    TRY(run(rows, position));
    TRY(sl_program_output(program, 0, &output));
    CHECK(output.rank == 2 && output.shape[0] == rows && output.dtype == SL_FLOAT32);
    check_rows(output.data, rows, 1);
    TRY(sl_program_output(program, 1, &output));
    CHECK(!computes || *(const int64_t *)output.data == position);
    return SL_OK;
}

/* A run puts its first row in the state. A bit of `written` tells that a row has had that. */
static sl_status check_state(unsigned written) {
    float values[CACHE_ROWS][COLUMNS];
    sl_device_tensor *state;
    TRY(sl_program_state(program, 0, &state));
    TRY(sl_device_tensor_read(state, values, sizeof values));
    for (int row = 0; row < CACHE_ROWS; row++)
        check_rows(values[row], 1, (float)(written >> row & 1));
    return SL_OK;
}

static void drop(sl_device_tensor **own) {
    sl_device_tensor_free(*own);
    *own = NULL;
}

/* ---- The steps. Each can be taken again after it has failed. ---- */

static sl_status open_device(void) {
    const sl_device_options options = {
        .selector = computes ? getenv("SHADERLOOM_DEVICE") : NULL,
        .pipeline_cache = cache_path,
        .get_instance_proc_addr = (void (*)(void))faulty_driver,
    };
    return sl_device_open(&options, &device);
}

static sl_status load(void) { return sl_program_load(device, program_path, &program); }
static sl_status run_first(void) { return run_and_check(3, 1); }
static sl_status prepare(void) { return sl_program_prepare(program); }
static sl_status run_larger(void) { return run_and_check(MOST_ROWS, 5); }
static sl_status read_state(void) { return check_state(1 << 1 | 1 << 5); }

static sl_status run_into_a_fault(void) {
    const sl_status status = run(3, CACHE_ROWS);
    if (status != (computes ? SL_ERROR_FAULT : SL_OK)) {
        CHECK(status != SL_OK);
        return status;
    }
    CHECK(!computes || strstr(sl_last_error(), "index 8 is out of range"));
    return SL_OK;
}

static sl_status reset(void) {
    TRY(sl_program_reset(program));
    return check_state(0);
}

static sl_status create_texture(void) {
    const sl_tensor host = {ramp, SL_FLOAT32, 2, {5, COLUMNS}};
    return sl_device_tensor_create(device, &host, SL_TEXTURE, &tensor);
}

static sl_status run_on_the_device(void) {
    TRY(sl_program_keep_output(program, 0, 1));
    TRY(sl_program_set_device_tensor(program, 0, tensor));
    TRY(sl_program_set_input(program, 1, (int64_t[]){2}, (int64_t[]){1}, 1));
    return sl_program_run(program);
}

static sl_status take_output(void) {
    drop(&tensor);
    return sl_program_device_output(program, 0, &tensor);
}

static sl_status scale(sl_argument extra, sl_device_tensor **outputs, size_t count) {
    const sl_argument arguments[] = {sl_operand("x", tensor), sl_float("factor", 3), extra};
    return sl_kernel_run(device, kernels_library(), "scale", arguments, 3, outputs, count);
}

static sl_status run_kernel(void) { return scale(sl_text("storage", "buffer"), &result, 1); }
static sl_status read_result(void) { return check_tensor(result, 5, 3); }

static sl_status create_result(void) {
    const sl_tensor host = {NULL, SL_FLOAT32, 2, {5, COLUMNS}};
    drop(&result);
    return sl_device_tensor_create(device, &host, SL_TEXTURE_2D, &result);
}

/* The kernel writes no 2D texture, so its output is copied. */
static sl_status run_kernel_with_a_copy(void) { return scale(sl_operand("out", result), NULL, 0); }

static sl_status save_cache(void) { return sl_device_save_cache(device); }

static sl_status load_from_memory(void) {
    size_t size;
    unsigned char *bytes = read_file(program_path, &size);
    sl_program_free(program);
    const sl_status status = sl_program_load_memory(device, bytes, size, &program);
    free(bytes);
    return status;
}

/*
 * A long call is recorded in parts, then whole, and then not at all. The last kernel is left
 * waiting, with its tensors and the program, for closing to free.
 */
static sl_status (*const steps[])(void) = {
    open_device,
    load,
    run_first,
    run_larger,
    run_larger,
    run_larger,
    read_state,
    run_into_a_fault,
    reset,
    create_texture,
    run_on_the_device,
    take_output,
    run_kernel,
    read_result,
    create_result,
    run_kernel_with_a_copy,
    read_result,
    save_cache,
    load_from_memory,
    prepare,
    run_kernel_with_a_copy,
};

/* ---- Failing ---- */

/* Returns whether the device can still be used. */
static int take(sl_status (*step)(void)) {
    const int was_lost = faults.failed && faults.result == VK_ERROR_DEVICE_LOST;
    CHECK(sl_device_wait(NULL) == SL_ERROR_ARGUMENT); /* no earlier message may pass for this one */
    sl_status status = step();
    if (status == SL_OK) {
        CHECK(!was_lost);
        return 1;
    }
    CHECK(faults.failed);
    if (status == SL_ERROR_DEVICE_LOST) {
        /* Commands that could not be ended are gone, as are those that a free could not wait for.
         */
        CHECK(faults.result == VK_ERROR_DEVICE_LOST || faults.lasts ||
              !strcmp(faults.failed, "vkEndCommandBuffer"));
        CHECK(strstr(sl_last_error(), "lost"));
        CHECK(!device || sl_device_wait(device) == SL_ERROR_DEVICE_LOST);
        return 0;
    }
    CHECK(status == SL_ERROR_OUT_OF_MEMORY && faults.result != VK_ERROR_DEVICE_LOST);
    CHECK(strstr(sl_last_error(), "ran out"));
    if (faults.lasts) return 0;
    CHECK(step() == SL_OK);
    return 1;
}

static void live(void) {
    remove(cache_path);
    for (size_t i = 0; i < COUNT_OF(steps) && take(steps[i]); i++) continue;
    sl_device_close(device);
    device = NULL, program = NULL, tensor = result = NULL;
    CHECK(faults.objects == 0);
    CHECK(faults.blocks == 0);
}

/* The instance stays open, so that the loader keeps its drivers and layers between lives. */
static PFN_vkGetInstanceProcAddr open_loader(void) {
    static VkInstance instance;
    const VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                           .apiVersion = VK_API_VERSION_1_1};
    const VkInstanceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                       .pApplicationInfo = &application};
    PFN_vkGetInstanceProcAddr driver;
    void *loader = dlopen("libvulkan.so.1", RTLD_NOW);
    CHECK(loader);
    void *found = dlsym(loader, "vkGetInstanceProcAddr");
    memcpy(&driver, &found, sizeof driver);
    CHECK(((PFN_vkCreateInstance)driver(NULL, "vkCreateInstance"))(&info, NULL, &instance) ==
          VK_SUCCESS);
    return driver;
}

int main(int count, char **words) {
    CHECK(count == 5);
    const char *mode = words[4];
    program_path = words[1], cache_path = words[2];
    computes = !strcmp(words[3], "real");
    for (int i = 0; i < ELEMENTS; i++) ramp[i] = (float)(i + 1);

    faults.driver = computes ? open_loader() : null_driver;
    faults.lasts = !strcmp(mode, "exhausted");
    faults.fails_host = !strcmp(mode, "host") || faults.lasts;
    faults.fails_vulkan = !strcmp(mode, "device") || !strcmp(mode, "lost") || faults.lasts;
    faults.result = !strcmp(mode, "lost") ? VK_ERROR_DEVICE_LOST : VK_ERROR_OUT_OF_DEVICE_MEMORY;
    for (long call = 1;; call++) {
        faults.countdown = call;
        faults.failed = NULL;
        live();
        if (!faults.failed) return 0;
        puts(faults.failed);
        fflush(stdout);
    }
}
