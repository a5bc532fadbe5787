/* What the parts share. Each object starts as zeros, and can be destroyed half made. */
#define COUNT_OF(array) (sizeof(array) / sizeof *(array))
#define LEAST(a, b) ((a) < (b) ? (a) : (b))
#define MOST(a, b) ((a) > (b) ? (a) : (b))
#define ROUND_UP(value, multiple) (((value) + (multiple) - 1) / (multiple) * (multiple))
#define MAX_ELEMENTS ((uint64_t)1 << 40) /* of memory that tensors share */
#define INFO(type) .sType = VK_STRUCTURE_TYPE_##type

// clang-format off
#define TRY(call) do { sl_status tried = (call); if (tried != SL_OK) return tried; } while (0)
#define FAIL(status, ...) (set_error(__VA_ARGS__), SL_ERROR_##status)
#define CHECK(condition, status, ...) TRY((condition) ? SL_OK : FAIL(status, __VA_ARGS__))
#define REQUIRE(condition) CHECK(condition, ARGUMENT, "%s needs %s.", __func__, #condition)
#define TRUST(condition) CHECK(condition, FILE, "The program or the library is damaged.")
#define ALLOCATE(pointer, size) \
    CHECK(((pointer) = calloc(1, size)) != NULL, OUT_OF_MEMORY, "The host's memory ran out.")

