/* What every stub kernel does: list one device to libdrm's callers, and answer DRM's own requests.
 *
 * The device's node is /dev/zero, where each mapping is fresh memory, so buffers need no records.
 */

#include "libc.h"

#define DRM_VERSION 0x00
#define DRM_GET_CAP 0x0c
#define DRM_COMMAND(number) (0x40 + (number))
#define DRM_SYNCOBJ_CREATE 0xbf
#define DRM_SYNCOBJ_QUERY 0xcb

#define DRM_NODE_RENDER 2
#define DRM_BUS_PCI 0
#define DRM_BUS_PLATFORM 2

/* libdrm's drmDevice. */
struct device {
    const char **nodes;
    int available_nodes, bus;
    void *bus_info, *device_info;
};

struct version {
    int major, minor, patch;
    struct {
        u64 length;
        char *text;
    } strings[3]; /* The name, a date and a description. */
};

struct syncobj_query {
    u32 *handles;
    u64 *points;
    u32 count;
};

/* Each stub defines these. */
static const char *driver_name(void);
static void describe(struct device *device);
static int driver_ioctl(int number, void *argument);

static int fail(int error)
{
    *__errno_location() = error;
    return -1;
}

static u32 new_handle(void)
{
    static u64 mutex[8]; /* Zeros are an unlocked pthread_mutex_t. */
    static u32 last;
    u32 handle;

    pthread_mutex_lock(mutex);
    handle = ++last;
    pthread_mutex_unlock(mutex);
    return handle;
}

static u64 setting(const char *name)
{
    const char *text = getenv(name);

    return text ? strtoul(text, NULL, 0) : 0;
}

static struct device *the_device(void)
{
    static const char *nodes[DRM_NODE_RENDER + 1];
    static struct device device;

    /* Not an initializer, since tcc does not relocate those on arm64. */
    for (int i = 0; i <= DRM_NODE_RENDER; i++)
        nodes[i] = "/dev/zero";
    device.nodes = nodes;
    device.available_nodes = 1 << DRM_NODE_RENDER;
    describe(&device);
    return &device;
}

int drmGetDevices2(u32 flags, struct device **devices, int capacity)
{
    if (devices && capacity)
        devices[0] = the_device();
    return 1;
}

int drmGetDevice2(int fd, u32 flags, struct device **device)
{
    *device = the_device();
    return 0;
}

void drmFreeDevices(struct device **devices, int count)
{
}

void drmFreeDevice(struct device **device)
{
}

/* The caller asks for the lengths first, and then for the text. */
static int get_version(struct version *version)
{
    u64 length = strlen(driver_name());

    version->major = 1;
    for (int i = 0; i < 3; i++) {
        if (version->strings[i].text && version->strings[i].length >= length)
            memcpy(version->strings[i].text, driver_name(), length);
        version->strings[i].length = length;
    }
    return 0;
}

int ioctl(int fd, u64 request, void *argument)
{
    int number = request & 0xff;

    if (!is_drm_request(request))
        return next_ioctl(fd, request, argument);
    switch (number) {
    case DRM_VERSION:
        return get_version(argument);
    case DRM_GET_CAP:
        ((u64 *)argument)[1] = 1;
        return 0;
    case DRM_SYNCOBJ_CREATE:
        *(u32 *)argument = new_handle();
        return driver_ioctl(number, argument);
    case DRM_SYNCOBJ_QUERY: {
        /* All work is done at once, so every timeline is at its end. */
        struct syncobj_query *query = argument;

        memset(query->points, 0xff, query->count * sizeof(u64));
        return 0;
    }
    default:
        return driver_ioctl(number, argument);
    }
}
