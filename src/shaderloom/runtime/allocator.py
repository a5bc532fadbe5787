"""Hands out buffers, images and mapped memory, and takes them back.

A dropped buffer is reused at once: hazards go by address, so later commands wait for earlier ones.
Images and mapped memory are reused only when the device has finished the work recorded so far.
Each release is arranged before anything is taken, so an error or Ctrl-C in between loses nothing.
"""

from collections.abc import Callable
from functools import partial
from itertools import count

from shaderloom.core.errors import OutOfMemoryError, UnsupportedError
from shaderloom.core.formats import FORMATS, ImageFormat
from shaderloom.core.specs import TensorSpec, texture_extent
from shaderloom.runtime.api import CData
from shaderloom.runtime.context import Context
from shaderloom.runtime.heaps import ALIGNMENT, Block, Heap
from shaderloom.runtime.memory import Allocation, Buffer, HostMemory, Image
from shaderloom.runtime.ranges import round_up
from shaderloom.runtime.stream import Stream

# VkMemoryPropertyFlagBits.
_LOCAL, _VISIBLE, _COHERENT, _CACHED = 1, 2, 4, 8
_SPECIAL = 0xF0
"""Lazily allocated, protected, and AMD's two, all of which need more than we enable."""
_IMAGE_USES = ("STORAGE_IMAGE", "SAMPLED_IMAGE", "TRANSFER_SRC", "TRANSFER_DST")


