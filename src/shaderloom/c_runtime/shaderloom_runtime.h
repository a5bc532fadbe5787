/*
 * Runs exported programs, and the kernels of `--emit c` libraries, with no Python.
 *
 * Calls return SL_OK, or a status that sl_last_error() explains. A device and all that was made
 * from it are for one thread at a time.
 */
#ifndef SHADERLOOM_RUNTIME_H
#define SHADERLOOM_RUNTIME_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define SL_MAX_RANK 8

typedef enum sl_status {
    SL_OK = 0,
    SL_ERROR_ARGUMENT = 1,    /* a wrong name, shape, dtype or value */
    SL_ERROR_FILE = 2,        /* missing, cut, damaged, or of a later version */
    SL_ERROR_UNSUPPORTED = 3, /* the device lacks what a program or a kernel needs */
    SL_ERROR_DEVICE = 4,      /* no loader or device was found, or the driver failed */
    SL_ERROR_DEVICE_LOST = 5, /* for good: close the device, and open another */
    SL_ERROR_OUT_OF_MEMORY = 6,
    SL_ERROR_FAULT = 7 /* a kernel met an index out of range, or an integer division by zero */
} sl_status;

/* On the host, a 16-bit float is its bits in a uint16_t, and a bool is a byte. */
// clang-format off
typedef enum sl_dtype {
    SL_FLOAT32, SL_FLOAT16, SL_BFLOAT16, SL_INT32, SL_INT64, SL_INT16, SL_INT8, SL_UINT8, SL_BOOL,
    SL_UINT16, SL_UINT32
} sl_dtype;
// clang-format on

typedef enum sl_storage { SL_BUFFER = 0, SL_TEXTURE = 1, SL_TEXTURE_2D = 2 } sl_storage;

/* Elements on the host, in row-major order. */
typedef struct sl_tensor {
    const void *data;
    sl_dtype dtype;
    int rank;
    int64_t shape[SL_MAX_RANK];
} sl_tensor;

typedef struct sl_device sl_device;
typedef struct sl_device_tensor sl_device_tensor;
typedef struct sl_program sl_program;

/* The message of this thread's last failed call. */
const char *sl_last_error(void);

/* Such as "bfloat16", and 2. They give NULL and 0 for what is no dtype. */
const char *sl_dtype_name(sl_dtype dtype);
size_t sl_dtype_size(sl_dtype dtype);

/* Widens a tensor of floats exactly. `values` has room for all of its elements. */
sl_status sl_tensor_to_float32(const sl_tensor *tensor, float *values);

/* ---- Devices ---- */

/* An application's own Vulkan objects, which must outlive the sl_device. */
typedef struct sl_vulkan {
    struct VkInstance_T *instance;
    uint32_t api_version; /* the instance's VkApplicationInfo::apiVersion: 1.1 or later */
    struct VkPhysicalDevice_T *physical_device;
    struct VkDevice_T *device;
    const struct VkDeviceCreateInfo *device_info; /* tells what is enabled; NULL for nothing */
    struct VkQueue_T *queue; /* nothing else may submit to it during a call of this runtime */
    uint32_t queue_family;
} sl_vulkan;

/* Zero is the default of every member. */
typedef struct sl_device_options {
    const char *selector;          /* a part of the device's name */
    const char *pipeline_cache;    /* a file, which is read on opening and written on closing */
    const char *const *disable;    /* features to do without, by Vulkan's names, then NULL */
    const char *const *extensions; /* vendors' extensions to enable where offered, then NULL */
    const sl_vulkan *vulkan;       /* instead of making an instance and a device */
    void (*get_instance_proc_addr)(void); /* a PFN_vkGetInstanceProcAddr, instead of the loader */
} sl_device_options;

/* `options` may be NULL, for the best device. */
sl_status sl_device_open(const sl_device_options *options, sl_device **device);
const char *sl_device_name(const sl_device *device);

/* Waits for the kernels started so far, and reports their first fault. */
sl_status sl_device_wait(sl_device *device);

/* Writes the pipeline cache now. Closing does so too, but cannot report a failure. */
sl_status sl_device_save_cache(sl_device *device);

/* Its programs and tensors that are left are freed with it. Like the frees, it takes NULL. */
void sl_device_close(sl_device *device);

/* ---- Tensors on a device ---- */

/* Copies `host`. With NULL for its data, the elements are not set. */
sl_status sl_device_tensor_create(sl_device *device, const sl_tensor *host, sl_storage storage,
                                  sl_device_tensor **tensor);

