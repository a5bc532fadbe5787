/* Opening and closing a device: the loader, the instance, and Vulkan's functions. */
#define NEWEST_VULKAN VK_MAKE_VERSION(1, 3, 0)

/* MoltenVK also works with no loader in front of it. macOS searches few folders by itself. */
static sl_status open_loader(sl_device *device) {
#if defined(_WIN32)
    const char *names[] = {"vulkan-1.dll"};
#elif defined(__APPLE__)
    const char *names[] = {"libvulkan.1.dylib", "/opt/homebrew/lib/libvulkan.1.dylib",
                           "/usr/local/lib/libvulkan.1.dylib", "libMoltenVK.dylib"};
#else
    const char *names[] = {"libvulkan.so.1", "libvulkan.so"};
#endif
    for (size_t i = 0; i < COUNT_OF(names) && !device->loader; i++)
        device->loader = dlopen(names[i], RTLD_NOW | RTLD_LOCAL);
    const uintptr_t found =
        device->loader ? (uintptr_t)dlsym(device->loader, "vkGetInstanceProcAddr") : 0;
    CHECK(found, DEVICE, "No Vulkan loader was found. Its name is %s.", *names);
    memcpy((void *)&device->get_address, &found, sizeof found);
    return SL_OK;
}

/* Without the portability extension and its flag, a loader hides MoltenVK. Older ones lack it. */
static sl_status create_instance(sl_device *device) {
    const char *portability = "VK_KHR_portability_enumeration";
    const PFN_vkCreateInstance create =
        (PFN_vkCreateInstance)device->get_address(NULL, "vkCreateInstance");
    const VkApplicationInfo application = {INFO(APPLICATION_INFO), .apiVersion = NEWEST_VULKAN};
    VkInstanceCreateInfo info = {
        VK_STRUCTURE_TYPE_INSTANCE_CREATE_INFO, NULL, 1, &application, 0, NULL, 1, &portability};
    CHECK(create, DEVICE, "The Vulkan loader lacks vkCreateInstance.");
    VkResult result = create(&info, NULL, &device->instance);
    info.flags = info.enabledExtensionCount = 0;
    if (result == VK_ERROR_EXTENSION_NOT_PRESENT) result = create(&info, NULL, &device->instance);
    return vk_status(device, "vkCreateInstance", result, (void *)&device->instance,
                     sizeof(VkInstance));
}

static int has_in_any_case(const char *text, const char *part) {
    for (size_t i = 0; part[i];) {
        if (!text[i]) return 0;
        if (tolower((unsigned char)text[i]) == tolower((unsigned char)part[i])) i++;
        else text++, i = 0;
    }
    return 1;
}

/* Takes a device. The greater is the better: real GPUs, then the newest lavapipe, then the rest. */
static uint64_t merit(sl_device *device, VkPhysicalDevice physical, const char *selector) {
    static const uint64_t by_type[] = {1, 5, 6, 4, 2};
    const VkPhysicalDeviceProperties *own = &device->properties;
    VkQueueFamilyProperties families[32];
    uint32_t count = COUNT_OF(families), first = 0;
    device->physical = physical;
    device->vkGetPhysicalDeviceProperties(physical, &device->properties);
    device->vkGetPhysicalDeviceQueueFamilyProperties(physical, &count, families);
    while (first < count && !(families[first].queueFlags & VK_QUEUE_COMPUTE_BIT)) first++;
    device->queue_family = first;
    if (first == count || own->apiVersion < VK_API_VERSION_1_1) return 0;
    if (!has_in_any_case(own->deviceName, selector)) return 0;
    if (strstr(own->deviceName, "llvmpipe")) return (uint64_t)3 << 32 | own->driverVersion;
    return by_type[(uint32_t)own->deviceType % COUNT_OF(by_type)] << 32;
}

static sl_status choose_device(sl_device *device, const char *selector) {
    VkPhysicalDevice all[32], best = NULL;
    uint32_t count = COUNT_OF(all);
    uint64_t most = 0;
    TRY(VK(vkEnumeratePhysicalDevices, device->instance, &count, all));
    for (uint32_t i = 0; i < count; i++) {
        const uint64_t own = merit(device, all[i], selector);
        if (own > most) best = all[i];
        most = MOST(own, most);
    }
    CHECK(best && merit(device, best, selector), DEVICE,
          "No Vulkan 1.1 compute device was found%s%s.", *selector ? " whose name has " : "",
          selector);
    return SL_OK;
}

#define LOAD(name, address) lacks |= !(device->vk##name = (PFN_vk##name)(address));
#define LOAD_OF_INSTANCE(name) LOAD(name, device->get_address(device->instance, "vk" #name))
#define LOAD_OF_DEVICE(name) LOAD(name, device->vkGetDeviceProcAddr(device->handle, "vk" #name))