class Allocator:
    def __init__(self, context: Context, stream: Stream) -> None:
        self._context, self._stream = context, stream
        api = context.api
        self._types = api.struct("VkPhysicalDeviceMemoryProperties")
        api.lib.vkGetPhysicalDeviceMemoryProperties(context.adapter.handle, self._types)
        self.heaps: list[Heap] = []
        self._buffers = self._heap(partial(self._memory_type, _LOCAL, 0))
        self._uploads, self._readbacks = (
            self._heap(partial(self._memory_type, _VISIBLE | _COHERENT, liked), mapped=True)
            for liked in (0, _CACHED)
        )
        self._images: dict[int, Heap] = {}
        self._tickets = count()

    def buffer(self, nbytes: int) -> Buffer:
        size = nbytes + -nbytes % ALIGNMENT or ALIGNMENT
        allocation, ticket = Allocation(), next(self._tickets)
        self._context.on_drop(allocation, self._buffers.give, ticket)
        block, start = self._take(self._buffers, ticket, size)
        return Buffer(self._context, block, start, nbytes, allocation)

    def host(self, nbytes: int, readback: bool = False) -> HostMemory:
        heap = self._readbacks if readback else self._uploads
        size = round_up(max(nbytes, 1), ALIGNMENT)
        allocation, ticket = Allocation(), next(self._tickets)
        self._context.on_drop(allocation, self._stream.defer, partial(heap.give, ticket))
        block, start = self._take(heap, ticket, size)
        return HostMemory(self._context, block, start, nbytes, allocation)

    def image(self, spec: TensorSpec) -> Image:
        context, api, vk = self._context, self._context.api, self._context.api.vk
        extent = texture_extent(spec.shape, spec.physical, spec.storage, context.capabilities)
        if extent is None:
            raise UnsupportedError(f"The shape {spec.shape} is beyond the device's texture limits.")
        image_format = FORMATS[spec.physical.image_format]
        texel_format = getattr(vk, image_format.vulkan)
        if image_format.features:
            self._require(image_format)
        flat = spec.storage == "texture2d"
        allocation, ticket = Allocation(), next(self._tickets)
        undo: list[Callable[[], None]] = []
        context.on_drop(allocation, self._stream.defer, partial(_undo, undo))
        handle = context.create(
            "Image",
            imageType=vk.VK_IMAGE_TYPE_2D if flat else vk.VK_IMAGE_TYPE_3D,
            format=texel_format,
            extent=extent,
            mipLevels=1,
            arrayLayers=1,
            samples=vk.VK_SAMPLE_COUNT_1_BIT,
            usage=vk.VK_IMAGE_USAGE_STORAGE_BIT
            | vk.VK_IMAGE_USAGE_SAMPLED_BIT
            | vk.VK_IMAGE_USAGE_TRANSFER_SRC_BIT
            | vk.VK_IMAGE_USAGE_TRANSFER_DST_BIT,
        )
        undo.append(partial(context.destroy, handle))
        needs = api.struct("VkMemoryRequirements")
        api.lib.vkGetImageMemoryRequirements(context.handle, handle, needs)
        heap = self._image_heap(needs.memoryTypeBits)
        size = round_up(needs.size, ALIGNMENT)
        undo.insert(0, partial(heap.give, ticket))
        block, start = self._take(heap, ticket, size, needs.alignment)
        context.call("vkBindImageMemory", context.handle, handle, block.memory, start - block.base)
        whole = (vk.VK_IMAGE_ASPECT_COLOR_BIT, 0, 1, 0, 1)
        view: CData = context.create(
            "ImageView",
            image=handle,
            viewType=vk.VK_IMAGE_VIEW_TYPE_2D if flat else vk.VK_IMAGE_VIEW_TYPE_3D,
            format=texel_format,
            subresourceRange=whole,
        )
        undo.append(partial(context.destroy, view))
        image = Image(
            context,
            (handle, view),
            start,
            spec.nbytes,
            allocation,
            storage=spec.storage,
            extent=extent,
            image_format=spec.physical.image_format,
            texel_bytes=image_format.texel_bytes,
        )
        self._stream.encoder().initialize(handle, whole)
        self._stream.recorded(size)
        return image

    def _require(self, image_format: ImageFormat) -> None:
        """Raise unless the device has a format that Vulkan leaves optional."""
        api, device = self._context.api, self._context.capabilities
        properties = api.struct("VkFormatProperties")
        api.lib.vkGetPhysicalDeviceFormatProperties(
            self._context.adapter.handle, getattr(api.vk, image_format.vulkan), properties
        )
        uses = (f"VK_FORMAT_FEATURE_{use}_BIT" for use in _IMAGE_USES)
        lacking = [
            use for use in uses if not properties.optimalTilingFeatures & getattr(api.vk, use)
        ]
        if lacking := lacking or [x for x in image_format.features if x not in device.features]:
            raise UnsupportedError(
                f"{device.name} has no images of {image_format}: it lacks {', '.join(lacking)}. "
                "Every device has rgba8, rgba16f, rgba32f and r32f."
            )

    def _take(
        self, heap: Heap, ticket: int, size: int, alignment: int = ALIGNMENT
    ) -> tuple[Block, int]:
        self._context.collect()
        try:
            return heap.take(ticket, size, alignment)
        except OutOfMemoryError:
            self._stream.drain()
            for each in self.heaps:
                each.release_idle()
        return heap.take(ticket, size, alignment)

    def _heap(self, choose_type: "partial[tuple[int, int]]", **kind: bool) -> Heap:
        self.heaps.append(Heap(self._context, self._stream.defer, choose_type, **kind))
        return self.heaps[-1]

    def _image_heap(self, allowed: int) -> Heap:
        index, _ = self._memory_type(_LOCAL, 0, allowed)
        if index not in self._images:
            choose_type = partial(self._memory_type, _LOCAL, 0, only=1 << index)
            self._images[index] = self._heap(choose_type, buffers=False)
        return self._images[index]

    def _memory_type(
        self, needed: int, liked: int, allowed: int, only: int = -1
    ) -> tuple[int, int]:
        """Return the best memory type and its heap's size. Vulkan lists plainer types first."""
        types = self._types.memoryTypes
        for flags in (needed | liked, needed):
            for index in range(self._types.memoryTypeCount):
                offered = types[index].propertyFlags & (flags | _SPECIAL)
                if (allowed & only) >> index & 1 and offered == flags:
                    return index, self._types.memoryHeaps[types[index].heapIndex].size
        raise UnsupportedError("The device lacks a memory type that Vulkan requires.")


def _undo(actions: list[Callable[[], None]]) -> None:
    for action in reversed(actions):
        action()
