/*
 * usage: replay PROGRAM INPUTS OUTPUTS
 *
 * Runs a program on SHADERLOOM_DEVICE until its inputs end, and prints the device's name. In
 * INPUTS, each tensor is its shape as int64 and then its elements. OUTPUTS gets the elements alone.
 */
#include "harness.h"

static void set_input(sl_program *program, int index, FILE *inputs) {
    sl_port_info info;
    CHECK(sl_program_describe(program, SL_INPUT, index, &info) == SL_OK);
    sl_tensor tensor = {NULL, info.dtype, info.rank, {0}};
    CHECK(fread(tensor.shape, sizeof *tensor.shape, (size_t)info.rank, inputs) ==
          (size_t)info.rank);
    const size_t size = bytes_of(&tensor);
    void *data = malloc(size);
    CHECK(data && fread(data, 1, size, inputs) == size);
    tensor.data = data;
    CHECK(sl_program_set_tensor(program, index, &tensor) == SL_OK);
    free(data);
}

int main(int count, char **words) {
    sl_device *device;
    sl_program *program;
    CHECK(count == 4);
    FILE *inputs = fopen(words[2], "rb"), *outputs = fopen(words[3], "wb");
    CHECK(inputs && outputs);
    CHECK(sl_device_open(&(sl_device_options){.selector = getenv("SHADERLOOM_DEVICE")}, &device) ==
          SL_OK);
    CHECK(sl_program_load(device, words[1], &program) == SL_OK);
    for (int next; (next = fgetc(inputs)) != EOF;) {
        CHECK(ungetc(next, inputs) == next);
        for (int i = 0; i < sl_program_count(program, SL_INPUT); i++) set_input(program, i, inputs);
        CHECK(sl_program_run(program) == SL_OK);
        for (int i = 0; i < sl_program_count(program, SL_OUTPUT); i++) {
            sl_tensor output;
            CHECK(sl_program_output(program, i, &output) == SL_OK);
            CHECK(fwrite(output.data, 1, bytes_of(&output), outputs) == bytes_of(&output));
        }
    }
    puts(sl_device_name(device));
    sl_device_close(device);
    CHECK(!fclose(inputs) && !fclose(outputs));
    return 0;
}
