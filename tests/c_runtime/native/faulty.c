/* Stands between the runtime and a driver or calloc, to make calls fail and to count what lives. */
#include "harness.h"

Faults faults;

static int is_due(const char *name) {
    if (faults.failed) return faults.lasts;
    if (--faults.countdown == 0) faults.failed = name;
    return faults.failed != NULL;
}

void *faulty_calloc(size_t count, size_t size) {
    void *block = faults.fails_host && is_due("calloc") ? NULL : calloc(count, size);
    faults.blocks += block != NULL;
    return block;
}

void faulty_free(void *block) {
    faults.blocks -= block != NULL;
    free(block);
}

/* clang-format off */
#define OWN const VkAllocationCallbacks *
#define CREATE(X, type) X(Create##type, 1, d, (VkDevice a, const Vk##type##CreateInfo *b, OWN c, Vk##type *d), (a, b, c, d))
#define DESTROY(X, type) X(Destroy##type, b, (VkDevice a, Vk##type b, OWN c), (a, b, c))
#define OBJECTS(ROW, X) \
    ROW(X, Buffer) ROW(X, Image) ROW(X, ImageView) ROW(X, Sampler) ROW(X, Fence) \
    ROW(X, CommandPool) ROW(X, DescriptorPool) ROW(X, DescriptorSetLayout) \
    ROW(X, PipelineLayout) ROW(X, PipelineCache) ROW(X, ShaderModule)

/* A name, whether it makes an object that must be destroyed, and where it writes a handle. */
#define FALLIBLE(X) \
    OBJECTS(CREATE, X) \
    X(CreateInstance, 1, c, (const VkInstanceCreateInfo *a, OWN b, VkInstance *c), (a, b, c)) \
    X(CreateDevice, 1, d, (VkPhysicalDevice a, const VkDeviceCreateInfo *b, OWN c, VkDevice *d), (a, b, c, d)) \
    X(CreateComputePipelines, 1, f, (VkDevice a, VkPipelineCache b, uint32_t c, const VkComputePipelineCreateInfo *d, OWN e, VkPipeline *f), (a, b, c, d, e, f)) \
    X(AllocateMemory, 1, d, (VkDevice a, const VkMemoryAllocateInfo *b, OWN c, VkDeviceMemory *d), (a, b, c, d)) \
    X(AllocateDescriptorSets, 0, c, (VkDevice a, const VkDescriptorSetAllocateInfo *b, VkDescriptorSet *c), (a, b, c)) \
    X(AllocateCommandBuffers, 0, c, (VkDevice a, const VkCommandBufferAllocateInfo *b, VkCommandBuffer *c), (a, b, c)) \
    X(MapMemory, 0, f, (VkDevice a, VkDeviceMemory b, VkDeviceSize c, VkDeviceSize d, VkMemoryMapFlags e, void **f), (a, b, c, d, e, f)) \
    X(EnumerateDeviceExtensionProperties, 0, NULL, (VkPhysicalDevice a, const char *b, uint32_t *c, VkExtensionProperties *d), (a, b, c, d)) \
    X(EnumeratePhysicalDevices, 0, NULL, (VkInstance a, uint32_t *b, VkPhysicalDevice *c), (a, b, c)) \
    X(GetPhysicalDeviceCooperativeMatrixPropertiesKHR, 0, NULL, (VkPhysicalDevice a, uint32_t *b, void *c), (a, b, c)) \
    X(GetPipelineCacheData, 0, NULL, (VkDevice a, VkPipelineCache b, size_t *c, void *d), (a, b, c, d)) \
    X(BindBufferMemory, 0, NULL, (VkDevice a, VkBuffer b, VkDeviceMemory c, VkDeviceSize d), (a, b, c, d)) \
    X(BindImageMemory, 0, NULL, (VkDevice a, VkImage b, VkDeviceMemory c, VkDeviceSize d), (a, b, c, d)) \
    X(BeginCommandBuffer, 0, NULL, (VkCommandBuffer a, const VkCommandBufferBeginInfo *b), (a, b)) \
    X(EndCommandBuffer, 0, NULL, (VkCommandBuffer a), (a)) \
    X(QueueSubmit, 0, NULL, (VkQueue a, uint32_t b, const VkSubmitInfo *c, VkFence d), (a, b, c, d)) \
    X(ResetFences, 0, NULL, (VkDevice a, uint32_t b, const VkFence *c), (a, b, c)) \
    X(WaitForFences, 0, NULL, (VkDevice a, uint32_t b, const VkFence *c, VkBool32 d, uint64_t e), (a, b, c, d, e))

#define DESTROYING(X) \
    OBJECTS(DESTROY, X) \
    DESTROY(X, Pipeline) \
    X(DestroyInstance, a, (VkInstance a, OWN b), (a, b)) \
    X(DestroyDevice, a, (VkDevice a, OWN b), (a, b)) \
    X(FreeMemory, b, (VkDevice a, VkDeviceMemory b, OWN c), (a, b, c))
/* clang-format on */

/* After a failure, Vulkan leaves the handle undefined. */
static VkResult fail(void *made) {
    if (made) memset(made, 0xA5, sizeof(VkDevice));
    return faults.result;
}

#define DEFINE_FALLIBLE(name, lives, made, parameters, arguments)         \
    static VkResult(*real_##name) parameters;                             \
    static VkResult name parameters {                                     \
        if (faults.fails_vulkan && is_due("vk" #name)) return fail(made); \
        const VkResult result = real_##name arguments;                    \
        faults.objects += result == VK_SUCCESS ? (lives) : 0;             \
        return result;                                                    \
    }
#define DEFINE_DESTROYING(name, object, parameters, arguments) \
    static void(*real_##name) parameters;                      \
    static void name parameters {                              \
        faults.objects -= (object) != VK_NULL_HANDLE;          \
        real_##name arguments;                                 \
    }
FALLIBLE(DEFINE_FALLIBLE)
DESTROYING(DEFINE_DESTROYING)

static PFN_vkGetDeviceProcAddr real_GetDeviceProcAddr;
static PFN_vkVoidFunction wrapped(const char *wanted, PFN_vkVoidFunction real);

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    return wrapped(name, real_GetDeviceProcAddr(device, name));
}

#define WRAP(name, ...)                           \
    if (real && !strcmp(wanted, "vk" #name)) {    \
        memcpy(&real_##name, &real, sizeof real); \
        return (PFN_vkVoidFunction)(name);        \
    }

static PFN_vkVoidFunction wrapped(const char *wanted, PFN_vkVoidFunction real) {
    FALLIBLE(WRAP)
    DESTROYING(WRAP)
    WRAP(GetDeviceProcAddr, )
    /* Whatever else the runtime comes to make must be counted too. */
    CHECK(!real || (strncmp(wanted, "vkCreate", 8) != 0 && strncmp(wanted, "vkAllocate", 10) != 0));
    return real;
}

PFN_vkVoidFunction faulty_driver(VkInstance instance, const char *name) {
    return wrapped(name, faults.driver(instance, name));
}
