/* Pipelines, the constants that they take, and the driver's cache of them in a file. */
enum { MAX_CONSTANTS = 128, MAX_CACHE_BYTES = 64 << 20, CACHE_HEAD = 16 };

static sl_status pack_scalar(const Unit *unit, const Field *field, uint32_t formula,
                             uint8_t *bytes) {
    const char *name = TEXT_AT(field->name);
    const Value value = unit->values[formula];
    const uint64_t word = value.kind == INTEGER ? (uint64_t)value.integer - FIRST_WORD : UINT64_MAX;
    const double wide = real_of(value);
    const float single = (float)wide;
    int64_t number = word < DTYPE_COUNT ? (int64_t)word : value.integer; /* a dtype's code */
    TRY(explain(unit, formula));
    CHECK(word >= ROW_COUNT(Word) || (word < DTYPE_COUNT && field->kind != KIND_FLOAT), ARGUMENT,
          "'%s' takes a number, not a text.", name);
    if (field->kind == KIND_FLOAT) {
        memcpy(&number, field->size == 4 ? (const void *)&single : &wide, field->size == 4 ? 4 : 8);
        if (field->size == 2) number = half_of((uint64_t)number, 52, 1023, number < 0);
    } else {
        const int64_t span = field->kind == KIND_BOOL ? 2 : (int64_t)1 << 8 * (field->size % 8);
        const int64_t least = field->kind == KIND_SIGNED ? -span / 2 : 0;
        CHECK(value.kind == INTEGER, ARGUMENT, "'%s' takes an integer, not %g.", name, wide);
        CHECK(field->size == 8 || (number >= least && number < least + span), ARGUMENT,
              "'%s' is %.0f, which is outside the range of its type.", name, wide);
    }
    memcpy(bytes, &number, field->size);
    return SL_OK;
}

/* Fills one block. Specialization constants take 8 bytes each, and are listed in `constants`. */
static sl_status pack(const Unit *unit, const Dispatch *dispatch, uint32_t block, void *bytes,
                      size_t size, VkSpecializationInfo *constants) {
    const Span fields = ROWS(Kernel)[dispatch->kernel].fields;
    TRUST(dispatch->values.count == fields.count);
    memset(bytes, 0, size);
    for (uint32_t i = 0; i < fields.count; i++) {
        const Field *field = ROWS(Field) + fields.first + i;
        const uint32_t offset = constants ? 8 * constants->mapEntryCount : field->offset;
        if (field->block != block) continue;
        TRUST(field->size && field->size <= 8 && (uint64_t)offset + field->size <= size);
        TRY(pack_scalar(unit, field, ROWS(Item)[dispatch->values.first + i],
                        (uint8_t *)bytes + offset));
        if (constants)
            ((VkSpecializationMapEntry *)constants->pMapEntries)[constants->mapEntryCount++] =
                (VkSpecializationMapEntry){field->offset, offset, field->size};
    }
    return SL_OK;
}

/* Leaves out the optional float control where the device lacks it, and perhaps hints to unroll. */
static sl_status create_module(const Unit *unit, uint32_t index, int unrolls,
                               VkShaderModule *module) {
    enum { HEADER = 5, EXTENSION = 10, MODE = 16, CAPABILITY = 17, LOOP_MERGE = 246 };
    sl_device *device = unit->device;
    const VkBool32 *preserves = &device->floats.shaderSignedZeroInfNanPreserveFloat16; /* 32, 64 */
    const int has_controls = device->version >= 102 || fact(device, "VK_KHR_shader_float_controls");
    TRUST(index < unit->module_count && unit->modules[index].size / 4 >= HEADER);
    TRY(need_scratch(device, unit->modules[index].size));
    const size_t count = unit->modules[index].size / 4;
    uint32_t *code = memcpy(device->scratch, unit->modules[index].code, 4 * count),
             *kept = code + HEADER;
    for (size_t at = HEADER, length; at < count; at += length) {
        uint32_t *words = code + at, op = *words & 0xFFFF;
        length = *words >> 16;
        TRUST(length && length <= count - at);
        if (op == MODE && length == 4 && words[2] == 4461 && !preserves[words[3] / 32 % 3])
            continue;
        if (op == CAPABILITY && length == 2 && words[1] == 4466 &&
            !(preserves[0] | preserves[1] | preserves[2]))
            continue;
        if (op == EXTENSION && length == 7 && !has_controls &&
            !memcmp(words + 1, "SPV_KHR_float_controls", 23))
            continue;
        if (op == LOOP_MERGE && length >= 4 && !unrolls) words[3] &= ~1u;
        kept = (uint32_t *)memmove(kept, words, 4 * length) + length;
    }
    const VkShaderModuleCreateInfo info = {INFO(SHADER_MODULE_CREATE_INFO),
                                           .codeSize = 4 * (size_t)(kept - code), .pCode = code};
    return CREATE(ShaderModule, &info, module);
}

