/* The Raspberry Pi's kernel driver, as far as compiling needs. See Linux's v3d_drm.h.
 *
 * Mesa's own shim is always a Pi 4. Here STUB_V3D_VERSION is 42 for a Pi 4, or 71 for a Pi 5.
 */

#include "drm.h"

#define V3D_SUBMIT_CL DRM_COMMAND(0x00)
#define V3D_CREATE_BO DRM_COMMAND(0x02)
#define V3D_GET_PARAM DRM_COMMAND(0x04)
#define DRM_SYNCOBJ_WAIT 0xc3
#define DRM_SYNCOBJ_RESET 0xc4
#define DRM_SYNCOBJ_SIGNAL 0xc5

#define CREATE_SIGNALED 1
#define EXTENSION_MULTISYNC 1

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

struct syncobj_create {
    u32 handle, flags;
};

struct syncobj_array {
    u32 *handles;
    u32 count;
};

struct syncobj_wait {
    u32 *handles;
    long deadline;
    u32 count;
};

/* The fields after `id` are those of the multisync extension. */
struct extension {
    struct extension *next;
    u32 id, flags;
    void *waits;
    struct {
        u32 handle, unused[7];
    } *signals;
    u32 wait_count, signal_count;
};

struct render_job {
    u64 unused[8];
    struct extension *extensions;
};

/* The driver submits from a thread, which would read a freed fence if waits returned at once. */
#define SLOTS (1 << 20)
static volatile u8 pending[SLOTS];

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

static long now(void)
{
    long time[2];

    clock_gettime(CLOCK_MONOTONIC, time);
    return time[0] * 1000000000 + time[1];
}

static int wait_for(struct syncobj_wait *wait)
{
    for (u32 i = 0; i < wait->count; i++) {
        while (pending[wait->handles[i] % SLOTS]) {
            if (now() >= wait->deadline)
                return fail(ETIME);
            usleep(100);
        }
    }
    return 0;
}

/* The driver gives every signal to a render job, which it submits last. */
static void finish(struct render_job *job)
{
    for (struct extension *each = job->extensions; each; each = each->next) {
        for (u32 i = 0; each->id == EXTENSION_MULTISYNC && i < each->signal_count; i++)
            pending[each->signals[i].handle % SLOTS] = 0;
    }
}

static int driver_ioctl(int number, void *argument)
{
    struct parameter *parameter = argument;
    struct buffer *buffer = argument;
    struct syncobj_create *syncobj = argument;
    struct syncobj_array *array = argument;

    switch (number) {
    case V3D_GET_PARAM:
        parameter->value = value_of(parameter->name);
        break;
    case V3D_CREATE_BO:
        buffer->handle = new_handle();
        /* Nothing executes, so buffers may overlap. Zero would mean a failure. */
        buffer->address = 1 << 20;
        break;
    case V3D_SUBMIT_CL:
        finish(argument);
        break;
    case DRM_SYNCOBJ_CREATE:
        pending[syncobj->handle % SLOTS] = !(syncobj->flags & CREATE_SIGNALED);
        break;
    case DRM_SYNCOBJ_RESET:
    case DRM_SYNCOBJ_SIGNAL:
        for (u32 i = 0; i < array->count; i++)
            pending[array->handles[i] % SLOTS] = number == DRM_SYNCOBJ_RESET;
        break;
    case DRM_SYNCOBJ_WAIT:
        return wait_for(argument);
    }
    return 0;
}
