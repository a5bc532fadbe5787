/* Recording one dispatch: its descriptors, its uniform blocks, its fault record and its grid. */
enum { POOL_SIZE = 1024, MAX_PUSH_BYTES = 4096 };

/* The key of a set is its layout, and then one of these for each binding. */
typedef union {
    VkDescriptorSetLayout layout;
    VkDescriptorBufferInfo buffer;
    VkDescriptorImageInfo image;
} Descriptor;

/* Most sizes bind the same memories in the same way, and so share their sets. */
static sl_status find_set(Encoder *encoder, const Binding *bindings, const Descriptor *key,
                          uint32_t count, Entry **entry) {
    static const VkDescriptorPoolSize sizes[] = {
        {VK_DESCRIPTOR_TYPE_STORAGE_BUFFER, POOL_SIZE},
        {VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER, POOL_SIZE},
        {VK_DESCRIPTOR_TYPE_STORAGE_IMAGE, POOL_SIZE},
        {VK_DESCRIPTOR_TYPE_COMBINED_IMAGE_SAMPLER, POOL_SIZE}};
    sl_device *device = encoder->device;
    Map *sets = encoder->sets;
    VkWriteDescriptorSet writes[MAX_BINDINGS];
    TRY(find_entry(sets, key, (1 + count) * sizeof *key, entry));
    if ((*entry)->set) return SL_OK;
    if (sets->pool_room < count) {
        const VkDescriptorPoolCreateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_POOL_CREATE_INFO,
                                                 NULL,
                                                 0,
                                                 POOL_SIZE,
                                                 COUNT_OF(sizes),
                                                 sizes};
        Entry *owner;
        const uint32_t number = sets->count;
        TRY(find_entry(sets, &number, sizeof number, &owner));
        TRY(CREATE(DescriptorPool, &info, &owner->pool));
        sets->pool = owner->pool;
        sets->pool_room = POOL_SIZE;
    }
    const VkDescriptorSetAllocateInfo info = {VK_STRUCTURE_TYPE_DESCRIPTOR_SET_ALLOCATE_INFO, NULL,
                                              sets->pool, 1, &key->layout};
    sets->pool_room -= count;
    TRY(VK_MAKE(vkAllocateDescriptorSets, &(*entry)->set, device->handle, &info));
    for (uint32_t i = 0; i < count; i++)
        writes[i] = (VkWriteDescriptorSet){VK_STRUCTURE_TYPE_WRITE_DESCRIPTOR_SET,
                                           NULL,
                                           (*entry)->set,
                                           bindings[i].binding,
                                           0,
                                           1,
                                           (VkDescriptorType)bindings[i].type,
                                           &key[1 + i].image,
                                           &key[1 + i].buffer,
                                           NULL};
    device->vkUpdateDescriptorSets(device->handle, count, writes, 0, NULL);
    return SL_OK;
}

/* What a binding takes. A uniform block is written by a command, just ahead of its dispatch. */
static sl_status find_access(Encoder *encoder, const Unit *unit, const Dispatch *dispatch,
                             uint32_t index, uint32_t link_count, uint32_t *blocks,
                             Access *access) {
    sl_device *device = encoder->device;
    const Binding *binding = ROWS(Binding) + ROWS(Kernel)[dispatch->kernel].bindings.first + index;
    const Use *use = ROWS(Use) + dispatch->uses.first + index;
    if (binding->role == ROLE_FAULT) {
        const int32_t record = (int32_t)(encoder->faults++ % FAULT_RECORDS);
        device->records_used = MOST(device->records_used, record + 1);
        *access = (Access){device->fault_records, (uint64_t)record * ALIGNMENT, ALIGNMENT, 1};
    } else if (binding->role == ROLE_UNIFORMS) {
        uint8_t bytes[UNIFORM_BYTES];
        TRUST(binding->size && binding->size <= sizeof bytes && *blocks < UNIFORM_BLOCKS);
        *access = (Access){device->uniforms, (uint64_t)(*blocks)++ * sizeof bytes,
                           ROUND_UP((uint64_t)binding->size, 16), 1};
        TRY(pack(unit, dispatch, BLOCK_FIRST_BINDING + index, bytes, (size_t)access->size, NULL));
        admit(encoder, access, 1);
        COMMAND(UpdateBuffer, device->uniforms->buffer, access->start, access->size, bytes);
    } else {
        TRUST(use->link < link_count);
        const uint64_t room = ROUND_UP(MOST(unit->linked[use->link]->size, 1), ALIGNMENT);
        const VkPhysicalDeviceLimits *limits = &device->properties.limits;
        const uint64_t most = binding->type == VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER
                                  ? limits->maxUniformBufferRange
                                  : limits->maxStorageBufferRange;
        access->tensor = unit->linked[use->link];
        TRY(count_of(unit, use->offset, &access->start));
        TRY(count_of(unit, use->range, &access->size));
        TRUST(access->start < room && access->start % ALIGNMENT == 0);
        access->size = LEAST(access->size ? access->size : room, LEAST(room - access->start, most));
    }
    access->writes = binding->writes;
    TRUST((binding->type < VK_DESCRIPTOR_TYPE_UNIFORM_BUFFER) == !access->tensor->buffer);
    return SL_OK;
}