static sl_status create_layout(const Unit *unit, const Kernel *kernel, Entry *entry) {
    sl_device *device = unit->device;
    const VkPushConstantRange push = {VK_SHADER_STAGE_COMPUTE_BIT, 0, kernel->push_bytes};
    const Binding *each = ROWS(Binding) + kernel->bindings.first,
                  *end = each + kernel->bindings.count;
    uint32_t set = 0;
    for (; each < end; set++) {
        VkDescriptorSetLayoutBinding bindings[MAX_BINDINGS];
        VkDescriptorSetLayoutCreateInfo info = {INFO(DESCRIPTOR_SET_LAYOUT_CREATE_INFO),
                                                .pBindings = bindings};
        TRUST(set < MAX_SETS && kernel->bindings.count <= MAX_BINDINGS);
        for (; each < end && each->set == set; each++) {
            TRUST(each->type == 1 || each->type == 3 || each->type == 6 || each->type == 7);
            const int samples = each->type == VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER;
            bindings[info.bindingCount++] =
                (VkDescriptorSetLayoutBinding){each->binding, (VkDescriptorType)each->type, 1,
                                               push.stageFlags, samples ? &device->sampler : NULL};
        }
        if (!entry->set_layouts[set])
            TRY(CREATE(DescriptorSetLayout, &info, &entry->set_layouts[set]));
    }
    const VkPipelineLayoutCreateInfo info = {VK_STRUCTURE_TYPE_PIPELINE_LAYOUT_CREATE_INFO,
                                             NULL,
                                             0,
                                             set,
                                             entry->set_layouts,
                                             push.size > 0,
                                             &push};
    return CREATE(PipelineLayout, &info, &entry->layout);
}

static sl_status find_pipeline(Unit *unit, const Dispatch *dispatch, Entry **entry) {
    sl_device *device = unit->device;
    const Kernel *kernel = ROWS(Kernel) + dispatch->kernel;
    uint64_t key[1 + MAX_CONSTANTS], subgroup_size, is_full, unrolls;
    VkSpecializationMapEntry entries[MAX_CONSTANTS];
    VkSpecializationInfo constants = {0, entries, 0, key + 1};
    *key = dispatch->kernel;
    TRY(pack(unit, dispatch, BLOCK_SPECIALIZATION, key + 1, MAX_CONSTANTS * sizeof *key,
             &constants));
    constants.dataSize = constants.mapEntryCount * sizeof *key;
    TRY(find_entry(&unit->pipelines, key, sizeof *key + constants.dataSize, entry));
    if ((*entry)->pipeline) return SL_OK;

    TRY(count_of(unit, dispatch->subgroup_size, &subgroup_size));
    TRY(count_of(unit, dispatch->full_subgroups, &is_full));
    TRY(count_of(unit, dispatch->unrolls, &unrolls));
    if (!(*entry)->layout) TRY(create_layout(unit, kernel, *entry));
    const VkPipelineShaderStageRequiredSubgroupSizeCreateInfoEXT pinned = {
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_REQUIRED_SUBGROUP_SIZE_CREATE_INFO_EXT, NULL,
        (uint32_t)subgroup_size};
    VkComputePipelineCreateInfo info = {INFO(COMPUTE_PIPELINE_CREATE_INFO),
                                        .layout = (*entry)->layout};
    info.stage = (VkPipelineShaderStageCreateInfo){
        VK_STRUCTURE_TYPE_PIPELINE_SHADER_STAGE_CREATE_INFO,
        subgroup_size ? &pinned : NULL,
        is_full ? VK_PIPELINE_SHADER_STAGE_CREATE_REQUIRE_FULL_SUBGROUPS_BIT_EXT : 0,
        VK_SHADER_STAGE_COMPUTE_BIT,
        VK_NULL_HANDLE,
        "main",
        &constants};
    TRY(create_module(unit, kernel->module, unrolls != 0, &info.stage.module));
    const sl_status status = VK_MAKE(vkCreateComputePipelines, &(*entry)->pipeline, device->handle,
                                     device->cache, 1, &info, NULL);
    DESTROY(ShaderModule, info.stage.module);
    if (status != SL_OK) PRINT(" The kernel was %s.", TEXT_AT(kernel->name));
    return status;
}

