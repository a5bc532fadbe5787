/*
 * Times the C runtime for the c_runtime suite: c_timer DEVICE PIPELINE_CACHE, in the folder of a
 * workload. Each line of the input is a command with up to three numbers, and is answered with one
 * number. Commands that do work answer with their seconds.
 *
 *   load                     loads program.slp
 *   prepare                  compiles all of its pipelines
 *   run FIRST COUNT REPEATS  makes these calls of calls.bin, from host input to host output
 *   save                     writes the last output to output.bin, and answers with its bytes
 *   axpy CALLS               calls that kernel on the first call's inputs, and writes output.bin
 *   memory                   the most bytes that have been resident beyond those of the open device
 *
 * calls.bin is 64-bit words: the number of calls and of inputs; then for each input of each call
 * its rank, the words of its data, its shape and its data.
 */
#define _XOPEN_SOURCE 700

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "kernels.h"
#include "shaderloom_runtime.h"

enum { MAX_WORDS = 1 << 18, MAX_INPUTS = 1 << 12 };

static sl_device *device;
static sl_program *program;
static int64_t words[MAX_WORDS];
static const int64_t *inputs[MAX_INPUTS];

static void fail(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static void check(sl_status status) {
    if (status != SL_OK) fail(sl_last_error());
}

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

static double peak_bytes(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
#ifdef __APPLE__
    return (double)usage.ru_maxrss;
#else
    return 1024.0 * (double)usage.ru_maxrss;
#endif
}

static double resident_bytes(void) {
    char line[256];
    FILE *file = fopen("/proc/self/statm", "r");
    const char *second = file && fgets(line, sizeof line, file) ? strchr(line, ' ') : NULL;
    if (file) fclose(file);
    return second ? strtod(second, NULL) * (double)sysconf(_SC_PAGESIZE) : peak_bytes();
}

static void read_calls(void) {
    FILE *file = fopen("calls.bin", "rb");
    if (!file || fread(words, sizeof *words, MAX_WORDS, file) == MAX_WORDS) fail("Bad calls.bin.");
    fclose(file);
    if (words[0] * words[1] > MAX_INPUTS) fail("calls.bin has too many inputs.");
    const int64_t *at = words + 2;
    for (int64_t i = 0; i < words[0] * words[1]; i++, at += 2 + at[0] + at[1]) inputs[i] = at;
}

static size_t bytes_of(const sl_tensor *tensor) {
    size_t size = sl_dtype_size(tensor->dtype);
    for (int i = 0; i < tensor->rank; i++) size *= (size_t)tensor->shape[i];
    return size;
}

static void write_output(const void *data, size_t size) {
    FILE *file = fopen("output.bin", "wb");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file)) fail("Cannot write a file.");
}

static double run(long first, long count, long repeats) {
    double start = now();
    for (long step = 0; step < count * repeats; step++) {
        for (int i = 0; i < words[1]; i++) {
            const int64_t *at = inputs[(first + step % count) * words[1] + i];
            check(sl_program_set_input(program, i, at + 2 + at[0], at + 2, (int)at[0]));
        }
        check(sl_program_run(program));
        for (int i = 0; i < sl_program_count(program, SL_OUTPUT); i++) {
            sl_tensor output;
            check(sl_program_output(program, i, &output));
        }
    }
    return now() - start;
}

static double save(void) {
    sl_tensor output;
    check(sl_program_output(program, sl_program_count(program, SL_OUTPUT) - 1, &output));
    write_output(output.data, bytes_of(&output));
    return (double)bytes_of(&output);
}

static double axpy(long calls) {
    static sl_device_tensor *operands[2];
    sl_device_tensor *out = NULL;
    sl_tensor host = {NULL, SL_FLOAT32, 1, {inputs[0][2]}};
    for (int i = 0; i < 2; i++) {
        host.data = inputs[i] + 3;
        if (!operands[i]) check(sl_device_tensor_create(device, &host, SL_BUFFER, &operands[i]));
    }
    double start = now();
    for (long call = 0; call < calls; call++) {
        sl_argument arguments[] = {sl_operand("x", operands[0]), sl_operand("y", operands[1]),
                                   sl_float("alpha", 2.0)};
        sl_device_tensor_free(out);
        check(sl_kernel_run(device, kernels_library(), "axpy", arguments, 3, &out, 1));
    }
    check(sl_device_wait(device));
    double seconds = now() - start;
    void *data = malloc(bytes_of(&host));
    check(sl_device_tensor_read(out, data, bytes_of(&host)));
    write_output(data, bytes_of(&host));
    free(data);
    sl_device_tensor_free(out);
    return seconds;
}

static double answer(char *line, double baseline) {
    char *rest = line + strcspn(line, " \n");
    long numbers[3];
    *rest++ = '\0';
    for (int i = 0; i < 3; i++) numbers[i] = strtol(rest, &rest, 10);
    if (strcmp(line, "run") == 0) return run(numbers[0], numbers[1], numbers[2]);
    if (strcmp(line, "save") == 0) return save();
    if (strcmp(line, "axpy") == 0) return axpy(numbers[0]);
    if (strcmp(line, "memory") == 0) return peak_bytes() - baseline;
    double start = now();
    if (strcmp(line, "prepare") == 0) check(sl_program_prepare(program));
    else check(sl_program_load(device, "program.slp", &program));
    return now() - start;
}

int main(int argc, char **argv) {
    if (argc != 3) fail("usage: c_timer DEVICE PIPELINE_CACHE");
    /* A process's peak memory starts at its parent's, so a small one stands between. */
    pid_t child = fork();
    if (child != 0) {
        int status = 0;
        if (child < 0 || waitpid(child, &status, 0) < 0) fail("Cannot start a process.");
        if (!WIFEXITED(status)) fail("The timing program was ended by a signal.");
        return WEXITSTATUS(status);
    }
    sl_device_options options = {.selector = argv[1], .pipeline_cache = argv[2]};
    read_calls();
    check(sl_device_open(&options, &device));
    double baseline = resident_bytes();
    for (char line[256]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        printf("%.9g\n", answer(line, baseline));
    }
    check(sl_device_save_cache(device));
    sl_device_close(device);
    return 0;
}
