/* Multiplies 1,000 floats on the best Vulkan device, and checks the result. */
#include <stdio.h>

#include "kernels.h"
#include "shaderloom_runtime.h"

enum { COUNT = 1000 };

static sl_status scale(sl_device *device, float *values, double factor) {
    sl_tensor host = {values, SL_FLOAT32, 1, {COUNT}};
    sl_device_tensor *tensor;
    sl_status status = sl_device_tensor_create(device, &host, SL_BUFFER, &tensor);
    if (status != SL_OK) return status;
    sl_argument arguments[] = {sl_operand("values", tensor), sl_float("factor", factor)};
    status = sl_kernel_run(device, kernels_library(), "scale", arguments, 2, NULL, 0);
    if (status == SL_OK) status = sl_device_tensor_read(tensor, values, COUNT * sizeof *values);
    sl_device_tensor_free(tensor);
    return status;
}

int main(void) {
    float values[COUNT];
    int wrong = 0;
    sl_device *device = NULL;
    for (int i = 0; i < COUNT; i++) values[i] = (float)i;
    if (sl_device_open(NULL, &device) != SL_OK || scale(device, values, 2.5) != SL_OK) {
        fprintf(stderr, "%s\n", sl_last_error());
        sl_device_close(device);
        return 1;
    }
    for (int i = 0; i < COUNT; i++) wrong += values[i] != 2.5F * (float)i;
    printf("%s on %s: %d wrong\n", sl_kernel_last_variant(device), sl_device_name(device), wrong);
    sl_device_close(device);
    return wrong != 0;
}
