/* The Raspberry Pi's kernel driver, as far as compiling needs. See Linux's v3d_drm.h.
 *
 * Mesa's own shim is always a Pi 4. Here STUB_V3D_VERSION is 42 for a Pi 4, or 71 for a Pi 5.
 */

#include "drm.h"

#define V3D_CREATE_BO 0x02
#define V3D_GET_PARAM 0x04

#define PARAM_CORE0_IDENT0 4
#define PARAM_CORE0_IDENT1 5
#define PARAM_SUPPORTS_TFU 7
#define PARAM_SUPPORTS_CSD 8
#define PARAM_SUPPORTS_CACHE_FLUSH 9
#define PARAM_SUPPORTS_MULTISYNC 11
#define PARAM_SUPPORTS_CPU_QUEUE 12

struct parameter {
    u32 name;
    u64 value;
};

struct buffer {
    u32 size, flags, handle, address;
};

static const char *driver_name(void)
{
    return "v3d";
}

static void describe(struct device *device)
{
    device->bus = DRM_BUS_PLATFORM;
}

static u64 value_of(u32 parameter)
{
    u64 major = setting("STUB_V3D_VERSION") / 10, minor = setting("STUB_V3D_VERSION") % 10;
    u64 slices = major < 7 ? 2 : 3, cores_per_slice = 4, vertex_memory_blocks = 8;

    switch (parameter) {
    case PARAM_CORE0_IDENT0:
        return major << 24;
    case PARAM_CORE0_IDENT1:
        return vertex_memory_blocks << 28 | cores_per_slice << 8 | slices << 4 | minor;
    case PARAM_SUPPORTS_TFU:
    case PARAM_SUPPORTS_CSD:
    case PARAM_SUPPORTS_CACHE_FLUSH:
    case PARAM_SUPPORTS_MULTISYNC:
    case PARAM_SUPPORTS_CPU_QUEUE:
        return 1;
    default:
        return 0;
    }
}

static int driver_ioctl(int command, void *argument)
{
    struct parameter *parameter = argument;
    struct buffer *buffer = argument;

    if (command == V3D_GET_PARAM) {
        parameter->value = value_of(parameter->name);
    } else if (command == V3D_CREATE_BO) {
        buffer->handle = new_handle();
        /* Nothing executes, so buffers may overlap. Zero would mean a failure. */
        buffer->address = 1 << 20;
    }
    return 0;
}
