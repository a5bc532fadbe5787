/* Tensors in buffers and textures, and their way to and from the host. */
enum { STAGING_BYTES = 16 << 20, MAX_SPARES = 64, MAX_SPARE_BYTES = 256 << 20 };

static void move_to(Tensor **list, Tensor *tensor) {
    if (tensor->link) *tensor->link = tensor->next;
    if (tensor->next) tensor->next->link = tensor->link;
    tensor->next = *list;
    if (*list) (*list)->link = &tensor->next;
    *(tensor->link = list) = tensor;
}

static void destroy_spares(sl_device *device) {
    settle(device);
    for (Tensor *tensor; (tensor = device->spares) != NULL; free(tensor)) {
        device->spares = tensor->next;
        DESTROY(ImageView, tensor->view);
        DESTROY(Image, tensor->image);
        if (tensor->place != IN_WINDOW) DESTROY(Buffer, tensor->buffer);
        if (tensor->memory) device->vkFreeMemory(device->handle, tensor->memory, NULL);
    }
}

static void limit_spares(sl_device *device, uint64_t most_bytes) {
    uint64_t count = 0, size = 0;
    for (const Tensor *each = device->spares; each; each = each->next, count++) size += each->size;
    if (count > MAX_SPARES || size > most_bytes) destroy_spares(device);
}

/* It becomes a spare, since commands in the stream may still use it. */
static void release(Tensor **tensor) {
    if (!*tensor) return;
    sl_device *device = (*tensor)->device;
    move_to(&device->spares, *tensor);
    *tensor = NULL;
    limit_spares(device, MAX_SPARE_BYTES);
}

/* Vulkan lists plainer types first. Those in 0xF0 need more than is enabled. */
static sl_status allocate(sl_device *device, const VkMemoryRequirements *needs, Tensor *tensor) {
    /* By place: device-local; visible and coherent; and cached too, if there is such a type. */
    static const uint32_t flags[][2] = {{0x1, 0x1}, {0x6, 0x6}, {0xE, 0x6}};
    const VkPhysicalDeviceMemoryProperties *all = &device->memory_types;
    for (uint32_t i = 0; i < 2 * all->memoryTypeCount; i++) {
        const uint32_t type = i % all->memoryTypeCount, wanted = flags[tensor->place][i != type];
        const VkMemoryAllocateInfo info = {VK_STRUCTURE_TYPE_MEMORY_ALLOCATE_INFO, NULL,
                                           needs->size, type};
        if (!(needs->memoryTypeBits >> type & 1) ||
            (all->memoryTypes[type].propertyFlags & (wanted | 0xF0)) != wanted)
            continue;
        CHECK(needs->size <= all->memoryHeaps[all->memoryTypes[type].heapIndex].size, OUT_OF_MEMORY,
              "%.0f bytes are more than the device has.", (double)needs->size);
        return VK_MAKE(vkAllocateMemory, &tensor->memory, device->handle, &info, NULL);
    }
    return FAIL(DEVICE, "The device lacks a memory type that Vulkan requires.");
}

static sl_status make_buffer(sl_device *device, Tensor *tensor) {
    VkMemoryRequirements needs;
    const VkBufferUsageFlags usage =
        VK_BUFFER_USAGE_STORAGE_BUFFER_BIT | VK_BUFFER_USAGE_UNIFORM_BUFFER_BIT |
        VK_BUFFER_USAGE_TRANSFER_SRC_BIT | VK_BUFFER_USAGE_TRANSFER_DST_BIT;
    const VkBufferCreateInfo info = {INFO(BUFFER_CREATE_INFO),
                                     .size = ROUND_UP(MOST(tensor->size, 1), ALIGNMENT),
                                     .usage = usage};
    CHECK(info.size <= device->allocations.maxMemoryAllocationSize, OUT_OF_MEMORY,
          "%.0f bytes are more than one allocation can have.", (double)info.size);
    TRY(CREATE(Buffer, &info, &tensor->buffer));
    device->vkGetBufferMemoryRequirements(device->handle, tensor->buffer, &needs);
    TRY(allocate(device, &needs, tensor));
    TRY(VK(vkBindBufferMemory, device->handle, tensor->buffer, tensor->memory, 0));
    if (tensor->place == ON_DEVICE) return SL_OK;
    return VK(vkMapMemory, device->handle, tensor->memory, 0, VK_WHOLE_SIZE, 0,
              (void **)&tensor->mapped);
}

