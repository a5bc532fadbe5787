/* Enabling what a device offers, and the facts about it that formulas read. */

/* A struct of features. From version `core` on, its members are also in the struct `core_type`. */
static const struct Group {
    uint32_t type, core, core_type, core_first;
    const char *extension, *members;
} groups[] = {SL_FEATURES};
#define EACH_GROUP                      \
    const struct Group *group = groups; \
    group < groups + COUNT_OF(groups);  \
    group++

static int has_extension(const sl_device *device, const char *name) {
    uint32_t i = 0;
    while (i < device->extension_count && strcmp(device->extensions[i].extensionName, name) != 0)
        i++;
    return i < device->extension_count;
}

static int is_listed(const char *const *list, uint32_t most, const char *name) {
    for (uint32_t i = 0; list && i < most && list[i]; i++) {
        if (!strcmp(list[i], name)) return 1;
    }
    return 0;
}

// clang-format off
#define FACT(owner, name) {#name, offsetof(sl_device, owner.name)}
#define LIMIT(name) FACT(properties.limits, max##name)
#define LIMIT_3D(name) LIMIT(name[0]), LIMIT(name[1]), LIMIT(name[2])
#define DESCRIPTORS(kind) LIMIT(PerStageDescriptor##kind), LIMIT(DescriptorSet##kind)
#define FLOATS(mode) FACT(floats, mode##Float16), FACT(floats, mode##Float32), \
    FACT(floats, mode##Float64)
#define BASIC(name) {#name, offsetof(sl_device, features[COUNT_OF(groups)].flags) + \
    offsetof(VkPhysicalDeviceFeatures, name)}
static const struct { const char *name; size_t offset; } facts[] = {
    SL_BASIC_FEATURES(BASIC), {"version", offsetof(sl_device, version)},
    LIMIT(ComputeSharedMemorySize), LIMIT(ComputeWorkGroupInvocations), LIMIT(PushConstantsSize),
    LIMIT_3D(ComputeWorkGroupCount), LIMIT_3D(ComputeWorkGroupSize), LIMIT(PerStageResources),
    LIMIT(ImageDimension2D), LIMIT(ImageDimension3D), LIMIT(StorageBufferRange),
    LIMIT(BoundDescriptorSets), DESCRIPTORS(StorageBuffers), DESCRIPTORS(UniformBuffers),
    DESCRIPTORS(StorageImages), DESCRIPTORS(SampledImages), DESCRIPTORS(Samplers),
    FLOATS(shaderSignedZeroInfNanPreserve), FLOATS(shaderDenormPreserve),
    FLOATS(shaderDenormFlushToZero), FLOATS(shaderRoundingModeRTE), FLOATS(shaderRoundingModeRTZ),
    FACT(properties, deviceType), FACT(subgroups, subgroupSize), FACT(subgroups, supportedStages),
    FACT(subgroups, supportedOperations), FACT(size_control, requiredSubgroupSizeStages),
    FACT(size_control, minSubgroupSize), FACT(size_control, maxSubgroupSize),
    FACT(size_control, maxComputeWorkgroupSubgroups)};
// clang-format on

/* Where a feature, a limit or a property is kept, by Vulkan's name; or NULL. */
static uint32_t *find_fact(sl_device *device, const char *name) {
    for (size_t i = 0; i < COUNT_OF(facts); i++) {
        if (!strcmp(facts[i].name, name)) return (void *)((char *)device + facts[i].offset);
    }
    for (EACH_GROUP) {
        uint32_t *flag = device->features[group - groups].flags;
        for (const char *at = group->members; *at; at += strcspn(at, " ") + 1, flag++) {
            if (!strncmp(at, name, strlen(name)) && at[strlen(name)] == ' ') return flag;
        }
    }
    return NULL;
}

static uint32_t fact(sl_device *device, const char *name) {
    const uint32_t *found = find_fact(device, name);
    return found ? *found : (uint32_t)has_extension(device, name);
}