/* Its dtype and shape, with NULL for the data. */
sl_tensor sl_device_tensor_describe(const sl_device_tensor *tensor);

/* All of its elements, in its dtype. `size` must be their bytes. Reading waits for the device. */
sl_status sl_device_tensor_write(sl_device_tensor *tensor, const void *data, size_t size);
sl_status sl_device_tensor_read(sl_device_tensor *tensor, void *data, size_t size);

void sl_device_tensor_free(sl_device_tensor *tensor);

/* ---- Kernels ---- */

/* What PREFIX_library() gives. */
struct shaderloom_library;

/* An operand, an argument, an axis or a constant, by name. Make one with the functions below. */
typedef struct sl_argument {
    const char *name;
    int kind;
    size_t count;
    union {
        sl_device_tensor *tensor;
        const char *text;
        int64_t integer;
        double real;
        const int64_t *integers;
        const double *reals;
    } value;
} sl_argument;

sl_argument sl_operand(const char *name, sl_device_tensor *tensor);
sl_argument sl_text(const char *name, const char *text);
sl_argument sl_int(const char *name, int64_t value); /* also for a bool */
sl_argument sl_float(const char *name, double value);
/* Vectors, arrays and matrices, flat and by columns. */
sl_argument sl_ints(const char *name, const int64_t *values, size_t count);
sl_argument sl_floats(const char *name, const double *values, size_t count);

/*
 * Starts the best variant of a family, as its launch block says, and does not wait for it.
 * Outputs that are not among the arguments are made, and put in `outputs` in the block's order.
 * `output_count` must be their number. The caller frees them.
 */
sl_status sl_kernel_run(sl_device *device, const struct shaderloom_library *library,
                        const char *family, const sl_argument *arguments, size_t argument_count,
                        sl_device_tensor **outputs, size_t output_count);

/* The name of the variant that the last sl_kernel_run on this device took, or "". */
const char *sl_kernel_last_variant(const sl_device *device);

/* ---- Programs ---- */

typedef enum sl_port { SL_INPUT = 0, SL_OUTPUT = 1, SL_STATE = 2 } sl_port;

/* A size that is passed or returned as an integer is an SL_INT64 of rank 0. */
typedef struct sl_port_info {
    const char *name;
    sl_dtype dtype;
    int rank;
    int64_t min_shape[SL_MAX_RANK];
    int64_t max_shape[SL_MAX_RANK];
} sl_port_info;

/* Both copy what they need, so the file or the memory may go once they return. */
sl_status sl_program_load(sl_device *device, const char *path, sl_program **program);
sl_status sl_program_load_memory(sl_device *device, const void *data, size_t size,
                                 sl_program **program);

/* The name of the file's device profile that it took. */
const char *sl_program_profile(const sl_program *program);
int sl_program_count(const sl_program *program, sl_port port);
sl_status sl_program_describe(const sl_program *program, sl_port port, int index,
                              sl_port_info *info);

/*
 * Compiles the pipelines of all sizes now, but for those that have a size as a specialization
 * constant. Otherwise each is compiled by its first run.
 */
sl_status sl_program_prepare(sl_program *program);

/* These copy an input, which stays set for later runs. `data` is in the input's own dtype. */
sl_status sl_program_set_input(sl_program *program, int index, const void *data,
                               const int64_t *shape, int rank);
/* The dtype is checked. A 16-bit float input also takes float32, and rounds to nearest-even. */
sl_status sl_program_set_tensor(sl_program *program, int index, const sl_tensor *tensor);
sl_status sl_program_set_device_tensor(sl_program *program, int index, sl_device_tensor *tensor);

/* Whether later runs leave an output on the device, and do not bring it to the host. */
sl_status sl_program_keep_output(sl_program *program, int index, int on_device);

/* Runs, and waits. After a failure the program stays usable, though its states may have changed. */
sl_status sl_program_run(sl_program *program);

/* The data belongs to the program, and is valid until its next run. */
sl_status sl_program_output(sl_program *program, int index, sl_tensor *output);
/* A copy of an output that was kept on the device. The caller frees it. */
sl_status sl_program_device_output(sl_program *program, int index, sl_device_tensor **output);

/* A state, to read and write. It belongs to the program, and freeing it does nothing. */
sl_status sl_program_state(sl_program *program, int index, sl_device_tensor **state);
/* Gives every state its initial value. */
sl_status sl_program_reset(sl_program *program);

void sl_program_free(sl_program *program);

#ifdef __cplusplus
}
#endif

#endif
