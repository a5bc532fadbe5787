/*
 * A Vulkan driver that runs nothing. Every object is an allocation, and it reads whatever it is
 * given, so that AddressSanitizer sees a leak, a use after a destroy, or an array that is too
 * short.
 */
#include "harness.h"

#pragma GCC diagnostic ignored "-Wunused-parameter"

enum { HEAP_BYTES = 32 << 20, STAGING_BYTES = 16 << 20 };

typedef struct Object {
    VkDeviceSize size;
    VkExtent3D extent;
    uint32_t texel_bytes;
    void *mapped;
    struct Object *next; /* a pool's list of what was allocated from it */
} Object;

static char physical_device, queue;
/* Poisoning a staging buffer for each input would be most of the fuzzer's time. */
static void *spare_staging;

static Object *make(VkDeviceSize size) {
    Object *object = calloc(1, sizeof *object);
    CHECK(object);
    object->size = size;
    return object;
}

static void *make_in(void *pool) {
    Object *object = make(0), *owner = pool;
    object->next = owner->next;
    return owner->next = object;
}

static void destroy(void *handle) {
    for (Object *object = handle, *next; object; object = next) {
        next = object->next;
        free(object);
    }
}

static void touch(const void *data, size_t size) {
    const volatile char *bytes = data;
    if (size) (void)(bytes[0] + bytes[size - 1]);
}

static void check_range(const void *buffer, VkDeviceSize offset, VkDeviceSize size) {
    const Object *object = buffer;
    CHECK(object && size && offset <= object->size && size <= object->size - offset);
}

static void check_boxes(const void *buffer, const void *image, uint32_t count,
                        const VkBufferImageCopy *boxes) {
    const Object *object = image;
    for (const VkBufferImageCopy *box = boxes; box < boxes + count; box++) {
        const VkExtent3D size = box->imageExtent;
        CHECK((uint64_t)box->imageOffset.x + size.width <= object->extent.width);
        CHECK((uint64_t)box->imageOffset.y + size.height <= object->extent.height);
        CHECK((uint64_t)box->imageOffset.z + size.depth <= object->extent.depth);
        check_range(buffer, box->bufferOffset,
                    (uint64_t)size.width * size.height * size.depth * object->texel_bytes);
    }
}

/* ---- The instance ---- */

static VkResult EnumerateDeviceExtensionProperties(VkPhysicalDevice physical, const char *layer,
                                                   uint32_t *count, VkExtensionProperties *found) {
    *count = 0;
    return VK_SUCCESS;
}

static VkResult CreateInstance(const VkInstanceCreateInfo *info, const VkAllocationCallbacks *own,
                               VkInstance *made) {
    *made = (VkInstance)make(0);
    return VK_SUCCESS;
}

static void DestroyInstance(VkInstance instance, const VkAllocationCallbacks *own) {
    destroy(instance);
}

static VkResult EnumeratePhysicalDevices(VkInstance instance, uint32_t *count,
                                         VkPhysicalDevice *found) {
    *count = 1;
    if (found) *found = (VkPhysicalDevice)&physical_device;
    return VK_SUCCESS;
}

static void GetPhysicalDeviceProperties(VkPhysicalDevice physical,
                                        VkPhysicalDeviceProperties *own) {
    *own = (VkPhysicalDeviceProperties){
        .apiVersion = VK_API_VERSION_1_1,
        .deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU,
        .deviceName = "null",
        .limits =
            {
                .maxImageDimension2D = 4096,
                .maxImageDimension3D = 256,
                .maxUniformBufferRange = 1 << 14,
                .maxStorageBufferRange = 1 << 27,
                .maxPushConstantsSize = 128,
                .maxBoundDescriptorSets = 4,
                .maxPerStageDescriptorSamplers = 16,
                .maxPerStageDescriptorUniformBuffers = 12,
                .maxPerStageDescriptorStorageBuffers = 8,
                .maxPerStageDescriptorSampledImages = 16,
                .maxPerStageDescriptorStorageImages = 4,
                .maxPerStageResources = 128,
                .maxDescriptorSetSamplers = 96,
                .maxDescriptorSetUniformBuffers = 72,
                .maxDescriptorSetStorageBuffers = 24,
                .maxDescriptorSetSampledImages = 96,
                .maxDescriptorSetStorageImages = 24,
                .maxComputeSharedMemorySize = 1 << 14,
                .maxComputeWorkGroupCount = {65535, 65535, 65535},
                .maxComputeWorkGroupInvocations = 128,
                .maxComputeWorkGroupSize = {128, 128, 64},
            },
    };
}