/* `kind` asks for a fact, for the device's name or a part of it, for the driver, or a matrix. */
static int64_t answer(sl_device *device, const char *text, uint32_t kind, uint32_t key) {
    if (kind == 0) return fact(device, text);
    if (kind == 1) return !strcmp(device->properties.deviceName, text);
    if (kind == 2) return strstr(device->properties.deviceName, text) != NULL;
    if (kind == 3) return !strncmp(device->driver.driverName, text, strlen(text));
    for (uint32_t i = 0; i < device->matrix_count; i++) {
        if (device->matrices[i] == key) return 1;
    }
    return 0;
}

static void query(const sl_device *device, void *properties, VkStructureType type, int is_known) {
    VkPhysicalDeviceProperties2 head = {INFO(PHYSICAL_DEVICE_PROPERTIES_2), .pNext = properties};
    memcpy(properties, &type, sizeof type);
    if (is_known) device->vkGetPhysicalDeviceProperties2(device->physical, &head);
}
#define QUERY(member, type, is_known) \
    query(device, &device->member, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_##type, is_known)

/* Merely enabling a vendor's extension can make another driver's kernels fail validation. */
static int is_wanted(const sl_device *device, const sl_device_options *options, const char *name) {
    static const char *const plain[] = {SL_PLAIN_EXTENSIONS, NULL};
    static const char *const vendors[][3] = {SL_VENDOR_EXTENSIONS};
    int is = is_listed(plain, UINT32_MAX, name) || is_listed(options->extensions, UINT32_MAX, name);
    for (size_t i = 0; i < COUNT_OF(vendors); i++)
        is |= strstr(device->driver.driverName, vendors[i][0]) &&
              strstr(device->properties.deviceName, vendors[i][1]) && !strcmp(name, vendors[i][2]);
    for (EACH_GROUP)
        is |= !strcmp(group->extension, name) && (strstr(name, "_KHR_") || strstr(name, "_EXT_"));
    return is;
}

static sl_status keep_extensions(sl_device *device, const sl_device_options *options) {
    const VkDeviceCreateInfo *own = options->vulkan ? options->vulkan->device_info : NULL;
    uint32_t count = 0;
    TRY(VK(vkEnumerateDeviceExtensionProperties, device->physical, NULL, &count, NULL));
    ALLOCATE(device->extensions, (count + 1) * sizeof *device->extensions);
    VkExtensionProperties *all = device->extensions;
    TRY(VK(vkEnumerateDeviceExtensionProperties, device->physical, NULL, &count, all));
    device->extension_count = count;
    QUERY(driver, DRIVER_PROPERTIES,
          device->version >= 102 || has_extension(device, "VK_KHR_driver_properties"));
    device->extension_count = 0;
    for (uint32_t i = 0; i < count; i++) {
        const char *name = all[i].extensionName;
        const int is_own =
            own && is_listed(own->ppEnabledExtensionNames, own->enabledExtensionCount, name);
        if (options->vulkan ? is_own : is_wanted(device, options, name))
            all[device->extension_count++] = all[i];
    }
    return SL_OK;
}

/* Enables all of each struct, but of Vulkan 1.0's features only those that kernels use. */
static sl_status create_device(sl_device *device) {
    Flags *head = &device->features[COUNT_OF(groups)];
    VkPhysicalDeviceFeatures2 all = {INFO(PHYSICAL_DEVICE_FEATURES_2)};
    for (EACH_GROUP) {
        if (device->version < group->core && !has_extension(device, group->extension)) continue;
        device->features[group - groups] = (Flags){group->type, all.pNext, {0}};
        all.pNext = &device->features[group - groups];
    }
    device->vkGetPhysicalDeviceFeatures2(device->physical, &all);
#define KEPT(name) .name = all.features.name
    const VkPhysicalDeviceFeatures basic = {SL_BASIC_FEATURES(KEPT)};
    memcpy(head->flags, &basic, sizeof basic);
    TRY(need_scratch(device, device->extension_count * sizeof(char *)));
    const char **names = device->scratch;
    for (uint32_t i = 0; i < device->extension_count; i++)
        names[i] = device->extensions[i].extensionName;
    const float priority = 1;
    const VkDeviceQueueCreateInfo queue = {
        VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO, NULL, 0, device->queue_family, 1, &priority};
    const VkDeviceCreateInfo info = {VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO,
                                     all.pNext,
                                     0,
                                     1,
                                     &queue,
                                     0,
                                     NULL,
                                     device->extension_count,
                                     names,
                                     &basic};
    return VK_MAKE(vkCreateDevice, &device->handle, device->physical, &info, NULL);
}

static void read_enabled(sl_device *device, const VkDeviceCreateInfo *info) {
    const void *basic = info->pEnabledFeatures;
    for (const VkBaseInStructure *each = info->pNext; each; each = each->pNext) {
        if (each->sType == VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2) basic = each + 1;
        for (EACH_GROUP) {
            const int is_core = (uint32_t)each->sType == group->core_type;
            const VkBool32 *given =
                (const VkBool32 *)(each + 1) + (is_core ? group->core_first : 0);
            VkBool32 *flag = device->features[group - groups].flags;
            if (!is_core && (uint32_t)each->sType != group->type) continue;
            for (const char *at = group->members; *at; at += strcspn(at, " ") + 1)
                *flag++ = *given++;
        }
    }
    if (basic)
        memcpy(device->features[COUNT_OF(groups)].flags, basic, sizeof *info->pEnabledFeatures);
}

/* Keeps those that a subgroup sums in float32: a byte for M, N and K, and for the type. */
static sl_status read_matrices(sl_device *device) {
    struct Matrix { /* VkCooperativeMatrixPropertiesKHR, which older headers lack */
        uint32_t type;
        void *next;
        uint32_t m, n, k, a, b, c, result, saturates, scope;
    } found[COUNT_OF(device->matrices)];
    typedef VkResult(VKAPI_PTR * List)(VkPhysicalDevice, uint32_t *, struct Matrix *);
    const char *name = "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR";
    const List list = (List)device->get_address(device->instance, name);
    uint32_t count = COUNT_OF(found);
    if (!list || !fact(device, "cooperativeMatrix")) return SL_OK;
    for (uint32_t i = 0; i < count; i++) found[i] = (struct Matrix){.type = 1000506001};
    TRY(vk_status(device, name, list(device->physical, &count, found), NULL, 0));
    for (const struct Matrix *x = found; x < found + count; x++) {
        if (x->scope != 3 || x->a != x->b || x->c != 1 || x->result != 1 ||
            (x->m | x->n | x->k) > 255)
            continue;
        device->matrices[device->matrix_count++] = x->m | x->n << 8 | x->k << 16 | x->a % 255 << 24;
    }
    return SL_OK;
}

static sl_status read_properties(sl_device *device, const char *const *disabled) {
    device->vkGetPhysicalDeviceMemoryProperties(device->physical, &device->memory_types);
    QUERY(allocations, MAINTENANCE_3_PROPERTIES, 1);
    QUERY(subgroups, SUBGROUP_PROPERTIES, 1);
    QUERY(size_control, SUBGROUP_SIZE_CONTROL_PROPERTIES_EXT,
          fact(device, "subgroupSizeControl") != 0);
    QUERY(floats, FLOAT_CONTROLS_PROPERTIES,
          device->version >= 102 || has_extension(device, "VK_KHR_shader_float_controls"));
    for (; disabled && *disabled; disabled++) {
        uint32_t *flag = find_fact(device, *disabled);
        CHECK(flag && *flag <= 1, ARGUMENT, "'%s' is not a feature that can be disabled.",
              *disabled);
        *flag = 0;
    }
    return read_matrices(device);
}