static sl_status make_image(sl_device *device, Tensor *tensor) {
    const int is_flat = tensor->storage == SL_TEXTURE_2D;
    const VkFormat format = (VkFormat)dtypes[tensor->physical].format;
    const VkImageUsageFlags usage = VK_IMAGE_USAGE_STORAGE_BIT | VK_IMAGE_USAGE_SAMPLED_BIT |
                                    VK_IMAGE_USAGE_TRANSFER_SRC_BIT |
                                    VK_IMAGE_USAGE_TRANSFER_DST_BIT;
    VkImageCreateInfo info = {INFO(IMAGE_CREATE_INFO), .format = format, .usage = usage};
    VkImageViewCreateInfo view = {INFO(IMAGE_VIEW_CREATE_INFO), .format = format};
    VkImageMemoryBarrier change = {INFO(IMAGE_MEMORY_BARRIER), .dstAccessMask = READS | WRITES};
    VkMemoryRequirements needs;
    info.imageType = is_flat ? VK_IMAGE_TYPE_2D : VK_IMAGE_TYPE_3D;
    info.extent = (VkExtent3D){tensor->extent[0], tensor->extent[1], tensor->extent[2]};
    info.mipLevels = info.arrayLayers = info.samples = VK_SAMPLE_COUNT_1_BIT;
    TRY(CREATE(Image, &info, &tensor->image));
    device->vkGetImageMemoryRequirements(device->handle, tensor->image, &needs);
    TRY(allocate(device, &needs, tensor));
    TRY(VK(vkBindImageMemory, device->handle, tensor->image, tensor->memory, 0));
    view.viewType = is_flat ? VK_IMAGE_VIEW_TYPE_2D : VK_IMAGE_VIEW_TYPE_3D;
    view.image = change.image = tensor->image;
    view.subresourceRange = change.subresourceRange = whole_image;
    TRY(CREATE(ImageView, &view, &tensor->view));
    TRY(open_stream(device));
    change.newLayout = GENERAL;
    change.srcQueueFamilyIndex = change.dstQueueFamilyIndex = VK_QUEUE_FAMILY_IGNORED;
    device->vkCmdPipelineBarrier(device->stream.commands, VK_PIPELINE_STAGE_TOP_OF_PIPE_BIT, STAGES,
                                 0, 0, NULL, 0, NULL, 1, &change);
    return SL_OK;
}

/* As texture_extent in core/specs.py. A tensor beyond the limits goes to a buffer. */
static void choose_extent(Tensor *tensor, uint64_t count) {
    const VkPhysicalDeviceLimits *limits = &tensor->device->properties.limits;
    const int is_flat = tensor->storage == SL_TEXTURE_2D, rank = tensor->host.rank;
    const uint64_t limit = is_flat ? limits->maxImageDimension2D : limits->maxImageDimension3D;
    const uint64_t split = tensor->physical == SL_INT64 ? 2 : 1;
    const uint64_t texels = MOST((count + 3) / 4, 1) * split;
    uint64_t width = UINT64_MAX, height = 1, depth = 1;
    if (count && rank && tensor->host.shape[rank - 1] % 4 == 0) {
        width = (uint64_t)tensor->host.shape[rank - 1] / 4 * split;
        height = is_flat || rank < 2 ? texels / width : (uint64_t)tensor->host.shape[rank - 2];
        depth = texels / width / height;
    }
    if (width > limit || height > limit || depth > limit) {
        depth = (texels - 1) / (limit * limit) + 1;
        height = (texels - 1) / (limit * depth) + 1;
        width = (texels - 1) / (height * depth) + 1;
    }
    if (depth > (is_flat ? 1 : limit) || count > INT32_MAX) tensor->storage = SL_BUFFER;
    tensor->extent[0] = (uint32_t)width;
    tensor->extent[1] = (uint32_t)height;
    tensor->extent[2] = (uint32_t)depth;
}

/* A spare can be used at once, since barriers order all commands on it. */
static int can_reuse(const Tensor *spare, const Tensor *wanted) {
    return spare->place == ON_DEVICE && wanted->place == ON_DEVICE && spare->size == wanted->size &&
           spare->physical == wanted->physical && spare->storage == wanted->storage &&
           !memcmp(spare->extent, wanted->extent, sizeof spare->extent);
}