static void GetPhysicalDeviceProperties2(VkPhysicalDevice physical,
                                         VkPhysicalDeviceProperties2 *own) {
    GetPhysicalDeviceProperties(physical, &own->properties);
    for (VkBaseOutStructure *each = own->pNext; each; each = each->pNext) {
        if (each->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_3_PROPERTIES) {
            ((VkPhysicalDeviceMaintenance3Properties *)each)->maxMemoryAllocationSize = 1 << 30;
        } else if (each->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES) {
            VkPhysicalDeviceSubgroupProperties *subgroups = (void *)each;
            subgroups->subgroupSize = 1;
            subgroups->supportedStages = VK_SHADER_STAGE_COMPUTE_BIT;
            subgroups->supportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
        }
    }
}

static void GetPhysicalDeviceFeatures2(VkPhysicalDevice physical, VkPhysicalDeviceFeatures2 *own) {}

static void GetPhysicalDeviceQueueFamilyProperties(VkPhysicalDevice physical, uint32_t *count,
                                                   VkQueueFamilyProperties *found) {
    *count = 1;
    if (found) *found = (VkQueueFamilyProperties){.queueFlags = VK_QUEUE_COMPUTE_BIT};
}

static void GetPhysicalDeviceMemoryProperties(VkPhysicalDevice physical,
                                              VkPhysicalDeviceMemoryProperties *own) {
    *own = (VkPhysicalDeviceMemoryProperties){
        .memoryTypeCount = 2,
        .memoryTypes = {{VK_MEMORY_PROPERTY_DEVICE_LOCAL_BIT, 0},
                        {VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT,
                         0}},
        .memoryHeapCount = 1,
        .memoryHeaps = {{HEAP_BYTES, VK_MEMORY_HEAP_DEVICE_LOCAL_BIT}},
    };
}

static VkResult CreateDevice(VkPhysicalDevice physical, const VkDeviceCreateInfo *info,
                             const VkAllocationCallbacks *own, VkDevice *made) {
    *made = (VkDevice)make(0);
    return VK_SUCCESS;
}

static void DestroyDevice(VkDevice device, const VkAllocationCallbacks *own) { destroy(device); }

static PFN_vkVoidFunction GetDeviceProcAddr(VkDevice device, const char *name) {
    return null_driver(NULL, name);
}

static void GetDeviceQueue(VkDevice device, uint32_t family, uint32_t index, VkQueue *found) {
    *found = (VkQueue)&queue;
}

/* ---- Objects. The statement may check `info`, and fill `object`. ---- */

#define OBJECT(type, statement)                                                      \
    static VkResult Create##type(VkDevice device, const Vk##type##CreateInfo *info,  \
                                 const VkAllocationCallbacks *own, Vk##type *made) { \
        Object *object = make(0);                                                    \
        statement;                                                                   \
        *made = (Vk##type)object;                                                    \
        return VK_SUCCESS;                                                           \
    }                                                                                \
    static void Destroy##type(VkDevice device, Vk##type object,                      \
                              const VkAllocationCallbacks *own) {                    \
        destroy(object);                                                             \
    }

static void shape_image(const VkImageCreateInfo *info, Object *object) {
    const VkFormat format = info->format;
    object->extent = info->extent;
    object->texel_bytes = format < VK_FORMAT_R16_UNORM ? 4 : format < VK_FORMAT_R32_UINT ? 8 : 16;
    object->size = (uint64_t)info->extent.width * info->extent.height * info->extent.depth *
                   object->texel_bytes;
    CHECK(object->size);
}

