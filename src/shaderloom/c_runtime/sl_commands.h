/* Command buffers: barriers, copies, submitting and waiting, and the faults that kernels report. */
#define STAGES (VK_PIPELINE_STAGE_COMPUTE_SHADER_BIT | VK_PIPELINE_STAGE_TRANSFER_BIT)
#define WRITES (VK_ACCESS_SHADER_WRITE_BIT | VK_ACCESS_TRANSFER_WRITE_BIT)
#define READS (VK_ACCESS_SHADER_READ_BIT | VK_ACCESS_TRANSFER_READ_BIT | VK_ACCESS_UNIFORM_READ_BIT)
#define GENERAL VK_IMAGE_LAYOUT_GENERAL /* the one layout of every texture */
#define COMMAND(name, ...) encoder->device->vkCmd##name(encoder->commands, __VA_ARGS__)

static const VkImageSubresourceRange whole_image = {VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1};

/* A new entry has null handles. */
static sl_status find_entry(Map *map, const void *key, size_t size, Entry **entry) {
    Entry **bucket = &map->buckets[checksum(key, size, 0) % COUNT_OF(map->buckets)];
    for (*entry = *bucket; *entry; *entry = (*entry)->next) {
        if ((*entry)->key_size == size && !memcmp((*entry)->key, key, size)) return SL_OK;
    }
    ALLOCATE(*entry, sizeof(Entry) + size);
    memcpy((*entry)->key, key, (*entry)->key_size = size);
    (*entry)->next = *bucket;
    *bucket = *entry;
    map->count++;
    return SL_OK;
}

static void forget_commands(sl_device *device, Entry *entry) {
    if (entry->commands)
        device->vkFreeCommandBuffers(device->handle, device->command_pool, 1, &entry->commands);
    entry->commands = NULL;
}

static void clear_map(sl_device *device, Map *map) {
    map->pool_room = 0;
    for (size_t i = 0; map->count; i++) {
        for (Entry *entry; (entry = map->buckets[i]) != NULL; map->count--, free(entry)) {
            map->buckets[i] = entry->next;
            forget_commands(device, entry);
            DESTROY(DescriptorPool, entry->pool);
            DESTROY(Pipeline, entry->pipeline);
            DESTROY(PipelineLayout, entry->layout);
            for (int set = 0; set < MAX_SETS; set++)
                DESTROY(DescriptorSetLayout, entry->set_layouts[set]);
        }
    }
}

static void barrier(Encoder *encoder, VkPipelineStageFlags stages, VkAccessFlags accesses) {
    const VkMemoryBarrier info = {VK_STRUCTURE_TYPE_MEMORY_BARRIER, NULL, WRITES, accesses};
    COMMAND(PipelineBarrier, STAGES, stages, 0, 1, &info, 0, NULL, 0, NULL);
    encoder->range_count = 0;
}

/* What ran before is unknown, so a barrier comes first. */
static sl_status begin(Encoder *encoder, VkCommandBuffer *commands) {
    sl_device *device = encoder->device;
    const VkCommandBufferAllocateInfo info = {INFO(COMMAND_BUFFER_ALLOCATE_INFO),
                                              .commandPool = device->command_pool,
                                              .commandBufferCount = 1};
    const VkCommandBufferBeginInfo beginning = {INFO(COMMAND_BUFFER_BEGIN_INFO)};
    if (!*commands) TRY(VK_MAKE(vkAllocateCommandBuffers, commands, device->handle, &info));
    TRY(VK(vkBeginCommandBuffer, encoder->commands = *commands, &beginning));
    encoder->bound = VK_NULL_HANDLE;
    encoder->faults = encoder->dispatches = 0;
    barrier(encoder, STAGES, READS | WRITES);
    return SL_OK;
}

static sl_status end(Encoder *encoder) {
    sl_device *device = encoder->device;
    barrier(encoder, VK_PIPELINE_STAGE_HOST_BIT, VK_ACCESS_HOST_READ_BIT);
    return VK(vkEndCommandBuffer, encoder->commands);
}

