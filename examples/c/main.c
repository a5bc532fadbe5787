/* Dispatches an embedded kernel on the first Vulkan device, and checks its result. */
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <vulkan/vulkan.h>

#include "kernels.h"

enum { COUNT = 1000, MOST_ENTRIES = 16 };

#define CHECK(call) require((call) >= VK_SUCCESS, #call)

static void require(int condition, const char *what) {
    if (condition) return;
    fprintf(stderr, "failed: %s\n", what);
    exit(EXIT_FAILURE);
}

typedef struct {
    VkInstance instance;
    VkPhysicalDevice physical;
    VkDevice device;
    uint32_t family;
} Gpu;

typedef struct {
    VkBuffer handle;
    VkDeviceMemory memory;
    float *values;
} Buffer;

typedef struct {
    VkDescriptorSetLayout set_layout;
    VkPipelineLayout layout;
    VkPipeline handle;
} Pipeline;

static Gpu open_gpu(const shaderloom_kernel *kernel) {
    Gpu gpu = {0};
    VkApplicationInfo application = {
        .sType = VK_STRUCTURE_TYPE_APPLICATION_INFO, .apiVersion = kernel->api_version};
    VkInstanceCreateInfo instance = {
        .sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, .pApplicationInfo = &application};
    CHECK(vkCreateInstance(&instance, NULL, &gpu.instance));
    uint32_t count = 1;
    CHECK(vkEnumeratePhysicalDevices(gpu.instance, &count, &gpu.physical));
    require(count == 1, "finding a device");

    VkQueueFamilyProperties families[MOST_ENTRIES];
    count = MOST_ENTRIES;
    vkGetPhysicalDeviceQueueFamilyProperties(gpu.physical, &count, families);
    while (!(families[gpu.family].queueFlags & VK_QUEUE_COMPUTE_BIT)) {
        require(++gpu.family < count, "finding a compute queue");
    }

    require(kernel->features[0] == NULL, "this program enables no optional features");
    float priority = 1;
    VkDeviceQueueCreateInfo queue = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
        .queueFamilyIndex = gpu.family,
        .queueCount = 1,
        .pQueuePriorities = &priority};
    VkDeviceCreateInfo device = {
        .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
        .queueCreateInfoCount = 1,
        .pQueueCreateInfos = &queue};
    CHECK(vkCreateDevice(gpu.physical, &device, NULL, &gpu.device));
    return gpu;
}

static Buffer create_buffer(Gpu gpu) {
    Buffer buffer;
    VkBufferCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_BUFFER_CREATE_INFO,
        .size = COUNT * sizeof(float),
        .usage = VK_BUFFER_USAGE_STORAGE_BUFFER_BIT};
    CHECK(vkCreateBuffer(gpu.device, &info, NULL, &buffer.handle));

    VkMemoryRequirements needs;
    VkPhysicalDeviceMemoryProperties offered;
    vkGetBufferMemoryRequirements(gpu.device, buffer.handle, &needs);
    vkGetPhysicalDeviceMemoryProperties(gpu.physical, &offered);
    uint32_t wanted = VK_MEMORY_PROPERTY_HOST_VISIBLE_BIT | VK_MEMORY_PROPERTY_HOST_COHERENT_BIT;
    uint32_t type = 0;
    while (!(needs.memoryTypeBits >> type & 1) ||
           (offered.memoryTypes[type].propertyFlags & wanted) != wanted) {
        require(++type < offered.memoryTypeCount, "finding memory that the host can map");
    }
    VkMemoryAllocateInfo allocation = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO,
        .allocationSize = needs.size,
        .memoryTypeIndex = type};
    CHECK(vkAllocateMemory(gpu.device, &allocation, NULL, &buffer.memory));
    CHECK(vkBindBufferMemory(gpu.device, buffer.handle, buffer.memory, 0));
    void *mapped;
    CHECK(vkMapMemory(gpu.device, buffer.memory, 0, VK_WHOLE_SIZE, 0, &mapped));
    buffer.values = mapped;
    return buffer;
}