OBJECT(Buffer, CHECK((object->size = info->size) != 0))
OBJECT(Image, shape_image(info, object))
OBJECT(ImageView, touch(info->image, 1))
OBJECT(ShaderModule, touch(info->pCode, info->codeSize))
OBJECT(PipelineCache, touch(info->pInitialData, info->initialDataSize))
OBJECT(DescriptorSetLayout, touch(info->pBindings, info->bindingCount * sizeof *info->pBindings))
OBJECT(PipelineLayout,
       touch(info->pSetLayouts, info->setLayoutCount * sizeof(VkDescriptorSetLayout)))
OBJECT(DescriptorPool, )
OBJECT(CommandPool, )
OBJECT(Sampler, )
OBJECT(Fence, )

static VkResult CreateComputePipelines(VkDevice device, VkPipelineCache cache, uint32_t count,
                                       const VkComputePipelineCreateInfo *info,
                                       const VkAllocationCallbacks *own, VkPipeline *made) {
    const VkSpecializationInfo *constants = info->stage.pSpecializationInfo;
    touch(info->stage.module, 1);
    touch(info->layout, 1);
    for (uint32_t i = 0; constants && i < constants->mapEntryCount; i++) {
        const VkSpecializationMapEntry *entry = &constants->pMapEntries[i];
        CHECK(entry->offset + entry->size <= constants->dataSize);
        touch((const char *)constants->pData + entry->offset, entry->size);
    }
    *made = (VkPipeline)make(0);
    return VK_SUCCESS;
}

static void DestroyPipeline(VkDevice device, VkPipeline object, const VkAllocationCallbacks *own) {
    destroy(object);
}

static VkResult GetPipelineCacheData(VkDevice device, VkPipelineCache cache, size_t *size,
                                     void *data) {
    if (data) memset(data, 1, *size);
    else *size = 32;
    return VK_SUCCESS;
}

static VkResult AllocateDescriptorSets(VkDevice device, const VkDescriptorSetAllocateInfo *info,
                                       VkDescriptorSet *made) {
    touch(*info->pSetLayouts, 1);
    *made = make_in(info->descriptorPool);
    return VK_SUCCESS;
}

static void UpdateDescriptorSets(VkDevice device, uint32_t count,
                                 const VkWriteDescriptorSet *writes, uint32_t copy_count,
                                 const VkCopyDescriptorSet *copies) {
    for (const VkWriteDescriptorSet *write = writes; write < writes + count; write++) {
        const VkDescriptorType type = write->descriptorType;
        const VkDescriptorBufferInfo *part = write->pBufferInfo;
        if (type == VK_DESCRIPTOR_TYPE_STORAGE_BUFFER ||
            type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER) {
            check_range(part->buffer, part->offset, part->range);
        } else {
            CHECK(type == VK_DESCRIPTOR_TYPE_STORAGE_IMAGE ||
                  type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER);
            touch(write->pImageInfo->imageView, 1);
        }
    }
}

/* ---- Memory ---- */

static void GetBufferMemoryRequirements(VkDevice device, VkBuffer buffer,
                                        VkMemoryRequirements *needs) {
    *needs = (VkMemoryRequirements){((Object *)buffer)->size, 256, 3};
}

static void GetImageMemoryRequirements(VkDevice device, VkImage image,
                                       VkMemoryRequirements *needs) {
    *needs = (VkMemoryRequirements){((Object *)image)->size, 256, 1};
}

static VkResult AllocateMemory(VkDevice device, const VkMemoryAllocateInfo *info,
                               const VkAllocationCallbacks *own, VkDeviceMemory *made) {
    CHECK(info->allocationSize && info->allocationSize <= HEAP_BYTES);
    *made = (VkDeviceMemory)make(info->allocationSize);
    return VK_SUCCESS;
}

static VkResult MapMemory(VkDevice device, VkDeviceMemory memory, VkDeviceSize offset,
                          VkDeviceSize size, VkMemoryMapFlags flags, void **mapped) {
    Object *object = (Object *)memory;
    if (object->size == STAGING_BYTES && spare_staging) {
        object->mapped = spare_staging;
        spare_staging = NULL;
    } else {
        object->mapped = calloc(object->size, 1);
    }
    *mapped = object->mapped;
    return *mapped ? VK_SUCCESS : VK_ERROR_MEMORY_MAP_FAILED;
}