/* ---- The cache's file: a magic, a checksum, and the driver's data ---- */

/* Drivers have crashed on damaged data, and on another version's. */
static uint64_t cache_checksum(const sl_device *device, size_t size) {
    const VkPhysicalDeviceProperties *own = &device->properties;
    const uint64_t seed = checksum(own->pipelineCacheUUID, VK_UUID_SIZE, own->driverVersion);
    return checksum((uint8_t *)device->scratch + CACHE_HEAD, size, seed + own->deviceID);
}

/* One that is missing, damaged or for another driver only costs time. */
static sl_status open_cache(sl_device *device, const char *path) {
    VkPipelineCacheCreateInfo info = {INFO(PIPELINE_CACHE_CREATE_INFO)};
    ALLOCATE(device->cache_path, strlen(path) + 1);
    FILE *file = fopen(memcpy(device->cache_path, path, strlen(path) + 1), "rb");
    const size_t size = file && !fseek(file, 0, SEEK_END) ? (size_t)ftell(file) : 0;
    if (size > CACHE_HEAD && size <= MAX_CACHE_BYTES && !need_scratch(device, size) &&
        !fseek(file, 0, SEEK_SET) && fread(device->scratch, size, 1, file) &&
        cache_checksum(device, size - CACHE_HEAD) == ((uint64_t *)device->scratch)[1]) {
        info.initialDataSize = device->cache_size = size - CACHE_HEAD;
        info.pInitialData = (uint8_t *)device->scratch + CACHE_HEAD;
    }
    if (file) fclose(file);
    return CREATE(PipelineCache, &info, &device->cache);
}

/* Writes beside the file and then renames, so that a reader never sees a part. */
sl_status sl_device_save_cache(sl_device *device) {
    char partial[4096], magic[8];
    size_t size = 0;
    REQUIRE(device && device->cache_path);
    TRY(VK(vkGetPipelineCacheData, device->handle, device->cache, &size, NULL));
    if (size == device->cache_size) return SL_OK;
    TRY(need_scratch(device, CACHE_HEAD + size));
    uint64_t *head = memcpy(device->scratch, "SHLMPIPE", sizeof magic + 1);
    TRY(VK(vkGetPipelineCacheData, device->handle, device->cache, &size, head + 2));
    head[1] = cache_checksum(device, size);
    const char *path = device->cache_path;
    FILE *file = fopen(path, "rb");
    const size_t length = file ? fread(magic, 1, sizeof magic, file) : 0;
    if (file) fclose(file);
    CHECK(!memcmp(magic, head, length), FILE, "%s is not a pipeline cache, so it stays as it is.",
          path);
    snprintf(partial, sizeof partial, "%s.%llx.partial", path,
             (unsigned long long)(head[1] ^ (uintptr_t)head));
    file = fopen(partial, "wb");
    const int is_written = file && fwrite(head, CACHE_HEAD + size, 1, file);
    const int cause =
        file && !fclose(file) && is_written && !rename(partial, path) ? 0 : MOST(errno, 1);
    if (cause && file) remove(partial);
    CHECK(!cause, FILE, "%s cannot be written (%s).", path, strerror(cause));
    device->cache_size = size;
    return SL_OK;
}