static sl_status make_tensor(Tensor wanted, Tensor **made) {
    sl_device *device = wanted.device;
    Tensor *tensor = device->spares;
    sl_status status = SL_OK;
    uint64_t count;
    TRY(count_elements(&wanted.host, MAX_ELEMENTS, &count));
    wanted.size = count * dtypes[wanted.physical].size;
    if (wanted.storage != SL_BUFFER) choose_extent(&wanted, count);
    while (tensor && !can_reuse(tensor, &wanted)) tensor = tensor->next;
    if (!tensor) {
        ALLOCATE(tensor, sizeof *tensor);
        *tensor = wanted;
        if (wanted.storage != SL_BUFFER) status = make_image(device, tensor);
        else if (wanted.place != IN_WINDOW) status = make_buffer(device, tensor);
    }
    tensor->host = wanted.host;
    tensor->is_public = wanted.is_public;
    move_to(status == SL_OK ? &device->tensors : &device->spares, tensor);
    if (status == SL_OK) *made = tensor;
    else destroy_spares(device); /* which also makes room for another try */
    return status;
}

static sl_status make_bytes(sl_device *device, uint32_t place, int64_t size, Tensor **made) {
    return make_tensor((Tensor){device, {NULL, SL_UINT8, 1, {size}}, SL_UINT8, .place = place},
                       made);
}

/* Moves elements from `first` on, which is a whole number of texels in. One pointer is NULL. */
static sl_status transfer(const Tensor *tensor, uint64_t first, size_t count, const uint8_t *source,
                          uint8_t *target) {
    sl_device *device = tensor->device;
    const sl_dtype dtype = tensor->host.dtype, physical = tensor->physical;
    const size_t own = dtypes[dtype].size, held = dtypes[physical].size;
    if (!device->staging) TRY(make_bytes(device, FOR_READBACK, STAGING_BYTES, &device->staging));
    for (size_t done = 0; done < count; done += CHUNK) {
        const size_t part = LEAST(count - done, CHUNK), size = part * held;
        if (device->staged + size > STAGING_BYTES) TRY(finish(device));
        TRY(open_stream(device));
        const uint64_t at = device->staged, place = (first + done) * held;
        uint8_t *mapped = device->staging->mapped + at;
        device->staged += ROUND_UP(size, ALIGNMENT);
        if (source) {
            TRY(convert(mapped, physical, source + done * own, dtype, dtype, part));
            memset(mapped + size, 0, ROUND_UP(size, 16) - size);
            TRY(copy(&device->stream, device->staging, at, tensor, place, size));
        } else {
            TRY(copy(&device->stream, tensor, place, device->staging, at, size));
            TRY(finish(device));
            TRY(convert(target + done * own, dtype, mapped, physical, dtype, part));
        }
    }
    return SL_OK;
}

static sl_status transfer_all(const Tensor *tensor, const void *source, void *target, size_t size) {
    CHECK(tensor && (!size || source || target), ARGUMENT, "The tensor or its data is NULL.");
    const uint64_t count = tensor->size / dtypes[tensor->physical].size;
    const uint64_t own = count * dtypes[tensor->host.dtype].size;
    CHECK(size == own, ARGUMENT, "The tensor has %.0f bytes, not %.0f.", (double)own, (double)size);
    return transfer(tensor, 0, (size_t)count, source, target);
}

sl_status sl_device_tensor_write(sl_device_tensor *tensor, const void *data, size_t size) {
    return transfer_all(tensor, data, NULL, size);
}

sl_status sl_device_tensor_read(sl_device_tensor *tensor, void *data, size_t size) {
    TRY(transfer_all(tensor, NULL, data, size));
    return sl_device_wait(tensor->device);
}

sl_status sl_device_tensor_create(sl_device *device, const sl_tensor *host, sl_storage storage,
                                  sl_device_tensor **tensor) {
    uint64_t count;
    if (tensor) *tensor = NULL;
    REQUIRE(device && host && (unsigned)storage <= SL_TEXTURE_2D && tensor);
    TRY(count_elements(host, INT32_MAX, &count)); /* shaders index with 32 bits */
    TRY(open_stream(device));
    Tensor wanted = {device, *host, host->dtype, storage, .is_public = 1};
    wanted.host.data = NULL;
    for (int i = 0; i < 2 && dtypes[host->dtype].features[i]; i++) {
        if (!fact(device, dtypes[host->dtype].features[i]))
            wanted.physical = (sl_dtype)dtypes[host->dtype].widened;
    }
    TRY(make_tensor(wanted, tensor));
    const sl_status status =
        host->data ? transfer(*tensor, 0, (size_t)count, host->data, NULL) : SL_OK;
    if (status != SL_OK) release(tensor);
    return status;
}

sl_tensor sl_device_tensor_describe(const sl_device_tensor *tensor) {
    return tensor ? tensor->host : (sl_tensor){0};
}

void sl_device_tensor_free(sl_device_tensor *tensor) {
    if (tensor && tensor->is_public) release(&tensor);
}