static sl_status bind_sets(Encoder *encoder, const Unit *unit, const Dispatch *dispatch,
                           const Entry *pipeline, uint32_t link_count) {
    const Span span = ROWS(Kernel)[dispatch->kernel].bindings;
    const Binding *bindings = ROWS(Binding) + span.first;
    Access accesses[MAX_BINDINGS];
    Descriptor key[1 + MAX_BINDINGS];
    TRUST(dispatch->uses.count == span.count);
    for (uint32_t i = 0, first = 0, blocks = 0; i < span.count; i++) {
        Descriptor *own = memset(&key[1 + i - first], 0, sizeof *key);
        Entry *set;
        TRY(find_access(encoder, unit, dispatch, i, link_count, &blocks, &accesses[i]));
        const Tensor *tensor = accesses[i].tensor;
        if (tensor->image) own->image.imageView = tensor->view, own->image.imageLayout = GENERAL;
        else
            own->buffer = (VkDescriptorBufferInfo){
                tensor->buffer, tensor->offset + accesses[i].start, accesses[i].size};
        if (i + 1 < span.count && bindings[i + 1].set == bindings[i].set) continue;
        memset(key, 0, sizeof *key);
        key->layout = pipeline->set_layouts[bindings[i].set];
        TRY(find_set(encoder, bindings + first, key, i + 1 - first, &set));
        COMMAND(BindDescriptorSets, VK_PIPELINE_BIND_POINT_COMPUTE, pipeline->layout,
                bindings[i].set, 1, &set->set, 0, NULL);
        first = i + 1;
    }
    admit(encoder, accesses, span.count);
    return SL_OK;
}

/* Refuses what `record_dispatch` would for the call's numbers, and records nothing. */
static sl_status check_dispatch(const Unit *unit, const Dispatch *dispatch) {
    const Span fields = ROWS(Kernel)[dispatch->kernel].fields;
    const Use *uses = ROWS(Use) + dispatch->uses.first;
    uint64_t number;
    int runs = 1;
    TRUST(dispatch->values.count == fields.count);
    for (int i = 0; i < 3; i++) {
        TRY(count_of(unit, dispatch->groups[i], &number));
        runs &= number != 0;
    }
    for (uint32_t i = 0; i < fields.count; i++) {
        const Field *field = ROWS(Field) + fields.first + i;
        if (!runs && field->block != BLOCK_PUSH) continue;
        TRUST(field->size && field->size <= sizeof number);
        TRY(pack_scalar(unit, field, ROWS(Item)[dispatch->values.first + i], (uint8_t *)&number));
    }
    for (uint32_t i = 0; runs && i < dispatch->uses.count; i++)
        TRY(count_of(unit, uses[i].offset, &number));
    return runs ? explain(unit, dispatch->subgroup_size) : SL_OK;
}

/* Its tensors are `unit->linked`. Formulas have checked that the grid fits, or can be split. */
static sl_status record_dispatch(Encoder *encoder, Unit *unit, const Dispatch *dispatch,
                                 uint32_t link_count) {
    const Kernel *kernel = ROWS(Kernel) + dispatch->kernel;
    const uint32_t *limits = unit->device->properties.limits.maxComputeWorkGroupCount;
    const uint64_t most = limits[0];
    uint8_t push[MAX_PUSH_BYTES];
    uint64_t counts[3];
    Entry *entry;
    for (int i = 0; i < 3; i++) TRY(count_of(unit, dispatch->groups[i], &counts[i]));
    TRUST(kernel->push_bytes <= sizeof push && kernel->first_group <= sizeof push - 3 &&
          counts[0] >> 32 == 0);
    TRY(pack(unit, dispatch, BLOCK_PUSH, push, kernel->push_bytes, NULL));
    unit->last_kernel = TEXT_AT(kernel->name);
    if (!counts[0] || !counts[1] || !counts[2]) return SL_OK;
    TRUST(counts[1] <= limits[1] && counts[2] <= limits[2]);
    TRY(find_pipeline(unit, dispatch, &entry));
    if (entry->pipeline != encoder->bound)
        COMMAND(BindPipeline, VK_PIPELINE_BIND_POINT_COMPUTE, encoder->bound = entry->pipeline);
    for (uint64_t first = 0; first < counts[0]; first += most, encoder->dispatches++) {
        TRY(bind_sets(encoder, unit, dispatch, entry, link_count));
        if (kernel->first_group) memcpy(push + kernel->first_group - 1, &first, 4);
        if (kernel->push_bytes)
            COMMAND(PushConstants, entry->layout, VK_SHADER_STAGE_COMPUTE_BIT, 0,
                    kernel->push_bytes, push);
        COMMAND(Dispatch, (uint32_t)LEAST(most, counts[0] - first), (uint32_t)counts[1],
                (uint32_t)counts[2]);
    }
    return SL_OK;
}