/* All that a pipeline needs is in the kernel's record. */
static Pipeline create_pipeline(Gpu gpu, const shaderloom_kernel *kernel) {
    const shaderloom_interface *reflected = kernel->reflected;
    require(reflected->binding_count <= MOST_ENTRIES, "the bindings fit");
    require(kernel->constant_count <= MOST_ENTRIES, "the constants fit");
    Pipeline pipeline;

    VkDescriptorSetLayoutBinding bindings[MOST_ENTRIES];
    for (uint32_t i = 0; i < reflected->binding_count; i++) {
        bindings[i] = (VkDescriptorSetLayoutBinding){
            .binding = reflected->bindings[i].binding,
            .descriptorType = (VkDescriptorType)reflected->bindings[i].descriptor_type,
            .descriptorCount = 1,
            .stageFlags = VK_SHADER_STAGE_COMPUTE_BIT};
    }
    VkDescriptorSetLayoutCreateInfo set = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_LAYOUT_CREATE_INFO,
        .bindingCount = reflected->binding_count,
        .pBindings = bindings};
    CHECK(vkCreateDescriptorSetLayout(gpu.device, &set, NULL, &pipeline.set_layout));
    VkPushConstantRange push = {VK_SHADER_STAGE_COMPUTE_BIT, 0, reflected->push_bytes};
    VkPipelineLayoutCreateInfo layout = {
        .sType = VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
        .setLayoutCount = 1,
        .pSetLayouts = &pipeline.set_layout,
        .pushConstantRangeCount = reflected->push_bytes > 0,
        .pPushConstantRanges = &push};
    CHECK(vkCreatePipelineLayout(gpu.device, &layout, NULL, &pipeline.layout));

    VkSpecializationMapEntry entries[MOST_ENTRIES];
    for (uint32_t i = 0; i < kernel->constant_count; i++) {
        entries[i] = (VkSpecializationMapEntry){
            .constantID = kernel->constants[i].id,
            .offset = i * sizeof(shaderloom_constant) + offsetof(shaderloom_constant, bits),
            .size = kernel->constants[i].size};
    }
    VkSpecializationInfo specialization = {
        .mapEntryCount = kernel->constant_count,
        .pMapEntries = entries,
        .dataSize = kernel->constant_count * sizeof(shaderloom_constant),
        .pData = kernel->constants};

    VkShaderModule module;
    VkShaderModuleCreateInfo code = {
        .sType = VK_STRUCTURE_TYPE_SHADER_MODULE_CREATE_INFO,
        .codeSize = kernel->code_size,
        .pCode = kernel->code};
    CHECK(vkCreateShaderModule(gpu.device, &code, NULL, &module));
    VkComputePipelineCreateInfo info = {
        .sType = VK_STRUCTURE_TYPE_COMPUTE_PIPELINE_CREATE_INFO,
        .stage = {
            .sType = VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
            .stage = VK_SHADER_STAGE_COMPUTE_BIT,
            .module = module,
            .pName = "main",
            .pSpecializationInfo = &specialization},
        .layout = pipeline.layout};
    CHECK(vkCreateComputePipelines(gpu.device, VK_NULL_HANDLE, 1, &info, NULL, &pipeline.handle));
    vkDestroyShaderModule(gpu.device, module, NULL);
    return pipeline;
}

static uint32_t push_offset(const shaderloom_kernel *kernel, const char *name) {
    uint32_t i = 0;
    while (strcmp(kernel->reflected->push_constants[i].name, name) != 0) {
        require(++i < kernel->reflected->push_constant_count, name);
    }
    return kernel->reflected->push_constants[i].offset;
}

static VkDescriptorSet bind_buffer(
    Gpu gpu, VkDescriptorPool pool, Pipeline pipeline, uint32_t binding, Buffer buffer) {
    VkDescriptorSet set;
    VkDescriptorSetAllocateInfo allocation = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO,
        .descriptorPool = pool,
        .descriptorSetCount = 1,
        .pSetLayouts = &pipeline.set_layout};
    CHECK(vkAllocateDescriptorSets(gpu.device, &allocation, &set));
    VkDescriptorBufferInfo whole = {buffer.handle, 0, VK_WHOLE_SIZE};
    VkWriteDescriptorSet write = {
        .sType = VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
        .dstSet = set,
        .dstBinding = binding,
        .descriptorCount = 1,
        .descriptorType = VK_DESCRIPTOR_TYPE_STORAGE_BUFFER,
        .pBufferInfo = &whole};
    vkUpdateDescriptorSets(gpu.device, 1, &write, 0, NULL);
    return set;
}

static VkCommandBuffer begin_commands(Gpu gpu, VkCommandPool pool) {
    VkCommandBuffer commands;
    VkCommandBufferAllocateInfo allocation = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO,
        .commandPool = pool,
        .commandBufferCount = 1};
    CHECK(vkAllocateCommandBuffers(gpu.device, &allocation, &commands));
    VkCommandBufferBeginInfo begin = {.sType = VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO};
    CHECK(vkBeginCommandBuffer(commands, &begin));
    return commands;
}