static void FreeMemory(VkDevice device, VkDeviceMemory memory, const VkAllocationCallbacks *own) {
    Object *object = (Object *)memory;
    if (object->size == STAGING_BYTES && !spare_staging) spare_staging = object->mapped;
    else free(object->mapped);
    destroy(object);
}

static VkResult BindBufferMemory(VkDevice device, VkBuffer buffer, VkDeviceMemory memory,
                                 VkDeviceSize offset) {
    check_range(memory, offset, ((Object *)buffer)->size);
    return VK_SUCCESS;
}

static VkResult BindImageMemory(VkDevice device, VkImage image, VkDeviceMemory memory,
                                VkDeviceSize offset) {
    check_range(memory, offset, ((Object *)image)->size);
    return VK_SUCCESS;
}

/* ---- Commands. A command buffer's size is 1 while it records. ---- */

static VkResult AllocateCommandBuffers(VkDevice device, const VkCommandBufferAllocateInfo *info,
                                       VkCommandBuffer *made) {
    *made = make_in(info->commandPool);
    return VK_SUCCESS;
}

static void FreeCommandBuffers(VkDevice device, VkCommandPool pool, uint32_t count,
                               const VkCommandBuffer *commands) {
    Object *before = (Object *)pool, *object = (Object *)*commands;
    while (before->next != object) before = before->next;
    before->next = object->next;
    free(object);
}

static VkResult BeginCommandBuffer(VkCommandBuffer commands, const VkCommandBufferBeginInfo *info) {
    ((Object *)commands)->size = 1;
    return VK_SUCCESS;
}

static void record(VkCommandBuffer commands) { CHECK(((Object *)commands)->size); }

static VkResult EndCommandBuffer(VkCommandBuffer commands) {
    record(commands);
    ((Object *)commands)->size = 0;
    return VK_SUCCESS;
}

static void CmdPipelineBarrier(VkCommandBuffer commands, VkPipelineStageFlags before,
                               VkPipelineStageFlags after, VkDependencyFlags flags, uint32_t count,
                               const VkMemoryBarrier *barriers, uint32_t buffer_count,
                               const VkBufferMemoryBarrier *buffers, uint32_t image_count,
                               const VkImageMemoryBarrier *images) {
    record(commands);
}

static void CmdBindPipeline(VkCommandBuffer commands, VkPipelineBindPoint point,
                            VkPipeline pipeline) {
    record(commands);
    touch(pipeline, 1);
}

static void CmdBindDescriptorSets(VkCommandBuffer commands, VkPipelineBindPoint point,
                                  VkPipelineLayout layout, uint32_t first, uint32_t count,
                                  const VkDescriptorSet *sets, uint32_t offset_count,
                                  const uint32_t *offsets) {
    record(commands);
    touch(layout, 1);
    touch(*sets, 1);
}

static void CmdPushConstants(VkCommandBuffer commands, VkPipelineLayout layout,
                             VkShaderStageFlags stages, uint32_t offset, uint32_t size,
                             const void *values) {
    record(commands);
    touch(values, size);
}

static void CmdDispatch(VkCommandBuffer commands, uint32_t x, uint32_t y, uint32_t z) {
    record(commands);
    CHECK(x <= 65535);
}

static void CmdCopyBuffer(VkCommandBuffer commands, VkBuffer source, VkBuffer target,
                          uint32_t count, const VkBufferCopy *region) {
    record(commands);
    check_range(source, region->srcOffset, region->size);
    check_range(target, region->dstOffset, region->size);
}

static void CmdCopyBufferToImage(VkCommandBuffer commands, VkBuffer buffer, VkImage image,
                                 VkImageLayout layout, uint32_t count,
                                 const VkBufferImageCopy *boxes) {
    record(commands);
    check_boxes(buffer, image, count, boxes);
}

static void CmdCopyImageToBuffer(VkCommandBuffer commands, VkImage image, VkImageLayout layout,
                                 VkBuffer buffer, uint32_t count, const VkBufferImageCopy *boxes) {
    record(commands);
    check_boxes(buffer, image, count, boxes);
}