/* Notes a command's accesses. If it must wait for an earlier one, a barrier comes first. */
static void admit(Encoder *encoder, const Access *accesses, uint32_t count) {
    Range own[MAX_BINDINGS];
    int waits = encoder->range_count + count > MAX_ACCESSES;
    for (uint32_t i = 0; i < count; i++) {
        const Tensor *tensor = accesses[i].tensor;
        const uint64_t start = tensor->offset + accesses[i].start;
        own[i] = (Range){tensor->buffer, tensor->image, start,
                         start + ROUND_UP(accesses[i].size, 16), accesses[i].writes};
        for (const Range *x = encoder->ranges; !waits && x < encoder->ranges + encoder->range_count;
             x++) {
            waits = x->buffer == own[i].buffer && x->image == own[i].image &&
                    (x->writes || own[i].writes) &&
                    (x->image || (start < x->end && x->start < own[i].end));
        }
    }
    if (waits) barrier(encoder, STAGES, READS | WRITES);
    for (uint32_t i = 0; i < count; i++) encoder->ranges[encoder->range_count++] = own[i];
}

/* Texels follow each other row by row, so a run of them is at most five boxes. */
static uint32_t boxes(const Tensor *image, uint64_t first, uint64_t size, uint64_t offset,
                      VkBufferImageCopy *regions) {
    const uint32_t width = image->extent[0], height = image->extent[1];
    const uint32_t texel = LEAST(4 * dtypes[image->physical].size, 16);
    uint32_t count = 0, at = (uint32_t)(first / texel), left = (uint32_t)((size - 1) / texel + 1);
    for (uint32_t done; left; at += done, left -= done, offset += (uint64_t)done * texel) {
        const uint32_t x = at % width, y = at / width % height, columns = LEAST(width - x, left);
        const uint32_t rows = columns < width ? 1 : LEAST(height - y, left / width);
        const uint32_t slices = columns < width || rows < height ? 1 : left / width / height;
        const VkOffset3D corner = {(int32_t)x, (int32_t)y, (int32_t)(at / width / height)};
        regions[count++] = (VkBufferImageCopy){
            offset, 0, 0, {VK_IMAGE_ASPECT_COLOR_BIT, 0, 0, 1}, corner, {columns, rows, slices}};
        done = columns * rows * slices;
    }
    return count;
}

/* At most one is a texture. */
static sl_status copy(Encoder *encoder, const Tensor *source, uint64_t from, const Tensor *target,
                      uint64_t to, uint64_t size) {
    const VkBufferCopy region = {source->offset + from, target->offset + to, size};
    VkBufferImageCopy parts[5];
    if (!size) return SL_OK;
    TRUST(from + size <= source->size && to + size <= target->size &&
          !(source->image && target->image));
    admit(encoder, (Access[]){{source, from, size, 0}, {target, to, size, 1}}, 2);
    if (target->image)
        COMMAND(CopyBufferToImage, source->buffer, target->image, GENERAL,
                boxes(target, to, size, region.srcOffset, parts), parts);
    else if (source->image)
        COMMAND(CopyImageToBuffer, source->image, GENERAL, target->buffer,
                boxes(source, from, size, region.dstOffset, parts), parts);
    else COMMAND(CopyBuffer, source->buffer, target->buffer, 1, &region);
    return SL_OK;
}

static void zero(Encoder *encoder, const Tensor *tensor) {
    const VkClearColorValue zeros = {{0}};
    const uint64_t size = ROUND_UP(MOST(tensor->size, 1), ALIGNMENT);
    admit(encoder, &(Access){tensor, 0, size, 1}, 1);
    if (tensor->image) COMMAND(ClearColorImage, tensor->image, GENERAL, &zeros, 1, &whole_image);
    else COMMAND(FillBuffer, tensor->buffer, tensor->offset, size, 0);
}

