/* usage: adopt PROGRAM with|without
 * Makes a Vulkan device of its own, with or without 16-bit storage, and doubles 1.5 in float16. */
#include <dlfcn.h>

#include "harness.h"

#define FUNCTION(name) ((PFN_##name)get_address(instance, #name))

static sl_status run(const sl_vulkan *vulkan, const char *path) {
    const sl_device_options options = {.vulkan = vulkan};
    const float given = 1.5F;
    const sl_tensor input = {&given, SL_FLOAT32, 1, {1}};
    sl_device *device;
    sl_program *program;
    sl_tensor output;
    float result;
    CHECK(sl_device_open(&options, &device) == SL_OK);
    const sl_status status = sl_program_load(device, path, &program);
    if (status == SL_OK) {
        CHECK(!sl_program_set_tensor(program, 0, &input) && !sl_program_run(program));
        CHECK(!sl_program_output(program, 0, &output) && !sl_tensor_to_float32(&output, &result));
        printf("%g on %s\n", result, sl_program_profile(program));
    }
    sl_device_close(device);
    return status;
}

int main(int argc, char **argv) {
    CHECK(argc == 3);
    void *loader = dlopen("libvulkan.so.1", RTLD_NOW);
    PFN_vkGetInstanceProcAddr get_address;
    VkInstance instance = NULL;
    CHECK(loader);
    *(void **)&get_address = dlsym(loader, "vkGetInstanceProcAddr");

    VkApplicationInfo application = {.sType = VK_STRUCTURE_TYPE_APPLICATION_INFO,
                                     .apiVersion = VK_API_VERSION_1_2};
    VkInstanceCreateInfo instance_info = {.sType = VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO,
                                          .pApplicationInfo = &application};
    CHECK(FUNCTION(vkCreateInstance)(&instance_info, NULL, &instance) == VK_SUCCESS);
    sl_vulkan vulkan = {.instance = instance, .api_version = application.apiVersion};
    uint32_t count = 1;
    CHECK(FUNCTION(vkEnumeratePhysicalDevices)(instance, &count, &vulkan.physical_device) >= 0);

    /* The structs of whole versions, which the runtime does not use for a device of its own. */
    VkPhysicalDeviceVulkan12Features later = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
    VkPhysicalDeviceVulkan11Features earlier = {
        .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_FEATURES, .pNext = &later};
    VkPhysicalDeviceFeatures2 offered = {.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2,
                                         .pNext = &earlier};
    FUNCTION(vkGetPhysicalDeviceFeatures2)(vulkan.physical_device, &offered);
    offered.features.robustBufferAccess = VK_FALSE; /* some drivers cannot have it with the rest */
    const float priority = 1;
    VkDeviceQueueCreateInfo queue = {.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                     .queueCount = 1,
                                     .pQueuePriorities = &priority};
    VkDeviceCreateInfo info = {.sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                               .queueCreateInfoCount = 1,
                               .pQueueCreateInfos = &queue};
    info.pNext = strcmp(argv[2], "with") ? NULL : &offered;
    vulkan.device_info = &info;
    CHECK(FUNCTION(vkCreateDevice)(vulkan.physical_device, &info, NULL, &vulkan.device) ==
          VK_SUCCESS);
    FUNCTION(vkGetDeviceQueue)(vulkan.device, 0, 0, &vulkan.queue);

    /* Closing leaves the application's objects, which then serve again. */
    for (int i = 0; i < 2; i++) {
        if (run(&vulkan, argv[1]) != SL_OK) puts(sl_last_error());
    }
    FUNCTION(vkDestroyDevice)(vulkan.device, NULL);
    FUNCTION(vkDestroyInstance)(instance, NULL);
    return 0;
}