static void CmdUpdateBuffer(VkCommandBuffer commands, VkBuffer buffer, VkDeviceSize offset,
                            VkDeviceSize size, const void *data) {
    record(commands);
    check_range(buffer, offset, size);
    touch(data, size);
}

static void CmdFillBuffer(VkCommandBuffer commands, VkBuffer buffer, VkDeviceSize offset,
                          VkDeviceSize size, uint32_t value) {
    record(commands);
    check_range(buffer, offset, size);
}

static void CmdClearColorImage(VkCommandBuffer commands, VkImage image, VkImageLayout layout,
                               const VkClearColorValue *value, uint32_t count,
                               const VkImageSubresourceRange *ranges) {
    record(commands);
    touch(image, 1);
}

static VkResult QueueSubmit(VkQueue own, uint32_t count, const VkSubmitInfo *info, VkFence fence) {
    for (uint32_t i = 0; i < info->commandBufferCount; i++)
        CHECK(!((Object *)info->pCommandBuffers[i])->size);
    return VK_SUCCESS;
}

static VkResult QueueWaitIdle(VkQueue own) { return VK_SUCCESS; }

static VkResult ResetFences(VkDevice device, uint32_t count, const VkFence *fences) {
    return VK_SUCCESS;
}

static VkResult WaitForFences(VkDevice device, uint32_t count, const VkFence *fences, VkBool32 all,
                              uint64_t timeout) {
    return VK_SUCCESS;
}

/* The step through Vulkan's own type checks each function's parameters. */
#define ROW(name)                                               \
    {                                                           \
        "vk" #name, (PFN_vkVoidFunction)(PFN_vk##name) { name } \
    }
#define ROWS(type) ROW(Create##type), ROW(Destroy##type)

PFN_vkVoidFunction null_driver(VkInstance instance, const char *name) {
    const struct {
        const char *name;
        PFN_vkVoidFunction function;
    } rows[] = {

        ROW(EnumerateDeviceExtensionProperties),
        ROW(EnumeratePhysicalDevices),
        ROW(GetPhysicalDeviceProperties),
        ROW(GetPhysicalDeviceProperties2),
        ROW(GetPhysicalDeviceFeatures2),
        ROW(GetPhysicalDeviceQueueFamilyProperties),
        ROW(GetPhysicalDeviceMemoryProperties),
        ROW(GetDeviceProcAddr),
        ROW(GetDeviceQueue),
        ROWS(Instance),
        ROWS(Device),
        ROWS(Buffer),
        ROWS(Image),
        ROWS(ImageView),
        ROWS(ShaderModule),
        ROWS(PipelineCache),
        ROWS(DescriptorSetLayout),
        ROWS(PipelineLayout),
        ROWS(DescriptorPool),
        ROWS(CommandPool),
        ROWS(Sampler),
        ROWS(Fence),
        ROW(CreateComputePipelines),
        ROW(DestroyPipeline),
        ROW(GetPipelineCacheData),
        ROW(AllocateDescriptorSets),
        ROW(UpdateDescriptorSets),
        ROW(GetBufferMemoryRequirements),
        ROW(GetImageMemoryRequirements),
        ROW(AllocateMemory),
        ROW(MapMemory),
        ROW(FreeMemory),
        ROW(BindBufferMemory),
        ROW(BindImageMemory),
        ROW(AllocateCommandBuffers),
        ROW(FreeCommandBuffers),
        ROW(BeginCommandBuffer),
        ROW(EndCommandBuffer),
        ROW(CmdPipelineBarrier),
        ROW(CmdBindPipeline),
        ROW(CmdBindDescriptorSets),
        ROW(CmdPushConstants),
        ROW(CmdDispatch),
        ROW(CmdCopyBuffer),
        ROW(CmdCopyBufferToImage),
        ROW(CmdCopyImageToBuffer),
        ROW(CmdUpdateBuffer),
        ROW(CmdFillBuffer),
        ROW(CmdClearColorImage),
        ROW(QueueSubmit),
        ROW(QueueWaitIdle),
        ROW(ResetFences),
        ROW(WaitForFences),
    };
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        if (!strcmp(rows[i].name, name)) return rows[i].function;
    }
    return NULL;
}