static sl_status connect_device(sl_device *device, const sl_device_options *options) {
    const sl_vulkan *own = options->vulkan;
    int lacks = 0;
    device->get_address = (PFN_vkGetInstanceProcAddr)options->get_instance_proc_addr;
    if (!device->get_address) TRY(open_loader(device));
    device->is_adopted = own != NULL;
    if (own) {
        CHECK(own->instance && own->physical_device && own->device && own->queue &&
                  own->api_version >= VK_API_VERSION_1_1,
              ARGUMENT, "An sl_vulkan needs all four handles, and Vulkan 1.1 or later.");
        device->instance = own->instance;
        device->physical = own->physical_device;
        device->handle = own->device;
        device->queue = own->queue;
        device->queue_family = own->queue_family;
    }
    if (!own) TRY(create_instance(device));
    SL_INSTANCE_FUNCTIONS(LOAD_OF_INSTANCE)
    CHECK(!lacks, DEVICE, "The Vulkan loader is older than Vulkan 1.1.");
    if (!own) TRY(choose_device(device, options->selector ? options->selector : ""));
    device->vkGetPhysicalDeviceProperties(device->physical, &device->properties);
    const uint32_t version =
        LEAST(device->properties.apiVersion, own ? own->api_version : NEWEST_VULKAN);
    device->version = 100 * (version >> 22 & 127) + (version >> 12 & 1023);
    TRY(keep_extensions(device, options));
    if (own && own->device_info) read_enabled(device, own->device_info);
    if (!own) TRY(create_device(device));
    SL_DEVICE_FUNCTIONS(LOAD_OF_DEVICE)
    CHECK(!lacks && device->version >= 101, DEVICE, "The driver is older than Vulkan 1.1.");
    if (!own) device->vkGetDeviceQueue(device->handle, device->queue_family, 0, &device->queue);
    return read_properties(device, options->disable);
}

static sl_status open_device(sl_device *device, const sl_device_options *options) {
    VkSamplerCreateInfo sampler = {INFO(SAMPLER_CREATE_INFO)};
    const VkFenceCreateInfo fence = {INFO(FENCE_CREATE_INFO)};
    const uint16_t one = 1;
    CHECK(*(const uint8_t *)&one, UNSUPPORTED, "The runtime needs a little-endian host.");
    TRY(connect_device(device, options));
    const VkCommandPoolCreateInfo pool = {VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, NULL,
                                          VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT,
                                          device->queue_family};
    sampler.addressModeU = sampler.addressModeV = sampler.addressModeW =
        VK_SAMPLER_ADDRESS_MODE_CLAMP_TO_EDGE;
    TRY(CREATE(Sampler, &sampler, &device->sampler));
    TRY(CREATE(CommandPool, &pool, &device->command_pool));
    TRY(CREATE(Fence, &fence, &device->fence));
    device->stream.device = device;
    device->stream.sets = &device->stream_sets;
    TRY(make_bytes(device, ON_DEVICE, (int64_t)UNIFORM_BLOCKS * UNIFORM_BYTES, &device->uniforms));
    TRY(make_bytes(device, FOR_READBACK, (int64_t)FAULT_RECORDS * ALIGNMENT,
                   &device->fault_records));
    memset(device->fault_records->mapped, 0, (size_t)device->fault_records->size);
    return options->pipeline_cache ? open_cache(device, options->pipeline_cache) : SL_OK;
}

sl_status sl_device_open(const sl_device_options *options, sl_device **device) {
    REQUIRE(device);
    ALLOCATE(*device, sizeof **device);
    const sl_status status = open_device(*device, options ? options : &(sl_device_options){0});
    if (status == SL_OK) return SL_OK;
    sl_device_close(*device);
    *device = NULL;
    return status;
}

const char *sl_device_name(const sl_device *device) {
    return device ? device->properties.deviceName : "";
}

void sl_device_close(sl_device *device) {
    if (!device) return;
    settle(device);
    if (device->cache && !device->is_lost) sl_device_save_cache(device);
    while (device->programs) sl_program_free((sl_program *)device->programs);
    while (device->families) close_unit(&device->families, device->families);
    while (device->tensors) move_to(&device->spares, device->tensors);
    destroy_spares(device);
    clear_map(device, &device->stream_sets);
    DESTROY(PipelineCache, device->cache);
    DESTROY(Fence, device->fence);
    DESTROY(CommandPool, device->command_pool);
    DESTROY(Sampler, device->sampler);
    if (!device->is_adopted && device->vkDestroyDevice)
        device->vkDestroyDevice(device->handle, NULL);
    if (!device->is_adopted && device->vkDestroyInstance)
        device->vkDestroyInstance(device->instance, NULL);
    if (device->loader) dlclose(device->loader);
    free(device->extensions);
    free(device->cache_path);
    free(device->scratch);
    free(device);
}
