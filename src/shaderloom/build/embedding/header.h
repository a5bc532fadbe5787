/* The kernels of one library. */
#ifndef SHADERLOOM_PREFIX_H
#define SHADERLOOM_PREFIX_H

#include <stddef.h>
#include <stdint.h>

#ifndef SHADERLOOM_KERNEL_VERSION
#define SHADERLOOM_KERNEL_VERSION 1

/* A value in a push-constant or uniform block. Scalars are named like "float32". */
typedef struct shaderloom_member {
    const char *name;
    const char *scalar;
    uint32_t offset;
    uint32_t rank;
    const uint32_t *shape;   /* array lengths, then columns, then components */
    const uint32_t *strides; /* in bytes */
} shaderloom_member;

typedef struct shaderloom_binding {
    const char *name;
    uint32_t set;
    uint32_t binding;
    uint32_t descriptor_type; /* a VkDescriptorType */
    uint32_t reads;
    uint32_t writes;
    uint32_t size;            /* the bytes of a block, before any unsized array */
    uint32_t stride;          /* the bytes of the widest element of that array */
    uint32_t dimensions;      /* 2 or 3 for an image */
    const char *image_format; /* such as "rgba16f", or NULL */
    uint32_t member_count;    /* of a uniform block */
    const shaderloom_member *members;
} shaderloom_binding;

/* A specialization constant. A value is the first `size` bytes of its union. */
typedef struct shaderloom_constant {
    const char *name;
    const char *scalar;
    uint32_t id;
    uint32_t size;
    union {
        uint8_t u8;
        uint16_t u16;
        uint32_t u32;
        uint64_t u64;
    } bits;
} shaderloom_constant;

typedef struct shaderloom_interface {
    uint32_t binding_count;
    const shaderloom_binding *bindings;
    uint32_t push_bytes;
    uint32_t push_constant_count;
    const shaderloom_member *push_constants;
    uint32_t constant_count; /* all that the module declares, with their defaults */
    const shaderloom_constant *constants;
} shaderloom_interface;

typedef struct shaderloom_kernel {
    const char *name;
    const char *family;
    const char *const *selectors; /* its axes and constants, like "dtype=float16", then NULL */
    int32_t priority;
    const uint32_t *code; /* its entry point is "main" */
    size_t code_size;     /* in bytes */
    const shaderloom_interface *reflected;
    uint32_t constant_count; /* those that this variant sets: give them to the pipeline */
    const shaderloom_constant *constants;
    uint32_t workgroup_size[3];
    uint32_t shared_bytes;
    uint32_t subgroup_size;      /* the one that it requires, or 0 */
    uint32_t api_version;        /* the least, as VK_MAKE_API_VERSION gives it */
    const char *const *features; /* those to enable, by Vulkan's names, then NULL */
} shaderloom_kernel;

#elif SHADERLOOM_KERNEL_VERSION != 1
#error "These libraries were written by different releases of shaderloom. Build them again."
#endif

/* STRUCTS */
struct shaderloom_library;

#ifdef __cplusplus
extern "C" {
#endif

/* For the C runtime's sl_kernel_run. */
const struct shaderloom_library *PREFIX_library(void);

size_t PREFIX_count(void);

/* The kernels in declared order, or NULL past the last. */
const shaderloom_kernel *PREFIX_at(size_t index);

/*
 * The device extensions that a kernel needs at its api_version, then NULL. A later Vulkan may have
 * taken some in. It gives NULL for a kernel of another library.
 */
const char *const *PREFIX_extensions(const shaderloom_kernel *kernel);

/*
 * The first kernel of this family or variant name that has all these selectors, or NULL.
 * `selectors` ends with NULL, and may itself be NULL.
 */
const shaderloom_kernel *PREFIX_lookup(const char *name, const char *const *selectors);

/*
 * The same, but constants that the selectors leave open take the values that were tuned for
 * this VkPhysicalDeviceProperties::deviceName, if the library ships any. It may be NULL.
 */
const shaderloom_kernel *PREFIX_lookup_for_device(const char *device_name, const char *name,
                                                  const char *const *selectors);

#ifdef __cplusplus
}
#endif

#endif