static void submit_and_wait(Gpu gpu, VkCommandBuffer commands) {
    VkMemoryBarrier to_host = {
        .sType = VK_STRUCTURE_TYPE_MEMORY_BARRIER,
        .srcAccessMask = VK_ACCESS_SHADER_WRITE_BIT,
        .dstAccessMask = VK_ACCESS_HOST_READ_BIT};
    vkCmdPipelineBarrier(
        commands, VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT, VK_PIPELINE_STAGE_HOST_BIT, 0,
        1, &to_host, 0, NULL, 0, NULL);
    CHECK(vkEndCommandBuffer(commands));
    VkQueue queue;
    vkGetDeviceQueue(gpu.device, gpu.family, 0, &queue);
    VkSubmitInfo submit = {
        .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO,
        .commandBufferCount = 1,
        .pCommandBuffers = &commands};
    CHECK(vkQueueSubmit(queue, 1, &submit, VK_NULL_HANDLE));
    CHECK(vkQueueWaitIdle(queue));
}

static void scale(Gpu gpu, const shaderloom_kernel *kernel, Buffer buffer, float factor) {
    Pipeline pipeline = create_pipeline(gpu, kernel);
    VkDescriptorPool descriptors;
    VkDescriptorPoolSize size = {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, 1};
    VkDescriptorPoolCreateInfo descriptors_info = {
        .sType = VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
        .maxSets = 1,
        .poolSizeCount = 1,
        .pPoolSizes = &size};
    CHECK(vkCreateDescriptorPool(gpu.device, &descriptors_info, NULL, &descriptors));
    VkCommandPool pool;
    VkCommandPoolCreateInfo pool_info = {
        .sType = VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, .queueFamilyIndex = gpu.family};
    CHECK(vkCreateCommandPool(gpu.device, &pool_info, NULL, &pool));

    uint32_t binding = kernel->reflected->bindings[0].binding;
    VkDescriptorSet set = bind_buffer(gpu, descriptors, pipeline, binding, buffer);
    uint32_t count = COUNT, group = kernel->workgroup_size[0];
    unsigned char push[128] = {0};
    memcpy(push + push_offset(kernel, "factor"), &factor, sizeof factor);
    memcpy(push + push_offset(kernel, "count"), &count, sizeof count);

    VkCommandBuffer commands = begin_commands(gpu, pool);
    VkPipelineBindPoint compute = VK_PIPELINE_BIND_POINT_COMPUTE;
    vkCmdBindPipeline(commands, compute, pipeline.handle);
    vkCmdBindDescriptorSets(commands, compute, pipeline.layout, 0, 1, &set, 0, NULL);
    vkCmdPushConstants(
        commands, pipeline.layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
        kernel->reflected->push_bytes, push);
    vkCmdDispatch(commands, (count + group - 1) / group, 1, 1);
    submit_and_wait(gpu, commands);

    vkDestroyCommandPool(gpu.device, pool, NULL);
    vkDestroyDescriptorPool(gpu.device, descriptors, NULL);
    vkDestroyPipeline(gpu.device, pipeline.handle, NULL);
    vkDestroyPipelineLayout(gpu.device, pipeline.layout, NULL);
    vkDestroyDescriptorSetLayout(gpu.device, pipeline.set_layout, NULL);
}

int main(void) {
    const char *selectors[] = {"dtype=float32", "local_size_x=64", NULL};
    const shaderloom_kernel *kernel = kernels_lookup("scale", selectors);
    require(kernel != NULL, "finding the kernel");

    Gpu gpu = open_gpu(kernel);
    Buffer buffer = create_buffer(gpu);
    for (int i = 0; i < COUNT; i++) buffer.values[i] = (float)i;
    scale(gpu, kernel, buffer, 2.5f);
    for (int i = 0; i < COUNT; i++) require(buffer.values[i] == 2.5f * i, "checking the result");
    printf("%s scaled %d values.\n", kernel->name, COUNT);

    vkDestroyBuffer(gpu.device, buffer.handle, NULL);
    vkFreeMemory(gpu.device, buffer.memory, NULL);
    vkDestroyDevice(gpu.device, NULL);
    vkDestroyInstance(gpu.instance, NULL);
    return EXIT_SUCCESS;
}