/* These need a `device`. A failed call may leave anything in its handle. */
#define VK(name, ...) vk_status(device, #name, device->name(__VA_ARGS__), NULL, 0)
#define VK_MAKE(name, made, ...) \
    vk_status(device, #name, device->name(__VA_ARGS__, made), made, sizeof *(made))
#define CREATE(type, info, made) VK_MAKE(vkCreate##type, made, device->handle, info, NULL)
#define DESTROY(type, it) ((it) ? device->vkDestroy##type(device->handle, it, NULL) : (void)0)

#define SL_INSTANCE_FUNCTIONS(X) \
    X(DestroyInstance) X(EnumeratePhysicalDevices) X(EnumerateDeviceExtensionProperties) \
    X(GetPhysicalDeviceProperties) X(GetPhysicalDeviceProperties2) X(GetPhysicalDeviceFeatures2) \
    X(GetPhysicalDeviceQueueFamilyProperties) X(GetPhysicalDeviceMemoryProperties) \
    X(CreateDevice) X(GetDeviceProcAddr)
#define SL_PAIR(X, type) X(Create##type) X(Destroy##type)
#define SL_DEVICE_FUNCTIONS(X) \
    X(DestroyDevice) X(GetDeviceQueue) X(QueueSubmit) X(QueueWaitIdle) X(WaitForFences) \
    X(ResetFences) X(AllocateMemory) X(FreeMemory) X(MapMemory) X(BindBufferMemory) \
    X(BindImageMemory) X(GetBufferMemoryRequirements) X(GetImageMemoryRequirements) \
    SL_PAIR(X, Buffer) SL_PAIR(X, Image) SL_PAIR(X, ImageView) SL_PAIR(X, Sampler) \
    SL_PAIR(X, Fence) SL_PAIR(X, CommandPool) SL_PAIR(X, DescriptorPool) SL_PAIR(X, ShaderModule) \
    SL_PAIR(X, DescriptorSetLayout) SL_PAIR(X, PipelineLayout) SL_PAIR(X, PipelineCache) \
    X(CreateComputePipelines) X(DestroyPipeline) X(GetPipelineCacheData) X(AllocateDescriptorSets) \
    X(UpdateDescriptorSets) X(AllocateCommandBuffers) X(FreeCommandBuffers) X(BeginCommandBuffer) \
    X(EndCommandBuffer) X(CmdPipelineBarrier) X(CmdBindPipeline) X(CmdBindDescriptorSets) \
    X(CmdPushConstants) X(CmdDispatch) X(CmdCopyBuffer) X(CmdCopyBufferToImage) \
    X(CmdCopyImageToBuffer) X(CmdUpdateBuffer) X(CmdFillBuffer) X(CmdClearColorImage)
#define SL_FUNCTION_MEMBER(name) PFN_vk##name vk##name;

/* No device asks more of an offset. A buffer ends on a multiple too, for vector accesses. */
enum { ALIGNMENT = 256, CHUNK = 1 << 20, DTYPE_COUNT = SL_UINT32 + 1 };
enum { MAX_BINDINGS = 64, MAX_SETS = 8, MAX_ACCESSES = 256, MAX_PIPELINES = 1024 };
enum { FAULT_RECORDS = 256, UNIFORM_BLOCKS = 16, UNIFORM_BYTES = 16384 };

/* As an emitted library defines them. */
struct shaderloom_family { const char *name; const uint32_t *words; size_t word_count; };
struct shaderloom_module { const uint32_t *code; size_t size; };
struct shaderloom_library {
    uint32_t version;
    size_t family_count; const struct shaderloom_family *families;
    size_t module_count; const struct shaderloom_module *modules;
};

typedef struct { enum { INTEGER, REAL, FAILED } kind; int64_t integer; double real; } Value;
typedef struct { size_t count; const int64_t *integers; const double *reals; } Values;
typedef struct { const sl_device_tensor *tensor; uint64_t start, size; uint32_t writes; } Access;
typedef struct { VkBuffer buffer; VkImage image; uint64_t start, end; uint32_t writes; } Range;
/* Every struct of features has this form, and none is larger. */
typedef struct Flags { uint32_t type; struct Flags *next; VkBool32 flags[64]; } Flags;
// clang-format on

typedef struct sl_device_tensor {
    sl_device *device;
    sl_tensor host;
    sl_dtype physical;
    sl_storage storage;
    uint32_t place, extent[3];
    uint64_t offset, size;
    VkDeviceMemory memory; /* null in a window */
    VkBuffer buffer;
    VkImage image;
    VkImageView view;
    uint8_t *mapped;
    int is_public; /* whether the application frees it */
    struct sl_device_tensor *next, **link;
} Tensor;

/* Vulkan objects by key, which are all destroyed at once. */
typedef struct Entry {
    struct Entry *next;
    VkDescriptorSetLayout set_layouts[MAX_SETS];
    VkPipelineLayout layout;
    VkPipeline pipeline;
    VkDescriptorPool pool;
    VkDescriptorSet set;
    VkCommandBuffer commands;
    int has_run;
    size_t key_size;
    uint8_t key[];
} Entry;
typedef struct {
    Entry *buckets[1024];
    uint32_t count, pool_room;
    VkDescriptorPool pool; /* the latest, with room for so many more descriptors */
} Map;

/* Records into a command buffer, with a barrier wherever there is a hazard. */
typedef struct {
    sl_device *device;
    Map *sets;
    VkCommandBuffer commands;
    VkPipeline bound;
    uint32_t faults, dispatches, range_count;
    Range ranges[MAX_ACCESSES];
} Encoder;

/* An open description, with the values of its formulas, and its tensors and pipelines. */
typedef struct Unit {
    sl_device *device;
    const uint32_t *counts;
    const void *tables[TABLE_COUNT];
    const struct shaderloom_module *modules;
    size_t module_count;
    Value *values;
    Values *arguments;
    int64_t *numbers; /* TENSOR_VALUES for each input, and then for each output */
    Tensor **slots, **linked;
    Map pipelines;
    const char *last_kernel;
    void *allocations;
    struct Unit *next;
} Unit;
#define ROWS(type) ((const type *)unit->tables[TABLE_##type])
#define ROW_COUNT(type) (unit->counts[TABLE_##type])
#define TEXT_AT(at) ((const char *)unit->tables[TABLE_Text] + (at))
#define PORTS(kind) (ROWS(Port) + ROWS(Root)->ports[kind].first)
#define PORT_COUNT(kind) (ROWS(Root)->ports[kind].count)

struct sl_device {
    SL_INSTANCE_FUNCTIONS(SL_FUNCTION_MEMBER)
    SL_DEVICE_FUNCTIONS(SL_FUNCTION_MEMBER)
    PFN_vkGetInstanceProcAddr get_address;
    void *loader, *scratch;
    size_t scratch_size, cache_size;
    int is_adopted, is_lost, is_busy, is_fence_used;
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice handle;
    VkQueue queue;

    VkPhysicalDeviceProperties properties;
    VkPhysicalDeviceMemoryProperties memory_types;
    VkPhysicalDeviceMaintenance3Properties allocations;
    VkPhysicalDeviceDriverProperties driver;
    VkPhysicalDeviceSubgroupProperties subgroups;
    VkPhysicalDeviceSubgroupSizeControlPropertiesEXT size_control;
    VkPhysicalDeviceFloatControlsProperties floats;
    VkExtensionProperties *extensions; /* once it is open, those that are enabled */
    Flags features[32];
    uint32_t version, queue_family, extension_count, matrix_count, matrices[256];

    VkSampler sampler;
    VkCommandPool command_pool;
    VkFence fence;
    VkPipelineCache cache;
    char *cache_path;

    Encoder stream; /* kernels and transfers gather here until something waits */
    enum { IDLE, RECORDING, ENDED } stream_state;
    Map stream_sets;
    Tensor *tensors, *spares, *staging, *uniforms, *fault_records;
    uint64_t staged;
    int32_t fault[3], records_used;
    Unit *programs, *families;
    const char *last_variant;
};