/* ---- Submitting. After a failure, the next call goes on from the step that failed. ---- */

static sl_status submit(sl_device *device, const VkCommandBuffer *commands, uint32_t count) {
    const VkSubmitInfo info = {INFO(SUBMIT_INFO), .commandBufferCount = count,
                               .pCommandBuffers = commands};
    if (device->is_fence_used) TRY(VK(vkResetFences, device->handle, 1, &device->fence));
    device->is_fence_used = 0;
    TRY(VK(vkQueueSubmit, device->queue, 1, &info, device->fence));
    device->is_fence_used = device->is_busy = 1;
    return SL_OK;
}

/* Waking from a blocking wait takes about 0.1 ms, so the first 4 ms poll instead. */
static sl_status wait_for_fence(sl_device *device) {
    uint64_t timeout =
        device->properties.deviceType == VK_PHYSICAL_DEVICE_TYPE_CPU ? UINT64_MAX : 0;
    VkResult result = VK_TIMEOUT;
    for (clock_t start = 0, tries = 1; result == VK_TIMEOUT; tries++) {
        result = device->vkWaitForFences(device->handle, 1, &device->fence, VK_TRUE, timeout);
        if (tries == 64) start = clock();
        else if (tries % 64 == 0 && clock() - start > CLOCKS_PER_SEC / 250) timeout = UINT64_MAX;
    }
    TRY(vk_status(device, "vkWaitForFences", result, NULL, 0));
    device->is_busy = 0;
    /* Each launch has a record of its own: a code, a value and a bound. The first is kept. */
    for (int32_t i = 0; i < device->records_used; i++) {
        int32_t *record = (void *)(device->fault_records->mapped + (size_t)i * ALIGNMENT);
        if (*record && !*device->fault) memcpy(device->fault, record, sizeof device->fault);
        if (*record) memset(record, 0, ALIGNMENT);
    }
    return SL_OK;
}

/* Runs what the stream has gathered, and waits for all work. */
static sl_status finish(sl_device *device) {
    CHECK(!device->is_lost, DEVICE_LOST, "The device is lost. Close it and open a new one.");
    if (device->stream_state == RECORDING) {
        device->is_lost = end(&device->stream) != SL_OK; /* without them, tensors are wrong */
        CHECK(!device->is_lost, DEVICE_LOST, "The device was lost in vkEndCommandBuffer.");
        device->stream_state = ENDED;
    }
    if (device->stream_state == ENDED && !device->is_busy)
        TRY(submit(device, &device->stream.commands, 1));
    if (device->is_busy) TRY(wait_for_fence(device));
    clear_map(device, &device->stream_sets);
    device->staged = 0;
    device->stream_state = IDLE;
    return SL_OK;
}

static sl_status open_stream(sl_device *device) {
    if (device->stream_state == RECORDING && !device->is_lost) return SL_OK;
    TRY(finish(device));
    TRY(begin(&device->stream, &device->stream.commands));
    device->stream_state = RECORDING;
    return SL_OK;
}

/* Before something is destroyed: leaves no work that could use it, and keeps the last error. */
static void settle(sl_device *device) {
    char message[sizeof last_error];
    memcpy(message, last_error, sizeof message);
    for (int tries = 0; tries < 2 && finish(device) != SL_OK; tries++) device->is_lost |= tries;
    if (device->is_busy) device->vkQueueWaitIdle(device->queue);
    device->is_busy = 0;
    memcpy(last_error, message, sizeof message);
}

sl_status sl_device_wait(sl_device *device) {
    REQUIRE(device);
    TRY(finish(device));
    const int code = device->fault[0], value = device->fault[1], bound = device->fault[2];
    *device->fault = 0;
    CHECK(code != 1, FAULT, "index %d is out of range for a dimension of size %d", value, bound);
    CHECK(code != 2, FAULT, "integer division by zero");
    CHECK(!code, FAULT, "a kernel reported fault %d, with value %d and bound %d", code, value,
          bound);
    return SL_OK;
}
