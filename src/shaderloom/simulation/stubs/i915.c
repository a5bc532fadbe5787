/* Intel's kernel driver, as far as opening a device and compiling need. See Linux's i915_drm.h.
 *
 * STUB_PCI_ID is the chip, STUB_SUBSLICES and STUB_UNITS_PER_SUBSLICE count its execution units,
 * and STUB_LOCAL_GIB is the memory of a discrete card.
 */

#include "drm.h"

#define I915_GETPARAM DRM_COMMAND(0x06)
#define I915_GEM_CREATE DRM_COMMAND(0x1b)
#define I915_GEM_CONTEXT_CREATE DRM_COMMAND(0x2d)
#define I915_GEM_USERPTR DRM_COMMAND(0x33)
#define I915_GEM_CONTEXT_GETPARAM DRM_COMMAND(0x34)
#define I915_QUERY DRM_COMMAND(0x39)
#define I915_GEM_VM_CREATE DRM_COMMAND(0x3a)
#define I915_GEM_CREATE_EXT DRM_COMMAND(0x3c)

#define PARAM_CHIPSET_ID 4
#define PARAM_REVISION 32
#define PARAM_MMAP_GTT_VERSION 40
#define PARAM_CS_TIMESTAMP_FREQUENCY 51
#define PARAM_PERF_REVISION 54
#define PARAM_PXP_STATUS 58
#define CONTEXT_PARAM_GTT_SIZE 3

#define QUERY_TOPOLOGY 1
#define QUERY_ENGINES 2
#define QUERY_MEMORY_REGIONS 4
#define QUERY_GEOMETRY_SUBSLICES 6

#define GIB (1ul << 30)
#define REVISION 8 /* Past the steppings that were never sold, which need workarounds. */

struct parameter {
    int name;
    int *value;
};

struct context_parameter {
    u32 context, size;
    u64 name, value;
};

struct query_item {
    u64 name;
    int length;
    u32 flags;
    void *data;
};

struct query {
    u32 count, flags;
    struct query_item *items;
};

/* One slice of up to 32 subslices, with a mask for each level. */
struct topology {
    u16 flags, slices, subslices, units_per_subslice;
    u16 subslice_offset, subslice_stride, unit_offset, unit_stride;
    u8 slice_mask, subslice_mask[4], unit_masks[32 * 2];
};

/* One engine, whose zeros say that it renders. */
struct engines {
    u32 count, reserved[3];
    u64 engine[7];
};

struct regions {
    u32 count, reserved[3];
    struct {
        u16 is_local, instance;
        u64 size, unallocated, visible, unallocated_visible, reserved[6];
    } each[2];
};

static const char *driver_name(void)
{
    return "i915";
}

static void describe(struct device *device)
{
    static u16 address[3], identity[5];

    identity[0] = 0x8086;
    identity[1] = setting("STUB_PCI_ID");
    identity[4] = REVISION;
    device->bus = DRM_BUS_PCI;
    device->bus_info = address;
    device->device_info = identity;
}

static int get_parameter(int name, int *value)
{
    switch (name) {
    case PARAM_CHIPSET_ID:
        *value = setting("STUB_PCI_ID");
        return 0;
    case PARAM_REVISION:
        *value = REVISION;
        return 0;
    case PARAM_MMAP_GTT_VERSION:
        *value = 4;
        return 0;
    case PARAM_CS_TIMESTAMP_FREQUENCY:
        *value = 19200000;
        return 0;
    case PARAM_PERF_REVISION:
    case PARAM_PXP_STATUS:
        return fail(EINVAL);
    default:
        /* The rest ask whether the kernel has some ability. */
        *value = 1;
        return 0;
    }
}

/* The caller asks for the length first, and then for the data. */
static void reply(struct query_item *item, const void *data, int length)
{
    if (item->length >= length)
        memcpy(item->data, data, length);
    item->length = length;
}

static void reply_topology(struct query_item *item)
{
    int subslices = setting("STUB_SUBSLICES"), units = setting("STUB_UNITS_PER_SUBSLICE");
    u32 present = (1ul << subslices) - 1;
    struct topology topology = {
        .slices = 1,
        .subslices = subslices,
        .units_per_subslice = units,
        .subslice_offset = 1,
        .subslice_stride = (subslices + 7) / 8,
        .unit_offset = 5,
        .unit_stride = units / 8,
        .slice_mask = 1,
    };

    memcpy(topology.subslice_mask, &present, sizeof present);
    memset(topology.unit_masks, 0xff, sizeof topology.unit_masks);
    reply(item, &topology, sizeof topology);
}

static void reply_regions(struct query_item *item)
{
    u64 sizes[] = {16 * GIB, setting("STUB_LOCAL_GIB") * GIB};
    struct regions regions = {.count = sizes[1] ? 2 : 1};

    for (int i = 0; i < 2; i++) {
        regions.each[i].is_local = i;
        regions.each[i].size = regions.each[i].unallocated = sizes[i];
        regions.each[i].visible = regions.each[i].unallocated_visible = sizes[i];
    }
    reply(item, &regions, sizeof regions);
}

static void answer(struct query_item *item)
{
    struct engines engines = {.count = 1};

    if (item->name == QUERY_TOPOLOGY || item->name == QUERY_GEOMETRY_SUBSLICES)
        reply_topology(item);
    else if (item->name == QUERY_ENGINES)
        reply(item, &engines, sizeof engines);
    else if (item->name == QUERY_MEMORY_REGIONS)
        reply_regions(item);
    else
        item->length = -EINVAL;
}

static int driver_ioctl(int number, void *argument)
{
    struct parameter *parameter = argument;
    struct context_parameter *of_context = argument;
    struct query *query = argument;
    u32 *words = argument;

    switch (number) {
    case I915_GETPARAM:
        return get_parameter(parameter->name, parameter->value);
    case I915_GEM_CONTEXT_GETPARAM:
        of_context->value = of_context->name == CONTEXT_PARAM_GTT_SIZE ? 1ul << 48 : 0;
        break;
    case I915_QUERY:
        for (u32 i = 0; i < query->count; i++)
            answer(&query->items[i]);
        break;
    /* These make an object, and differ in where its handle goes. */
    case I915_GEM_CONTEXT_CREATE:
        words[0] = new_handle();
        break;
    case I915_GEM_CREATE:
    case I915_GEM_CREATE_EXT:
        words[2] = new_handle();
        break;
    case I915_GEM_VM_CREATE:
        words[3] = new_handle();
        break;
    case I915_GEM_USERPTR:
        words[5] = new_handle();
        break;
    }
    return 0;
}
